"""Reduces one tap's tensors to figures, sample by sample."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from etdrift.case import Tolerances
from etdrift.checks.layers import rounding
from etdrift.checks.layers.selection import Tap
from etdrift.compare.limits import (
    HALF_LOSS_DB,
    LOCAL_SQNR_DB,
    Conditioning,
    Flaw,
    FloatRule,
    for_layer,
    score_steps,
)
from etdrift.compare.measurements import Comparison, TapMeasure
from etdrift.compare.metrics import Array, Span, difference
from etdrift.results import LayerRow
from etdrift.support.digests import digest
from etdrift.vocabulary import LayerStatus
from etdrift.worker.comparison import Recompute, compare, compare_floats, real_values, sqnr_between, unlike
from etdrift.worker.tensors import dtype_name, to_numpy, values_digest

# A result counts as the replay's if it is ten times nearer to it than the replay is to the reference.
# The limit allows twice the slack, so this is half of a tenth.
_REPLAY_SLACK = 1 / 20


@dataclass(frozen=True)
class Expectation:
    """What the reference computes from the inputs that the runtime gave a layer."""

    value: Any
    conditioning: Conditioning
    unrounded: Any = None  # what a quantized value was before it was quantized
    draws: Sequence[Any] = ()  # the value again, with the roundings inside the layer done at random
    replay: Callable[[], Any] | None = None  # gives it again, with its sums in float16
    recompute: Recompute | None = None
    alternatives: Iterable[Any] = ()  # other values for `unrounded`, with some inputs left unrounded


class TapStatistics:
    def __init__(self, tap: Tap, method: str, tolerances: Tolerances, sequence: bool = False) -> None:
        self.tap = tap
        self.worst: Comparison | None = None  # in a sequence, the first step that is wrong
        self._method, self._sequence = method, sequence
        self._tolerances = for_layer(tolerances, tap.layer)
        self._reason = "it draws random numbers" if tap.random else None
        self.accumulated: list[float] = []
        self.against_float: list[float] = []
        self._digests: list[str] = []
        self._tally, self._span = rounding.RoundingTally(), Span()
        self._dtype: str | None = None
        self._shape: str | None = None
        self._half_terms = 0

    def add_local(self, actuals: Sequence[Any], expectation: Expectation, sample: int) -> None:
        tap, expected = self.tap, expectation.value
        self._dtype = dtype_name(expected)
        self._shape = self._shape or str(list(getattr(expected, "shape", ())))
        if not actuals:
            self._reason = "a duplicate of another output took its place"
        elif not (tap.outputs or tap.write) and (reason := unlike(actuals[0], expected)):
            self._reason = reason
        if self._reason:
            return
        self._digests.append(values_digest(actuals[:1]))
        self._span.add(to_numpy(real_values(expected, tap.qparams)))
        self._half_terms = max(self._half_terms, 0 if tap.qparams else expectation.conditioning.half_terms)
        for index, actual in enumerate(actuals):
            got = real_values(actual, tap.qparams)
            if tap.qparams:
                # One value may be several outputs, and counts once.
                comparison = self._compare_quantized(got, expectation, counts=not index)
            else:
                comparison = self._compare_float(got, expectation)
            departed = self._sequence and self.worst and not self.worst.score.passed
            if self.worst is None or (not departed and _severity(comparison) > _severity(self.worst)):
                self.worst = comparison.at(self._method, sample, self._sequence)

    def _compare_float(self, got: Any, expectation: Expectation) -> Comparison:
        name, expected, limit = self.tap.layer, expectation.value, self._tolerances.local_sqnr_db
        conditioning = replace(expectation.conditioning, layers=1 + len(self.tap.hidden))
        strict = FloatRule(dtype_name(expected), LOCAL_SQNR_DB, limit)

        def allowing(others: Iterable[Any]) -> FloatRule:
            moved = (difference(to_numpy(other), to_numpy(expected)).noise for other in others)
            slack = max((conditioning.slack, *moved))
            return replace(strict, conditioning=replace(conditioning, slack=slack))

        comparison = compare_floats(name, got, expected, allowing(expectation.draws), expectation.recompute)
        if comparison.score.passed or not expectation.replay or limit is not None:
            return comparison
        # Allow the loss of summing in float16 only if the result is close to the replay of those sums.
        replayed = expectation.replay()
        loss = difference(to_numpy(replayed), to_numpy(expected)).noise
        near = replace(strict, conditioning=Conditioning(slack=_REPLAY_SLACK * loss))
        if not compare_floats(name, got, replayed, near).score.passed:
            return comparison
        return compare_floats(name, got, expected, allowing([replayed]))

    def _compare_quantized(self, got: Any, expectation: Expectation, counts: bool) -> Comparison:
        qparams, operators, unrounded = self.tap.qparams, self.tap.operators, expectation.unrounded
        assert qparams is not None
        wanted, dtype = real_values(expectation.value, qparams), qparams.dtype_name
        limit = rounding.step_limit(dtype, operators, expectation.conditioning.slack / qparams.scale)
        width = rounding.tie_width(dtype, operators)
        draws = [self._in_steps(qparams.dequantize(draw)) for draw in expectation.draws]
        if draws:
            limit += rounding.stretch_steps(self._in_steps(wanted), draws)

        def explains(real: Any) -> bool:
            distance = np.abs(self._in_steps(got) - self._in_steps(qparams.held(real))).max(initial=0)
            return bool(distance <= 0.5 + (limit if width is None else width))

        if not unlike(got, wanted):
            # No integer stands for NaN, as from 0 / 0 after rounding, so a kernel may give any.
            if (undefined := unrounded.isnan()).any():
                got, unrounded = (each.where(~undefined, wanted) for each in (got, unrounded))
            if not (draws or explains(unrounded)):
                other = next(filter(explains, expectation.alternatives), None)
                if other is not None:
                    unrounded, wanted = other, qparams.dequantize(qparams.quantize(other))
            if counts:
                self._tally.add(self._in_steps(got), self._in_steps(wanted))

        def finer(got: Array, wanted: Array, *_: object) -> Flaw | None:
            if self._tolerances.local_steps is not None or width is None or not counts:
                return None
            if draws:
                return rounding.stretch_bias(self._in_steps(got), self._in_steps(wanted), draws)
            return self._tally.judge(self._in_steps(got), self._in_steps(qparams.held(unrounded)), width)

        scorer = partial(
            score_steps, dtype=dtype, step=qparams.scale, tolerances=self._tolerances, own_limit=limit
        )
        return compare(self.tap.layer, got, wanted, scorer, finer=finer)

    def _in_steps(self, real: Any) -> Array:
        assert self.tap.qparams is not None
        return np.asarray((real if isinstance(real, np.ndarray) else to_numpy(real)) / self.tap.qparams.scale)

    def add_sqnr(self, figures: list[float], actuals: Sequence[Any], expected: Any) -> None:
        """`figures` is `accumulated` or `against_float`, and `expected` is in real values."""
        sqnr = None if self._reason else sqnr_between(real_values(actuals[0], self.tap.qparams), expected)
        if sqnr is not None:
            figures.append(sqnr)

    def measure(self, is_float_model: bool) -> TapMeasure:
        tap, local = self.tap, None if self._reason else self.worst
        against_float = self.accumulated if is_float_model else self.against_float
        row = LayerRow(
            position=tap.position,
            layer=tap.layer,
            op=tap.op,
            status=LayerStatus.UNCOMPARED,
            method=self._method,
            occurrence=tap.occurrence,
            dtype=self._dtype,
            shape=self._shape,
            sqnr_db=min(self.accumulated, default=None),
            float_sqnr_db=min(against_float, default=None),
            reason=self._reason,
            modules=(*tap.fused, tap.layer),
        )
        lossy = bool(local and local.score.passed and local.score.sqnr_db < HALF_LOSS_DB)
        half_terms = self._half_terms if lossy else 0
        if local:
            remark = f"it sums {half_terms:,} terms in float16" if half_terms else local.form
            row = replace(
                row,
                status=LayerStatus.PASS if local.score.passed else LayerStatus.FAIL,
                digest=digest(*self._digests),
                local_sqnr_db=local.score.sqnr_db,
                local_steps=local.score.steps,
                limit_db=local.score.limit_db,
                limit_steps=local.score.limit_steps,
                reason=local.score.flaw.text if local.score.flaw else remark,
                differing_share=self._tally.differing_share,
                bias_steps=self._tally.bias_steps,
            )
        return TapMeasure(
            row,
            local,
            tap.fused,
            tap.upstream,
            hidden=tuple(dict.fromkeys(layer for _, layer in tap.hidden)),
            written=tap.write.target if tap.write else None,
            half_terms=half_terms,
            blank=self._span.constant or self._span.nothing_finite,
        )


def _severity(comparison: Comparison) -> tuple[bool, float, float]:
    return not comparison.score.passed, -comparison.score.margin, -comparison.score.sqnr_db
