"""The charts, as Vega-Lite specifications that hold no data.

Each reads one record of `chart_data` from the data set `case`, so a page needs one copy for all its cases.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import altair as alt

from etdrift.report.html.chart_data import ACCUMULATED, BACKEND, EAGER, FAILED, INFINITE, LIMIT, LOCAL, OVER

_CASE = "data('case')[0]"
_LAYER_COLUMNS = "index layer op status local accumulated eager limit steps stepLimit"
_TREND_COLUMNS = "index run date status failed eager backend change upgrade upgradeLabel"
_DASHES = [5, 4]
# Marks shrink as they crowd.
_DOT_SIZE = f"clamp(12 * width / {_CASE}.count, 12, 60)"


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


def decibel_chart(palette: Palette) -> alt.LayerChart:
    """Each layer's local and accumulated SQNR, against its limit."""
    rows = _layer_rows()
    colours = _layer_colours(palette, "series")

    def drawn(column: str, name: str) -> alt.Chart:
        return _series(rows, column, name, colours).encode(y=_decibel_axis())

    dots = drawn("local", LOCAL)
    layers = [
        _limit(drawn("limit", LIMIT)),
        drawn("accumulated", ACCUMULATED).mark_line(point={"size": 10}, strokeWidth=1.5),
        drawn("eager", EAGER).mark_line(point={"size": 10}, strokeWidth=1.5),
        dots.mark_circle(size=alt.ExprRef(_DOT_SIZE), opacity=1),
        drawn("local", OVER).transform_filter("datum.status == 'fail'").mark_circle(size=130, opacity=1),
    ]
    return _layer_chart(rows, layers, palette, height=200)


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
    return _layer_chart(rows, layers, palette, height=130)


def trend_chart(palette: Palette) -> alt.LayerChart:
    """The worst output's SQNR against eager, run by run, with a line where a version changed."""
    rows = _rows(_TREND_COLUMNS, "date", title=None, labelOverlap="greedy", labelSeparation=12)
    colours = _colours({EAGER: palette.eager, FAILED: palette.bad}, "series")

    accuracy = _series(rows, "eager", EAGER, colours).encode(y=_decibel_axis())
    upgrades = rows.transform_filter("datum.upgrade")
    # A run that gave no figure is marked on the floor.
    failed = rows.transform_filter("datum.failed").transform_calculate(
        height=f"isValid(datum.eager) ? datum.eager : -{INFINITE}"
    )
    failures = _series(failed, "height", FAILED, colours).encode(y=_decibel_axis())
    tips = {
        "run": "datum.run",
        "status": "datum.status",
        EAGER: _decibels("eager"),
        BACKEND: _decibels("backend"),
        "new versions": "datum.upgrade",
        "changed": "datum.change",
    }
    layers = [
        upgrades.mark_rule(color=palette.muted, strokeDash=[2, 3], opacity=0.6),
        upgrades.mark_text(color=palette.muted, angle=270, align="left", dx=4, dy=-7, limit=150).encode(
            y=alt.value("height"), text="upgradeLabel:N"
        ),
        accuracy.mark_line(interpolate="step-after", point={"size": alt.ExprRef(_DOT_SIZE)}),
        failures.mark_circle(size=alt.ExprRef(f"{_DOT_SIZE} + 25"), opacity=1),
        _hover(rows, tips),
    ]
    return alt.LayerChart(layer=layers, height=200)


def specification(chart: alt.LayerChart | alt.VConcatChart, palette: Palette) -> dict[str, Any]:
    lettering = {"labelColor": palette.muted, "titleColor": palette.muted, "labelFontSize": 11}
    config = {
        "background": None,
        "view": {"stroke": None},
        "text": {"fontSize": 11},
        "axis": {"gridColor": palette.grid, "domain": False, "ticks": False, "labelPadding": 6}
        | {"titleFontWeight": "normal", **lettering},
        "axisY": {"minExtent": 38},  # so that charts above each other line up
        "legend": {"orient": "top", "title": None, "offset": 22, "symbolType": "circle", **lettering},
    }
    # Vega-Lite checks it again, and Altair's own check takes seconds.
    return chart.to_dict(validate=False) | {"config": config}


def _rows(columns: str, label: str, **axis: Any) -> alt.Chart:
    """One row for each index, which is the x axis. Its ticks are named from the column `label`."""
    x = alt.X("index:Q").scale(domain=alt.ExprRef(f"[-0.5, {_CASE}.count - 0.5]"), nice=False, zero=False)
    x = x.axis(
        values=alt.ExprRef(f"{_CASE}.xTicks"),
        labelExpr=f"{_CASE}.{label}[indexof({_CASE}.index, datum.value)]",
        labelFlush=False,
        grid=False,
        **axis,
    )
    return alt.Chart(alt.NamedData(name="case")).transform_flatten([*columns.split()]).encode(x=x)


def _layer_rows() -> alt.Chart:
    # The boxes of slanted labels overlap long before their letters do.
    crowded = alt.ExprRef(f"width < 20 * length({_CASE}.xTicks) ? 'greedy' : false")
    return _rows(_LAYER_COLUMNS, "layer", title=None, labelAngle=-35, labelLimit=130, labelOverlap=crowded)


def _layer_chart(
    rows: alt.Chart, layers: Sequence[alt.Chart], palette: Palette, height: int
) -> alt.LayerChart:
    marked = rows.transform_filter("datum.index === datum.marked")
    colour = alt.ExprRef(f"datum.status == 'fail' ? '{palette.bad}' : '{palette.muted}'")
    tips = {
        "layer": "datum.layer + ' (' + datum.op + ')'",
        "status": "datum.status",
        LOCAL: f"isValid(datum.steps) ? datum.steps + ' steps' : {_decibels('local')}",
        LIMIT: f"isValid(datum.steps) ? datum.stepLimit + ' steps' : {_decibels('limit')}",
        ACCUMULATED: _decibels("accumulated"),
        EAGER: _decibels("eager"),
    }
    label = marked.mark_text(
        color=colour, dy=-9, fontWeight="bold", align=_inward(), limit=alt.ExprRef("width * 0.7")
    )
    return alt.LayerChart(
        layer=[
            marked.mark_rule(color=colour, strokeWidth=14, opacity=0.13),
            *layers,
            label.encode(y=alt.value(0), text="markLabel:N"),
            _hover(rows, tips),
        ],
        height=height,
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


def _hover(rows: alt.Chart, tips: Mapping[str, str]) -> alt.Chart:
    """An unseen band for each index, so that a tooltip needs no aim."""
    shown = ", ".join(f"({value}) ? {{'{name}': {value}}} : {{}}" for name, value in tips.items())
    width = alt.ExprRef(f"max(5, width / {_CASE}.count)")
    band: alt.Chart = rows.mark_rule(strokeWidth=width, opacity=0, tooltip=alt.ExprRef(f"merge({shown})"))
    return band


def _decibel_axis() -> alt.Y:
    ticks = f"{_CASE}.yTicks"
    y = alt.Y("y:Q").scale(domain=alt.ExprRef(f"[{ticks}[0], peek({ticks})]"), nice=False, zero=False)
    label = f"{_CASE}.yLabels[indexof({ticks}, datum.value)]"
    return y.axis(title="SQNR, dB (higher is better)", values=alt.ExprRef(ticks), labelExpr=label)


def _layer_colours(palette: Palette, shown: str) -> alt.Color:
    names = (LOCAL, ACCUMULATED, EAGER, LIMIT, OVER)
    values = (palette.local, palette.accumulated, palette.eager, palette.limit, palette.bad)
    return _colours(dict(zip(names, values, strict=True)), shown)


def _colours(by_name: Mapping[str, str], shown: str) -> alt.Color:
    colour = alt.Color("name:N").scale(domain=list(by_name), range=list(by_name.values()))
    return colour.legend(values=alt.ExprRef(f"{_CASE}.{shown}"))


def _decibels(column: str) -> str:
    value = f"datum.{column}"
    finite = f"{value} <= -{INFINITE} ? '-inf' : format({value}, '.1f') + ' dB'"
    return f"(!isValid({value}) ? '' : {value} >= {INFINITE} ? 'exact' : {finite})"


def _inward() -> alt.ExprRef:
    """Keeps a label near an edge inside the chart."""
    share = "(datum.index + 0.5) / datum.count"
    return alt.ExprRef(f"{share} > 0.85 ? 'right' : {share} < 0.15 ? 'left' : 'center'")
