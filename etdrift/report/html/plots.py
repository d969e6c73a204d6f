"""Pictures for where no script runs, such as Prefect's artifacts."""

from etdrift.case import CaseKey
from etdrift.history.queries.summary import summarize_cases
from etdrift.history.storage.records import read_layers
from etdrift.history.storage.runs import find_run, reading
from etdrift.history.storage.store import Store
from etdrift.report.html.chart_data import layer_record

_WIDTH = 680
_SCALE = 1.5


def layer_plot_png(store: Store, run_id: str, case_key: CaseKey) -> bytes | None:
    """A case's error by layer. None when the run has no such case, or matched none of its layers."""
    with reading(store) as database:
        rows = database.rows("cases_of_run", run_id=find_run(database, run_id).run_id)
        ids = [row["case_id"] for row in rows if (row["model"], row["target"], row["toolchain"]) == case_key]
        cases = summarize_cases(database, ids)
        layers = read_layers(database, cases[0].owner) if cases else []
    if not layers:
        return None

    # These take a second to import.
    import altair as alt
    import vl_convert

    from etdrift.report.html import charts

    record, palette = layer_record(cases[0], layers), charts.Palette()
    panels = [charts.step_chart(palette)] if record["hasSteps"] else []
    panels.append(charts.decibel_chart(palette))
    chart = alt.vconcat(*(panel.properties(width=_WIDTH) for panel in panels)).resolve_scale(
        color="independent"
    )
    drawing = charts.specification(chart, palette) | {"datasets": {"case": [record]}}
    return vl_convert.vegalite_to_png(drawing | {"background": "white", "padding": 12}, scale=_SCALE)
