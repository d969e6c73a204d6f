"""Reduces one tap's tensors to figures, sample by sample."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from etdrift.case import Tolerances
from etdrift.compare.limits import Conditioning, for_layer, score_local
from etdrift.compare.measurements import Comparison, TapMeasure
from etdrift.results import LayerRow
from etdrift.support.digests import digest
from etdrift.vocabulary import LayerStatus
from etdrift.worker.checks.comparing import compare, real_values, sqnr_between, unlike
from etdrift.worker.checks.taps.selection import Tap
from etdrift.worker.tensors import dtype_name, values_digest


class TapStatistics:
    def __init__(self, tap: Tap, method: str, tolerances: Tolerances) -> None:
        self.tap = tap
        self.worst: Comparison | None = None
        self._method = method
        self._tolerances = for_layer(tolerances, tap.layer)
        self._reason = "it draws random numbers" if tap.random else None
        self._accumulated: list[float] = []
        self._against_float: list[float] = []
        self._digests: list[str] = []
        self._dtype: str | None = None
        self._shape: str | None = None

    def add_local(
        self, actuals: Sequence[Any], expected: Any, conditioning: Conditioning, sample: int
    ) -> None:
        qparams = self.tap.qparams
        self._dtype = dtype = dtype_name(expected)
        self._shape = self._shape or str(list(getattr(expected, "shape", ())))
        if not actuals:
            self._reason = "a duplicate of another output took its place"
        elif not self.tap.outputs and (reason := unlike(actuals[0], expected)):
            self._reason = reason
        if self._reason:
            return
        self._digests.append(values_digest(actuals[:1]))
        scorer = partial(
            score_local,
            dtype=dtype,
            step=qparams.scale if qparams else None,
            conditioning=conditioning,
            tolerances=self._tolerances,
        )
        for actual in actuals:
            comparison = compare(
                self.tap.layer, real_values(actual, qparams), real_values(expected, qparams), scorer
            )
            if self.worst is None or _severity(comparison) > _severity(self.worst):
                self.worst = comparison.at(self._method, sample)

    def add_accumulated(self, actuals: Sequence[Any], expected: Any) -> None:
        self._add(self._accumulated, actuals, real_values(expected, self.tap.qparams))

    def add_float(self, actuals: Sequence[Any], expected: Any) -> None:
        self._add(self._against_float, actuals, expected)

    def measure(self, is_float_model: bool) -> TapMeasure:
        tap, local = self.tap, None if self._reason else self.worst
        against_float = self._accumulated if is_float_model else self._against_float
        row = LayerRow(
            position=tap.position,
            layer=tap.layer,
            op=tap.op,
            status=LayerStatus.UNCOMPARED,
            method=self._method,
            occurrence=tap.occurrence,
            dtype=self._dtype,
            shape=self._shape,
            sqnr_db=min(self._accumulated, default=None),
            float_sqnr_db=min(against_float, default=None),
            reason=self._reason,
        )
        if local:
            row = replace(
                row,
                status=LayerStatus.PASS if local.score.passed else LayerStatus.FAIL,
                digest=digest(*self._digests),
                local_sqnr_db=local.score.sqnr_db,
                local_steps=local.score.steps,
                limit_db=local.score.limit_db,
                limit_steps=local.score.limit_steps,
                reason=local.form,
            )
        return TapMeasure(row, local, tap.fused, tap.upstream)

    def _add(self, figures: list[float], actuals: Sequence[Any], expected: Any) -> None:
        if (
            not self._reason
            and (sqnr := sqnr_between(real_values(actuals[0], self.tap.qparams), expected)) is not None
        ):
            figures.append(sqnr)


def _severity(comparison: Comparison) -> tuple[float, float]:
    return -comparison.score.margin, -comparison.score.sqnr_db
