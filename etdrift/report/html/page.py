"""A run as one HTML file that needs no network."""

import base64
import gzip
import json
from dataclasses import fields
from pathlib import Path
from typing import Any

from jinja2 import Environment
from markupsafe import Markup

from etdrift import __version__
from etdrift.history.queries.case_details import CaseDetails, read_case_details
from etdrift.history.queries.summary import summarize_run
from etdrift.history.storage.runs import find_run, reading
from etdrift.history.storage.store import Store
from etdrift.report import figures, wording
from etdrift.report.html import case_tables, chart_data, charts
from etdrift.report.html.environment import environment
from etdrift.report.html.vega import vega_script
from etdrift.report.output import write_output

_TEMPLATES = Path(__file__).parent / "templates"


def write_report(store: Store, run_id: str | None, output: Path, *, served: bool = False) -> None:
    """`run_id` is as for `etdrift show`. None is the latest run."""
    with reading(store) as database:
        summary = summarize_run(database, find_run(database, run_id))
        page = (
            _environment()
            .get_template("report.jinja")
            .render(
                summary=summary,
                case_details=read_case_details(database, summary.run, wording.cases_by_urgency(summary)),
                anchors={case.key: f"case-{number}" for number, case in enumerate(summary.cases, 1)},
                store_flag=wording.store_flag(store, elsewhere=served),
            )
        )
    write_output(output, page.encode())


def _environment() -> Environment:
    page = environment()
    page.globals.update(
        case_tables=case_tables,
        generation_figures=figures.generation_figures,
        generation_headings=figures.GENERATION_FIGURES,
        figures_of=figures.figures_of,
        sqnr_text=figures.sqnr_text,
        version=__version__,
        packed_records=_packed_records,
        specifications=_specifications(),
        vega=Markup(vega_script()),
        script=Markup((_TEMPLATES / "report.js").read_text(encoding="utf-8")),
        style=Markup((_TEMPLATES / "report.css").read_text(encoding="utf-8")),
    )
    return page


def _specifications() -> dict[str, Any]:
    """Their colours are the page's variables, so they follow its theme."""
    palette = charts.Palette(**{each.name: f"var(--{each.name})" for each in fields(charts.Palette)})
    drawn = {"decibels": charts.decibel_chart, "steps": charts.step_chart, "trend": charts.trend_chart}
    return {name: charts.specification(chart(palette), palette) for name, chart in drawn.items()}


def _packed_records(details: CaseDetails) -> Markup:
    """Compressed, since a large run has megabytes of them. A case unpacks its own when it is opened."""
    records = {"trend": chart_data.trend_record(details.moments)}
    if details.layers:
        records["layers"] = chart_data.layer_record(details.case, details.layers)
    text = json.dumps(records, separators=(",", ":"), allow_nan=False)
    return Markup(base64.b64encode(gzip.compress(text.encode(), compresslevel=6, mtime=0)).decode())
