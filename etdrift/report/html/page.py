"""A run as a page: one file that needs no network, or a page of the site."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from etdrift.case import CaseKey
from etdrift.history.queries.case_details import read_case_details, timelines_up_to
from etdrift.history.queries.layer_columns import read_layer_columns
from etdrift.history.queries.summary import RunSummary, summarize_run
from etdrift.history.storage.database import Database
from etdrift.history.storage.runs import find_run, reading
from etdrift.history.storage.store import Store
from etdrift.report import wording
from etdrift.report.html.assets import pack
from etdrift.report.html.environment import environment
from etdrift.report.html.layer_data import layer_record
from etdrift.report.html.night_data import night_record
from etdrift.report.links import SiteLinks, series_name
from etdrift.report.output import write_output


@dataclass(frozen=True)
class Records:
    """The names under which a page's script finds its cases' data."""

    layers: Mapping[int, str]  # by `case_id`
    lines: Mapping[CaseKey, CaseKey]  # a backfill's case is on another toolchain's line
    inline: Mapping[str, str] = field(
        default_factory=dict
    )  # packed, where there is no site to load them from


def write_report(store: Store, run_id: str | None, output: Path) -> None:
    """`run_id` is as for `etdrift show`. None is the latest run."""
    with reading(store) as database:
        summary = summarize_run(database, find_run(database, run_id))
        layers, lines, inline = {}, {}, {}
        models = {case.owner.case_id: case.key.model for case in summary.cases}
        for case_id, columns in read_layer_columns(database, models):
            layers[case_id] = str(case_id)
            inline[f"layers/{case_id}"] = pack(layer_record(columns))
        for key, line in timelines_up_to(database, summary):
            lines[key] = line.key
            inline[f"nights/{series_name(summary.run.suite, line.key)}"] = pack(night_record(line))
        page = run_html(database, summary, Records(layers, lines, inline))
    write_output(output, page.encode())


def run_html(database: Database, summary: RunSummary, records: Records, site: SiteLinks | None = None) -> str:
    return (
        environment()
        .get_template("report.jinja")
        .render(
            summary=summary,
            case_details=read_case_details(database, summary.run, wording.cases_by_urgency(summary)),
            present={case.key for case in summary.cases},
            store_flag=wording.store_flag(database.store, elsewhere=True),
            records=records,
            site=site,
        )
    )
