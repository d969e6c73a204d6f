"""A trend for the terminal: a sparkline for each figure, and the runs at which something changed."""

from collections.abc import Sequence

from rich.text import Text

from etdrift.history.queries.figures import FIGURES, Figure, sparkline
from etdrift.history.queries.trends import Point, Trend
from etdrift.report.terminal.rows import RowFormat, print_rows
from etdrift.report.terminal.text import OUTCOME_STYLES, columns, print_sections, text
from etdrift.report.wording import counted, explained

_CHANGES_SHOWN = 40
_NOT_SHOWN = "not shown; --all lists every run"
_FIGURES = {
    **FIGURES,
    "local_sqnr_db": Figure("local_sqnr_db", "this layer alone", "dB", 1),
    "local_steps": Figure("local_steps", "this layer alone", "steps"),
}


def print_trend_rows(trend: Trend, chosen: Sequence[str], row_format: RowFormat) -> None:
    """If no figure is chosen it prints them all, so that a program gets the same columns for any case."""
    figures = chosen or list(trend.points[0].figures)
    own = {"suite": trend.suite, "model": trend.key.model, "target": trend.key.target}
    own |= {} if trend.layer is None else {"layer": trend.layer}
    first, last = ("run_id", "started_at", "toolchain", "executorch_version", "status"), ("delta_db", "cause")
    rows = (
        [
            *(getattr(point, name) for name in first),
            *own.values(),
            *(point.figures[name] for name in figures),
            *(getattr(point, name) for name in last),
        ]
        for point in trend.points
    )
    print_rows([*first, *own, *figures, *last], rows, row_format)


def print_trend(trend: Trend, chosen: Sequence[str] = (), *, everything: bool = False) -> None:
    what = "" if trend.layer is None else f", layer {trend.layer}"
    title = text(f"{trend.key} in {trend.suite}{what}: {counted(len(trend.points), 'run')}", "bold")
    rows = [_overview(trend, _FIGURES[name]) for name in chosen or trend.measured]
    lines = columns(["figure", "", "first", "worst", "last"], rows, right=(2, 3, 4)) if rows else []
    listed = chosen or [
        name for name in trend.measured if trend.layer or name in ("float_sqnr_db", "sqnr_db")
    ]
    shown = trend.points if everything else _turning_points(trend.points)
    hidden = 0 if everything else max(0, len(shown) - _CHANGES_SHOWN)
    note = [text(f"{counted(hidden, 'earlier change')} {_NOT_SHOWN}", "dim")] if hidden else []
    if len(trend.points) > 1 and not any(point.change for point in trend.points):
        note.append(text("Its values never changed"))
    elif not hidden and (quiet := len(trend.points) - len(shown)):
        note.append(text(f"{counted(quiet, 'run')} with no change {_NOT_SHOWN}", "dim"))
    print_sections([[title], lines, _table(shown[hidden:], listed), note])


def _overview(trend: Trend, figure: Figure) -> list[str]:
    values = [point.figures[figure.name] for point in trend.points]
    measured = [value for value in values if value is not None]
    worst = min(measured, key=lambda value: figure.better * value)
    return [figure.name, sparkline(values, figure), *map(figure.text, (measured[0], worst, measured[-1]))]


def _turning_points(points: Sequence[Point]) -> list[Point]:
    return [
        point
        for index, point in enumerate(points)
        if index in (0, len(points) - 1) or point.change or point.status != points[index - 1].status
    ]


def _table(points: Sequence[Point], figures: Sequence[str]) -> list[Text]:
    rows: list[list[str | Text]] = [
        [
            f"{point.started_at:%Y-%m-%d}",
            point.run_id,
            point.executorch_version or "",
            text(point.status, OUTCOME_STYLES.get(point.status, "")),
            *(_FIGURES[name].text(point.figures[name]) for name in figures),
            "" if point.delta_db is None else format(point.delta_db, "+.1f" if point.delta_db else ".1f"),
            "; cause: ".join(filter(None, (point.change, point.cause and explained(point.cause)))),
        ]
        for point in points
    ]
    header = ["date", "run", "executorch", "status", *figures, "delta_db", "what changed"]
    return columns(header, rows, right=range(4, len(header) - 1)) if rows else []
