"""How far one tensor is from another."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from etdrift.compare.limits import Difference

Array = NDArray[Any]

# Attention masks hold the dtype's minimum. Scored with the rest, it would hide every other error.
MASK_MAGNITUDE = 1e30
HALF_MASK_MAGNITUDE = 6e4
# Arithmetic on a mask value rounds like any other, so "equal" allows for its last bits.
_MASK_RELATIVE_ERROR = 1e-2


def ordinary(values: Array) -> NDArray[np.bool_]:
    """Where the values are neither NaN, infinite nor a mask."""
    if values.dtype.kind != "f":
        return np.ones(values.shape, dtype=bool)
    if values.dtype == np.float16:
        return np.asarray(np.abs(values) < HALF_MASK_MAGNITUDE)
    return np.asarray(np.abs(values) <= MASK_MAGNITUDE)


def rms(values: Array) -> float:
    """Of the ordinary values."""
    keep = ordinary(values)
    return _rms((values if keep.all() else values[keep]).astype(np.float64))


def difference(actual: Array, expected: Array) -> Difference:
    """Scores the reference's ordinary values, and requires the others to be equal."""
    if actual.shape != expected.shape:
        raise ValueError(f"cannot compare shape {actual.shape} with {expected.shape}")
    got, wanted = actual.ravel().astype(np.float64), expected.ravel().astype(np.float64)
    if actual.dtype.kind != "f" and expected.dtype.kind != "f":
        # Large integers that differ can be equal as doubles.
        error = np.maximum(np.abs(got - wanted), actual.ravel() != expected.ravel())
        return Difference(_rms(wanted), _rms(error), float(error.max(initial=0)))
    scored = (ordinary(expected) & np.isfinite(actual)).ravel()
    count = 0
    if not scored.all():
        count = int(np.count_nonzero(unmatched(actual, expected)))
        got, wanted = got[scored], wanted[scored]
    error = np.abs(got - wanted)
    largest = math.inf if count else float(error.max(initial=0))
    return Difference(_rms(wanted), _rms(error), largest, count)


def unmatched(actual: Array, expected: Array) -> NDArray[np.bool_]:
    """Where only one side is a NaN, an infinity or a mask value."""
    got, wanted = actual.astype(np.float64), expected.astype(np.float64)
    equal = np.isclose(got, wanted, rtol=_MASK_RELATIVE_ERROR, atol=0, equal_nan=True)
    return np.asarray(~(ordinary(expected) & np.isfinite(actual)) & ~equal)


def top_agreement(actual: Array, expected: Array, count: int) -> float:
    """The share of rows in which the reference's best class is among the `count` best."""
    got, wanted = (scores.reshape(-1, scores.shape[-1]) for scores in (actual, expected))
    best = wanted.argmax(axis=1)[:, None]
    score = np.take_along_axis(got, best, axis=1)
    # A tie goes to the lower index, as in argmax, so that a constant output does not agree with everything.
    ahead = (got > score) | ((got == score) & (np.arange(got.shape[1]) < best))
    return float(np.mean((ahead.sum(axis=1) < count) & ~np.isnan(score[:, 0])))


def _rms(values: NDArray[np.float64]) -> float:
    peak = float(np.abs(values).max(initial=0))
    return peak * math.sqrt(float(np.mean(np.square(values / peak)))) if peak else 0.0


@dataclass
class Span:
    """The range of a reference's values over its samples. A constant or all-NaN one checks nothing."""

    values: int = 0
    finite: int = 0
    lowest: float = math.inf
    highest: float = -math.inf

    def add(self, values: Array) -> None:
        self.values += values.size
        if self.lowest < self.highest:
            return
        finite = values[np.isfinite(values)]
        self.finite += finite.size
        if finite.size:
            self.lowest = min(self.lowest, float(finite.min()))
            self.highest = max(self.highest, float(finite.max()))

    @property
    def nothing_finite(self) -> bool:
        return bool(self.values) and not self.finite

    @property
    def constant(self) -> bool:
        """A lone value counts only if it is zero, which a buffer that was never written would match."""
        return self.lowest == self.highest and (self.values > 1 or not self.lowest)
