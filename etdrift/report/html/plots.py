"""Pictures for where no script runs, such as Prefect's artifacts. Altair and Vega take a second to import."""

import math
from collections.abc import Sequence
from typing import Any

from etdrift.case import CaseKey
from etdrift.history.queries.case_details import read_layer_columns
from etdrift.history.queries.timelines import Timeline
from etdrift.history.storage.records import case_ids
from etdrift.history.storage.runs import find_run, reading
from etdrift.history.storage.store import Store
from etdrift.report.html.chart_data import failed_nights, figure_record, layer_record

_WIDTH = 680
_SCALE = 1.5
_NAMED_LAYERS = 24
_NAMED_NIGHTS = 7


def layer_plot_png(store: Store, run_id: str, case_key: CaseKey) -> bytes | None:
    """A case's error by layer. None when the run has no such case, or matched none of its layers."""
    with reading(store) as database:
        case_id = case_ids(database, find_run(database, run_id).run_id).get(case_key)
        found = dict(read_layer_columns(database, {case_id: case_key.model})) if case_id else {}
    if not found:
        return None
    from etdrift.report.html import charts

    record, palette = layer_record(*found.values()), charts.Palette()
    culprit = record["culprit"]
    title = "" if culprit is None else f"culprit: {record['layer'][culprit]} ({record['op'][culprit]})"
    panels = [charts.step_chart(palette)] if record["hasSteps"] else []
    record |= {"marked": culprit, **_window(len(record["layer"]), _NAMED_LAYERS)}
    return _png([*panels, charts.decibel_chart(palette)], record, title)


def figure_plot_png(line: Timeline, name: str) -> bytes:
    from etdrift.report.html import charts

    record = figure_record(line, name) | _window(len(line), _NAMED_NIGHTS)
    record["failed"] = failed_nights(line)
    record["date"] = [f"{line.started_at(night):%Y-%m-%d}" for night in range(len(line))]
    title = ", ".join(filter(None, (record["label"], record["unit"])))
    return _png([charts.figure_chart(charts.Palette())], record, title)


def _window(count: int, ticks: int) -> dict[str, Any]:
    return {"index": list(range(count)), "first": 0, "last": count - 1, "stride": math.ceil(count / ticks)}


def _png(panels: Sequence[Any], record: dict[str, Any], title: str) -> bytes:
    import altair as alt
    import vl_convert

    from etdrift.report.html import charts

    sized = (panel.properties(width=_WIDTH) for panel in panels)
    chart = alt.vconcat(*sized).resolve_scale(color="independent")
    drawing = charts.specification(chart, charts.Palette()) | {"datasets": {"case": [record]}, "title": title}
    return vl_convert.vegalite_to_png(drawing | {"background": "white", "padding": 12}, scale=_SCALE)
