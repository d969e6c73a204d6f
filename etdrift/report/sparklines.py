"""A figure over time, as a line of text."""

import math
from collections.abc import Sequence

from etdrift.history.queries.figures import FIGURES, Tracked

_BARS = "▁▂▃▄▅▆▇█"
_WIDTH = 60
# Without a least range, a hundredth of a dB would fill the whole height.
_LEAST_RANGE_DB = 1.0


def sparkline(
    values: Sequence[float | None], figure: Tracked = FIGURES["float_sqnr_db"], width: int = _WIDTH
) -> str:
    """Where a bar stands for several runs it shows the worst, so that one bad night is not averaged away."""
    count = min(len(values), width)
    spans = [
        values[index * len(values) // count : (index + 1) * len(values) // count] for index in range(count)
    ]
    worst = min if figure.better > 0 else max
    bars = [worst((value for value in span if value is not None), default=None) for span in spans]
    finite = [value for value in bars if value is not None and math.isfinite(value)]
    high = max(finite, default=0.0)
    low = min([*finite, high - (_LEAST_RANGE_DB if figure.unit == "dB" else 0)])
    top = len(_BARS) - (2 if math.inf in bars else 1)  # exact stands above every finite figure

    def bar(value: float | None) -> str:
        if value is None:
            return " "
        if not math.isfinite(value):
            return _BARS[-1 if value > 0 else 0]
        return _BARS[round((value - low) / (high - low) * top) if high > low else 0]

    return "".join(map(bar, bars))
