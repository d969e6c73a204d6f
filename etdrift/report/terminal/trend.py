"""A trend for the terminal: a sparkline for each figure, and the runs at which something changed."""

import math
from collections.abc import Sequence

from rich.text import Text

from etdrift.history.queries.trends import Point, Trend
from etdrift.report.terminal.grid import OUTCOME_STYLES
from etdrift.report.terminal.text import columns, print_sections, text
from etdrift.report.wording import counted, decibels

_BARS = "▁▂▃▄▅▆▇█"
_SPARKLINE_WIDTH = 60
# Without a least range, a hundredth of a dB would fill the whole height.
_LEAST_RANGE_DB = 1.0
_CHANGES_SHOWN = 40
_FIGURES = {"float_sqnr_db": "against eager", "sqnr_db": "backend error", "local_sqnr_db": "this layer alone"}


def print_trend(trend: Trend, *, everything: bool = False) -> None:
    what = "the worst output" if trend.layer is None else f"layer {trend.layer}"
    title = text(f"{trend.key} in {trend.suite}, {what}: {counted(len(trend.points), 'run')}", "bold")
    series = {name: [getattr(point, name) for point in trend.points] for name in _FIGURES}
    series = {name: values for name, values in series.items() if any(value is not None for value in values)}
    rows = [[_FIGURES[name], sparkline(values), *_extremes(values)] for name, values in series.items()]
    lines = columns(["SQNR, dB", "", "first", "worst", "last"], rows, right=(2, 3, 4)) if rows else []
    shown = trend.points if everything else _turning_points(trend.points)
    hidden = 0 if everything else max(0, len(shown) - _CHANGES_SHOWN)
    note = (
        [text(f"{counted(hidden, 'earlier change')} not shown; --all lists every run", "dim")]
        if hidden
        else []
    )
    if len(trend.points) > 1 and not any(point.change for point in trend.points):
        note.append(text("Its values never changed"))
    elif not hidden and (quiet := len(trend.points) - len(shown)):
        note.append(text(f"{counted(quiet, 'run')} with no change not shown; --all lists every run", "dim"))
    print_sections([[title], lines, _table(shown[hidden:], list(series)), note])


def sparkline(values: Sequence[float | None]) -> str:
    """Where a bar stands for several runs it shows the worst, so that one bad night is not averaged away."""
    count = min(len(values), _SPARKLINE_WIDTH)
    spans = [
        values[index * len(values) // count : (index + 1) * len(values) // count] for index in range(count)
    ]
    bars = [min((value for value in span if value is not None), default=None) for span in spans]
    finite = [value for value in bars if value is not None and math.isfinite(value)]
    high = max(finite, default=0.0)
    low = min([*finite, high - _LEAST_RANGE_DB])
    top = len(_BARS) - (2 if math.inf in bars else 1)  # exact stands above every finite figure

    def bar(value: float | None) -> str:
        if value is None:
            return " "
        if not math.isfinite(value):
            return _BARS[-1 if value > 0 else 0]
        return _BARS[round((value - low) / (high - low) * top)]

    return "".join(map(bar, bars))


def _extremes(values: Sequence[float | None]) -> list[str]:
    measured = [value for value in values if value is not None]
    return [decibels(value) for value in (measured[0], min(measured), measured[-1])]


def _turning_points(points: Sequence[Point]) -> list[Point]:
    return [
        point
        for index, point in enumerate(points)
        if index in (0, len(points) - 1) or point.change or point.status is not points[index - 1].status
    ]


def _table(points: Sequence[Point], figures: Sequence[str]) -> list[Text]:
    rows: list[list[str | Text]] = [
        [
            f"{point.started_at:%Y-%m-%d}",
            point.run_id,
            point.executorch_version or "",
            text(point.status, OUTCOME_STYLES[point.status]),
            *(decibels(getattr(point, name)) for name in figures),
            decibels(point.delta_db, signed=True),
            point.change or "",
        ]
        for point in points
    ]
    header = ["date", "run", "executorch", "status", *figures, "delta_db", "what changed"]
    return columns(header, rows, right=range(4, len(header) - 1)) if rows else []
