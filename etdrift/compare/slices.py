"""Judges a float tensor's worst slice and worst value, which its SQNR averages away."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from etdrift.compare.limits import Difference, Flaw, FloatRule, Score
from etdrift.compare.metrics import Array, ordinary

# A slice may be this much noisier than its tensor's limit allows.
_SLICE_MARGIN_DB = 6.0
# And one value this much more: the largest of ten million normal errors is 14 dB over their RMS.
CHANCE_DB = 14.0


class _Part(NamedTuple):
    excess_db: float  # over what it may have
    sqnr_db: float
    where: str


def slice_name(shape: tuple[int, ...], axis: int, index: int) -> str:
    """Such as "channel 7, [:, 7, :, :]". Axis 1 holds the channels of an image or a volume."""
    subscript = f"[{', '.join(str(index) if each == axis else ':' for each in range(len(shape)))}]"
    return f"channel {index}, {subscript}," if axis == 1 and len(shape) > 3 else f"the slice {subscript}"


def other_axes(values: Array, axis: int) -> tuple[int, ...]:
    return tuple(each for each in range(values.ndim) if each != axis)


def sliced_axes(values: Array) -> list[int]:
    """The axes along which a slice has more than one value, but is not the whole tensor."""
    return [axis for axis, size in enumerate(values.shape) if 1 < size < values.size]


def worst_part(
    actual: Array,
    expected: Array,
    error: Difference,
    score: Score,
    rule: FloatRule,
    rounding: Array | None = None,
) -> Flaw | None:
    """`rounding` is the error that each value may have, where float64 has shown that."""
    limit = score.limit_db
    if limit is None or not (math.isfinite(limit) and math.isfinite(score.sqnr_db)):
        return None
    signal = rule.signal(error)
    if error.max_abs_err <= signal * 10 ** ((_SLICE_MARGIN_DB - limit) / 20):
        return None
    scored = ordinary(expected)
    wanted, got = (np.where(scored, each, 0).astype(np.float64) / signal for each in (expected, actual))
    power = np.square(wanted)
    # A value that rounds worse than the limit allows counts as if it were that much larger.
    size = power if rounding is None else np.maximum(power, np.square(rounding / signal) * 10 ** (limit / 10))
    # The whole error that rounding ties explain may lie in one slice.
    slack = (2 * rule.conditioning.slack / signal) ** 2
    worst = max(_parts(np.square(got - wanted), size, limit, slack))
    if worst.excess_db <= 0:
        return None
    allowed = worst.sqnr_db + worst.excess_db
    text = f"{worst.where} has SQNR {worst.sqnr_db:.1f} dB, limit {allowed:.1f}"
    return Flaw(text, worst.sqnr_db, allowed, "dB", math.floor(limit - worst.excess_db))


def _parts(noise: Array, power: Array, limit: float, slack: float) -> Iterator[_Part]:
    """Each axis's worst slice, then the worst value. Powers are relative to the tensor's signal."""

    def worst(noises: Array, powers: Array, count: int) -> tuple[float, float, int]:
        margin = _SLICE_MARGIN_DB + CHANCE_DB / math.sqrt(count)
        allowed = np.maximum(powers * 10 ** ((margin - limit) / 10), slack * noise.size / count)
        index = int(np.argmax(noises / allowed))
        at = noises.flat[index]
        return 10 * math.log10(at / allowed.flat[index]), 10 * math.log10(powers.flat[index] / at), index

    # Rounding grows with the values around it, so an outlier's row and channel are judged by their own size.
    around = np.maximum(power, 1.0)
    for axis in sliced_axes(noise):
        noises, powers = (each.mean(other_axes(noise, axis), keepdims=True) for each in (noise, power))
        around = np.maximum(around, powers)
        excess, sqnr, index = worst(noises, np.maximum(powers, 1.0), noise.size // noises.size)
        yield _Part(excess, sqnr, slice_name(noise.shape, axis, index))
    excess, sqnr, index = worst(noise, around, 1)
    yield _Part(excess, sqnr, f"the value at {list(map(int, np.unravel_index(index, noise.shape)))}")
