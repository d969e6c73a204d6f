"""A run as HTML: one file that needs no network, a page of the site, or a notebook's cell."""

import base64
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from etdrift import __version__
from etdrift.case import CaseKey
from etdrift.history.queries.case_details import read_case_details, read_layer_columns, timelines_up_to
from etdrift.history.queries.figures import case_moves
from etdrift.history.queries.summary import RunSummary, summarize_run
from etdrift.history.storage.database import Database
from etdrift.history.storage.runs import find_run, reading
from etdrift.history.storage.store import Store
from etdrift.report import links, memory, notes, tables, wording
from etdrift.report.files import write_output
from etdrift.report.html import assets
from etdrift.report.html.chart_data import MARKS, arrows, layer_record, night_record
from etdrift.report.html.plots import layer_plot_png
from etdrift.report.links import SiteLinks, series_name
from etdrift.support.text import printable

# In a notebook, each plot takes a second to draw and a screen's height.
_MOST_PLOTS = 4


@dataclass(frozen=True)
class PageData:
    """The names under which a page's script finds its cases' data."""

    layers: Mapping[int, str]  # by `case_id`
    lines: Mapping[CaseKey, CaseKey]  # a backfill's case is on another toolchain's line
    inline: Mapping[str, str] = field(default_factory=dict)  # packed, if there is no site to load them from


def write_report(store: Store, run_id: str | None, output: Path) -> None:
    """`run_id` is as for `etdrift show`. None is the latest run."""
    with reading(store) as database:
        summary = summarize_run(database, find_run(database, run_id))
        layers, lines, inline = {}, {}, {}
        models = {case.owner.case_id: case.key.model for case in summary.cases}
        for case_id, columns in read_layer_columns(database, models):
            layers[case_id] = str(case_id)
            inline[f"layers/{case_id}"] = assets.pack(layer_record(columns))
        for key, line in timelines_up_to(database, summary):
            lines[key] = line.key
            inline[f"nights/{series_name(summary.run.suite, line.key)}"] = assets.pack(night_record(line))
        page = run_html(database, summary, PageData(layers, lines, inline))
    write_output(output, page.encode())


def run_html(
    database: Database, summary: RunSummary, records: PageData, site: SiteLinks | None = None
) -> str:
    return render(
        "report",
        summary=summary,
        case_details=read_case_details(database, summary.run, wording.cases_by_urgency(summary)),
        present={case.key for case in summary.cases},
        store_flag=wording.store_flag(database.store, elsewhere=True),
        records=records,
        site=site,
    )


def notebook_html(summary: RunSummary, store: Store) -> str:
    """It has pictures in place of charts, since a notebook may run no script."""
    drawn = [case for case in wording.cases_by_urgency(summary) if case.figures.layers_matched][:_MOST_PLOTS]
    pictures = {case.key: layer_plot_png(store, summary.run_id, case.key) for case in drawn}
    plots = {key: base64.b64encode(picture).decode() for key, picture in pictures.items() if picture}
    return render("notebook", summary=summary, plots=plots)


def render(template: str, **values: object) -> str:
    return _environment().get_template(f"{template}.jinja").render(values)


@cache
def _environment() -> Environment:
    """Whatever goes into a page stays text."""
    shared = Environment(
        loader=PackageLoader("etdrift.report.html"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_as_text,
    )
    shared.filters["arrows"] = arrows
    shared.globals.update(wording=wording, notes=notes, tables=tables, links=links, case_moves=case_moves)
    shared.globals.update(assets=assets, memory=memory, marks=MARKS, version=__version__)
    return shared


def _as_text(value: object) -> object:
    return printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value
