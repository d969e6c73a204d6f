"""Numbers and ticks as the charts take them."""

import math
from collections.abc import Iterable
from typing import Any

# JSON has no infinity. The charts draw this on a line of its own, which is named "exact".
INFINITE = 1e18
_TICKS = 5
# Without a least range, a hundredth of a dB would fill the whole height.
_LEAST_RANGE_DB = 4.0


def numbers(values: Iterable[Any], digits: int = 2, nan: float = -INFINITE) -> list[Any]:
    """`nan` stands for NaN, which is as bad as a figure can be."""
    return [
        value
        if value is None
        else round(value, digits)
        if -INFINITE < value < INFINITE
        else (nan if math.isnan(value) else math.copysign(INFINITE, value))
        for value in values
    ]


def value_axis(values: Iterable[Any], *, decibels: bool) -> dict[str, Any]:
    """`values` are from `numbers`."""
    measured = set(values) - {None}
    above, below = INFINITE in measured, -INFINITE in measured
    ends = "-inf" if decibels else "NaN", "exact" if decibels else "inf"
    if not (finite := measured - {INFINITE, -INFINITE}):
        return {"yTicks": [0, 1], "yLabels": [ends[0] * below, ends[1] * above]}
    low, high = min(finite), max(finite)
    whole = decibels or isinstance(low, int)
    least_range = _LEAST_RANGE_DB if decibels else (0 if high > low else abs(high) / 10) or float(high == low)
    margin = max((least_range - (high - low)) / 2, (high - low) / 50)
    step = _round_step(max((high - low + 2 * margin) / _TICKS, whole))
    floor = low - margin if decibels or low < 0 else max(0, low - margin)
    counts = range(math.floor(floor / step) - below, math.ceil((high + margin) / step) + above + 1)
    ticks = [step * count for count in counts]
    labels = [
        f"{tick:,.{max(0, -math.floor(math.log10(step)))}f}" if step > 1e-5 else f"{tick:.3g}"
        for tick in ticks
    ]
    labels[0], labels[-1] = ends[0] if below else labels[0], ends[1] if above else labels[-1]
    return {"yTicks": ticks, "yLabels": labels}


def step_ticks(values: Iterable[Any]) -> list[int]:
    highest = max((value for value in values if value is not None and value < INFINITE), default=1)
    ticks = [0, 1, 2] if highest < 16 else [0, 1, 4]
    while ticks[-1] <= highest:
        ticks.append(ticks[-1] * (2 if highest < 16 else 4))
    return ticks


def _round_step(least: float) -> float:
    power = 10.0 ** math.floor(math.log10(least))
    return next(size * power for size in (1, 2, 5, 10, 20) if size * power >= least)
