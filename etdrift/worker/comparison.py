"""Compares two torch values, and diagnoses the form of a mismatch."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch.export import ExportedProgram

from etdrift.case import Tolerances
from etdrift.compare.diagnosis import diagnose
from etdrift.compare.evidence import Evidence
from etdrift.compare.float64 import Recomputed, score_by_float64
from etdrift.compare.limits import (
    OUTPUT_SQNR_DB,
    Conditioning,
    Difference,
    Flaw,
    FloatRule,
    Score,
    score_quantized_output,
)
from etdrift.compare.measurements import Comparison
from etdrift.compare.metrics import Array, difference
from etdrift.compare.slices import worst_part
from etdrift.worker.graphs import QuantParams, is_quantized
from etdrift.worker.tensors import cloned, dtype_name, to_numpy

Scorer = Callable[[Difference], Score]

# A second test for a tensor that is within its limit as a whole, such as of its worst slice.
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
    """As a whole and slice by slice. What fails against eager is judged again, against float64."""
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
    return Evidence(got, wanted, list(map(to_numpy, inputs)), sample, qparams.scale if qparams else None)


@dataclass(frozen=True)
class Reference:
    """What one result of a whole program should be."""

    value: Any  # in real values
    qparams: QuantParams | None
    conditioning: Conditioning
    quantization_db: float = math.inf  # its SQNR against the float model
    recompute: Recompute | None = None

    def rule(self, tolerances: Tolerances) -> FloatRule:
        return FloatRule(dtype_name(self.value), OUTPUT_SQNR_DB, tolerances.output_sqnr_db, self.conditioning)

    def judge(self, name: str, value: Any, tolerances: Tolerances, explain: bool = True) -> Comparison:
        qparams, actual = self.qparams, real_values(value, self.qparams)
        if qparams or self.quantization_db < OUTPUT_SQNR_DB["float32"]:
            quantized = partial(
                score_quantized_output,
                dtype=qparams.dtype_name if qparams else "",
                step=qparams.scale if qparams else None,
                quantization_db=self.quantization_db,
                tolerances=tolerances,
            )
            return compare(name, actual, self.value, quantized, explain)
        rule = self.rule(tolerances)
        if not explain:
            return compare(name, actual, self.value, rule.score, explain=False)
        return compare_floats(name, actual, self.value, rule, self.recompute)


def quantization_loss(program: ExportedProgram, quantized: Any, unquantized: Any) -> float:
    """As an SQNR, which is infinite for a float program."""
    loss = sqnr_between(quantized, unquantized) if is_quantized(program.graph) else None
    return math.inf if loss is None else loss
