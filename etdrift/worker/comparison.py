"""Compares two torch values, and says what kind of wrong one is."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from etdrift.compare.diagnosis import diagnose
from etdrift.compare.difference import Difference
from etdrift.compare.evidence import Evidence
from etdrift.compare.float64 import Recomputed, score_by_float64
from etdrift.compare.limits import Flaw, FloatRule, Score
from etdrift.compare.measurements import Comparison
from etdrift.compare.metrics import Array, difference
from etdrift.compare.slices import worst_part
from etdrift.worker.graphs import QuantParams
from etdrift.worker.tensors import cloned, dtype_name, to_numpy

Scorer = Callable[[Difference], Score]

# Looks closer at a tensor that is within its limit.
Finer = Callable[[Array, Array, Difference, Score], Flaw | None]
Recompute = Callable[[], Recomputed | None]
UNLIKE = Score(-math.inf, limit_db=math.inf)


def unlike(actual: Any, expected: Any) -> str | None:
    """Why two values cannot be compared, if they cannot."""
    got, wanted = (f"{dtype_name(value)}{list(getattr(value, 'shape', ()))}" for value in (actual, expected))
    return None if got == wanted else f"it is {got} where it should be {wanted}"


def real_values(value: Any, qparams: QuantParams | None) -> Any:
    """Dequantized, if it is not yet."""
    quantized = qparams is not None and isinstance(value, torch.Tensor) and value.dtype == qparams.dtype
    return qparams.dequantize(value) if qparams and quantized else value


def compare(
    name: str, actual: Any, expected: Any, scorer: Scorer, explain: bool = True, finer: Finer | None = None
) -> Comparison:
    if reason := unlike(actual, expected):
        return Comparison(name, UNLIKE, reason)
    got, wanted = to_numpy(actual), to_numpy(expected)
    error = difference(got, wanted)
    score = scorer(error)
    if finer and score.passed and (flaw := finer(got, wanted, error, score)):
        return Comparison(name, replace(score, flaw=flaw))
    return Comparison(name, score, diagnose(got, wanted) if explain and not score.passed else None)


def compare_floats(
    name: str, actual: Any, expected: Any, rule: FloatRule, recompute: Recompute | None = None
) -> Comparison:
    """As a whole and slice by slice. If that fails, float64 has the last word."""
    comparison = compare(name, actual, expected, rule.score, finer=partial(worst_part, rule=rule))
    if comparison.score.passed or comparison.score is UNLIKE or not (rule.is_float and recompute):
        return comparison
    recomputed = recompute()
    score = recomputed and score_by_float64(to_numpy(actual), to_numpy(expected), recomputed, rule)
    form = None if score and score.passed else comparison.form
    return Comparison(name, score or comparison.score, form, recomputed=True)


def error_between(actual: Any, expected: Any) -> Difference | None:
    """Across dtypes, as between a half and a float model. None where the shapes differ."""
    got, wanted = to_numpy(actual), to_numpy(expected)
    return difference(got, wanted) if got.shape == wanted.shape else None


def sqnr_between(actual: Any, expected: Any) -> float | None:
    error = error_between(actual, expected)
    return error.sqnr_db() if error else None


def evidence_of(
    actual: Any, expected: Any, qparams: QuantParams | None, inputs: Sequence[Any], sample: int
) -> Evidence:
    got, wanted = (to_numpy(cloned(real_values(each, qparams))) for each in (actual, expected))
    return Evidence(
        got, wanted, [to_numpy(each) for each in inputs], sample, qparams.scale if qparams else None
    )
