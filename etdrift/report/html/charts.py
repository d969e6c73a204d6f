"""The charts, as Vega-Lite specifications that hold no data.

Each reads one record from the data set `case`, so a page needs one copy for all its cases. Whoever draws it
adds the window to show: `first`, `last`, the `stride` of its ticks, and the `index` of every row.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import altair as alt

from etdrift.report.html.chart_data import ACCUMULATED, EAGER, INFINITE, LIMIT, LOCAL, OVER

_CASE = "data('case')[0]"
_SHOWN = f"({_CASE}.last - {_CASE}.first + 1)"
_LAYER_COLUMNS = "index status local accumulated eager limit steps stepLimit"
_DASHES = [5, 4]
# Marks shrink as they crowd.
_DOT_SIZE = f"clamp(6 * width / {_SHOWN}, 9, 50)"
_LABEL_PIXELS = 13
_LABEL_LETTERS = 18  # a long path loses its start, which it shares with its neighbours


@dataclass(frozen=True)
class Palette:
    text: str = "#1f2430"
    muted: str = "#5d6676"
    grid: str = "#e3e6eb"
    local: str = "#1766c2"
    accumulated: str = "#8b95a5"
    eager: str = "#0d8a72"
    limit: str = "#b26a00"
    bad: str = "#cf222e"
    plain: str = "#e9edf2"
    heat: str = "#e08600"


def decibel_chart(palette: Palette) -> alt.LayerChart:
    """Each layer's local and accumulated SQNR, against its limit."""
    rows = _layer_rows()
    colours = _layer_colours(palette, "series")

    def drawn(column: str, name: str) -> alt.Chart:
        return _series(rows, column, name, colours).encode(y=_value_axis("SQNR, dB (higher is better)"))

    layers = [
        _limit(drawn("limit", LIMIT)),
        drawn("accumulated", ACCUMULATED).mark_line(point={"size": 8}, strokeWidth=1.5),
        drawn("eager", EAGER)
        .transform_filter(f"indexof(datum.series, '{EAGER}') >= 0")
        .mark_line(point={"size": 8}, strokeWidth=1.5),
        drawn("local", LOCAL).mark_circle(size=alt.ExprRef(_DOT_SIZE), opacity=1),
        drawn("local", OVER).transform_filter("datum.status == 'fail'").mark_circle(size=130, opacity=1),
    ]
    return _layer_chart(rows, layers, palette, height=190)


def step_chart(palette: Palette) -> alt.LayerChart:
    """Each quantized layer's local error in steps, against its limit."""
    rows = _layer_rows()
    colours = _layer_colours(palette, "stepSeries")
    axis = alt.Y("y:Q").scale(type="symlog", domain=alt.ExprRef(f"[0, peek({_CASE}.stepTicks)]"), nice=False)
    axis = axis.axis(title="steps (lower is better)", values=alt.ExprRef(f"{_CASE}.stepTicks"), format="d")

    def drawn(column: str, name: str) -> alt.Chart:
        return _series(rows, column, name, colours, "stepTicks").encode(y=axis)

    layers = [
        _limit(drawn("stepLimit", LIMIT)),
        drawn("steps", LOCAL).mark_circle(size=alt.ExprRef(_DOT_SIZE), opacity=1),
        drawn("steps", OVER).transform_filter("datum.status == 'fail'").mark_circle(size=130, opacity=1),
    ]
    return _layer_chart(rows, layers, palette, height=120)


def figure_chart(palette: Palette) -> alt.LayerChart:
    """One figure, night by night. A line marks each upgrade, and each change with its cause."""
    x = _index_axis("date")
    source = alt.Chart(alt.NamedData(name="case"))
    rows = _windowed(source.transform_flatten(["index", "value", "failed"]))
    # A run that failed and gave no figure is marked on the floor.
    height = f"isValid(datum.value) ? datum.value : -{INFINITE}"
    values = rows.transform_calculate(
        mark=f"clamp({height}, datum.yTicks[0], peek(datum.yTicks))",
        y="isValid(datum.value) ? datum.mark : null",
    ).encode(x=x, y=_value_axis(None))
    failed = values.transform_filter("datum.failed").transform_calculate(y="datum.mark")
    notes = _windowed(
        source.transform_flatten(["notedAt", "note", "moved"]).transform_calculate(index="datum.notedAt")
    ).encode(x=x)
    colour = alt.ExprRef(f"datum.moved ? '{palette.limit}' : '{palette.muted}'")
    labels = (
        notes.transform_filter("datum.moved")
        .transform_window(next="lead(index)")
        .transform_filter(
            f"!isValid(datum.next) || (datum.next - datum.index) * width / {_SHOWN} >= {_LABEL_PIXELS}"
        )
        .mark_text(
            color=colour, angle=270, align="left", dx=3, dy=-9, limit=alt.ExprRef("height - 4"), fontSize=10
        )
    )
    layers = [
        notes.mark_rule(color=colour, strokeDash=[2, 3], opacity=alt.ExprRef("datum.moved ? 1 : 0.4")),
        labels.encode(y=alt.value("height"), text="note:N"),
        values.mark_line(
            color=palette.local, interpolate="step", strokeWidth=1.5, invalid="break-paths-show-domains"
        ),
        values.mark_circle(color=palette.local, size=alt.ExprRef(f"{_DOT_SIZE} / 2"), opacity=1),
        failed.mark_circle(color=palette.bad, size=alt.ExprRef(_DOT_SIZE), opacity=1),
    ]
    return alt.LayerChart(layer=layers, height=150)


def heat_map(palette: Palette) -> alt.LayerChart:
    """Layers by nights. A cell's `shade` goes from -1, much better, to 1, much worse. 2 is over the limit."""
    y = alt.Y("top:Q").scale(domain=alt.ExprRef(f"[{_CASE}.name.length - 0.5, -0.5]"), nice=False, zero=False)
    y = y.axis(
        values=alt.ExprRef(f"sequence(0, {_CASE}.name.length, {_CASE}.rowStride)"),
        labelExpr=f"truncate({_CASE}.name[datum.value], {_CASE}.narrow ? {_LABEL_LETTERS} : 44, 'left')",
        labelOverlap=False,
        grid=False,
        title=None,
    )
    cells = alt.Chart(alt.NamedData(name="case")).transform_flatten(
        ["index", "end", "top", "bottom", "shade"]
    )
    x = _index_axis("date", orient="top", labelAlign="right", ticks=True)
    cells = cells.encode(x=x, x2="end:Q", y=y, y2="bottom:Q")
    colour = f"datum.shade > 1 ? '{palette.bad}' : datum.shade > 0 ? '{palette.heat}' : '{palette.local}'"
    shaded = cells.transform_filter("datum.shade != 0").mark_rect(
        color=alt.ExprRef(colour), opacity=alt.ExprRef("pow(min(1, abs(datum.shade)), 0.6)")
    )
    return alt.LayerChart(layer=[cells.mark_rect(color=palette.plain), shaded])


CHARTS = {"decibels": decibel_chart, "steps": step_chart, "figure": figure_chart, "heat": heat_map}


def specification(chart: alt.LayerChart | alt.VConcatChart, palette: Palette) -> dict[str, Any]:
    lettering = {"labelColor": palette.muted, "titleColor": palette.muted, "labelFontSize": 11}
    config = {
        "background": None,
        "aria": False,  # a page's cursor reads the values out
        "view": {"stroke": None},
        "text": {"fontSize": 11},
        "title": {"anchor": "start", "fontSize": 12, "color": palette.text},
        "axis": {"gridColor": palette.grid, "domain": False, "ticks": False, "labelPadding": 6}
        | {"titleFontWeight": "normal", **lettering},
        "axisY": {"minExtent": 38},  # so that charts above each other line up
        "legend": {"orient": "top", "title": None, "offset": 18, "symbolType": "circle", **lettering},
    }
    # Vega-Lite checks it again, and Altair's own check takes seconds.
    return chart.to_dict(validate=False) | {"config": config}


def _index_axis(label: str, **axis: Any) -> alt.X:
    """The horizontal axis. The record's list `label` names its ticks, which are counted from the end."""
    domain = f"[{_CASE}.first - 0.5, {_CASE}.last + 0.5]"
    x = alt.X("index:Q").scale(domain=alt.ExprRef(domain), nice=False, zero=False)
    return x.axis(
        values=alt.ExprRef(f"sequence({_CASE}.last, {_CASE}.first - 1, -{_CASE}.stride)"),
        labelExpr=f"truncate({_CASE}.{label}[datum.value], {_LABEL_LETTERS}, 'left')",
        labelFlush=False,
        labelOverlap=False,
        grid=False,
        title=None,
        **axis,
    )


def _windowed(rows: alt.Chart) -> alt.Chart:
    shown: alt.Chart = rows.transform_filter("datum.first <= datum.index && datum.index <= datum.last")
    return shown


def _layer_rows() -> alt.Chart:
    rows = alt.Chart(alt.NamedData(name="case")).transform_flatten([*_LAYER_COLUMNS.split()])
    return _windowed(rows.encode(x=_index_axis("name", labelAngle=-35)))


def _layer_chart(
    rows: alt.Chart, layers: Sequence[alt.Chart], palette: Palette, height: int
) -> alt.LayerChart:
    colour = alt.ExprRef(f"datum.status == 'fail' ? '{palette.bad}' : '{palette.muted}'")
    marked = rows.transform_filter("datum.index === datum.marked")
    return alt.LayerChart(
        layer=[marked.mark_rule(color=colour, strokeWidth=14, opacity=0.16), *layers], height=height
    )


def _series(rows: alt.Chart, column: str, name: str, colours: alt.Color, ticks: str = "yTicks") -> alt.Chart:
    """Infinite figures lie on the first or the last tick."""
    drawn: alt.Chart = (
        rows.transform_filter(f"isValid(datum.{column})")
        .transform_calculate(
            y=f"clamp(datum.{column}, datum.{ticks}[0], peek(datum.{ticks}))", name=f"'{name}'"
        )
        .encode(color=colours)
    )
    return drawn


def _limit(series: alt.Chart) -> alt.Chart:
    """Each layer has its own limit, which is drawn across its width."""
    spans = series.transform_calculate(index="datum.index - 0.5", end="datum.index + 1")
    drawn: alt.Chart = spans.mark_rule(strokeWidth=1.5, strokeDash=_DASHES).encode(x2="end:Q")
    return drawn


def _value_axis(title: str | None) -> alt.Y:
    ticks = f"{_CASE}.yTicks"
    y = alt.Y("y:Q").scale(domain=alt.ExprRef(f"[{ticks}[0], peek({ticks})]"), nice=False, zero=False)
    label = f"{_CASE}.yLabels[indexof({ticks}, datum.value)]"
    return y.axis(title=title, values=alt.ExprRef(ticks), labelExpr=label)


def _layer_colours(palette: Palette, shown: str) -> alt.Color:
    colours: Mapping[str, str] = {
        LOCAL: palette.local,
        ACCUMULATED: palette.accumulated,
        EAGER: palette.eager,
        LIMIT: palette.limit,
        OVER: palette.bad,
    }
    colour = alt.Color("name:N").scale(domain=list(colours), range=list(colours.values()))
    return colour.legend(
        values=alt.ExprRef(f"{_CASE}.{shown}"), columns=alt.ExprRef(f"{_CASE}.narrow ? 2 : 5")
    )
