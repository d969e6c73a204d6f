"""Writes the site, or what has changed in it."""

import json
from datetime import UTC, datetime
from pathlib import Path

import duckdb

from etdrift import __version__
from etdrift.case import CaseKey
from etdrift.history.queries.case_details import read_layer_columns
from etdrift.history.queries.summary import open_failures, summarize_run
from etdrift.history.queries.timelines import Timeline, read_timelines
from etdrift.history.storage.database import Database
from etdrift.history.storage.rows import RunRow
from etdrift.history.storage.runs import list_runs, reading
from etdrift.history.storage.store import Store
from etdrift.report import wording
from etdrift.report.html import assets
from etdrift.report.html.chart_data import layer_record, night_record
from etdrift.report.html.page import PageData, render, run_html
from etdrift.report.links import SiteLinks, run_page, series_name
from etdrift.report.site.folder import SiteFolder, site_folder
from etdrift.report.site.overview import REPEAT_MARKS, WINDOWS, SuiteOverview, repeatability
from etdrift.support.digests import digest
from etdrift.vocabulary import Trigger

_FROM_THE_TOP, _FROM_A_FOLDER = SiteLinks(""), SiteLinks("../")


def write_site(store: Store, path: Path) -> int:
    """Gives the count of files that it had to write."""
    with site_folder(path.expanduser(), _edition(store)) as folder, reading(store) as database:
        _Site(database, folder).write()
    return folder.written


class _Site:
    def __init__(self, database: Database, folder: SiteFolder) -> None:
        self._database, self._folder = database, folder
        self._runs = list_runs(database)[::-1]
        self._kept = {
            row["run_id"]: row["cases"] for row in database.rows("kept_runs", now=datetime.now(UTC))
        }
        self._states: dict[int, str] = {}
        self._lines: dict[tuple[str, CaseKey], CaseKey] = {}  # of each suite's cases

    def write(self) -> None:
        """Each file comes before the pages that link it."""
        self._write_assets()
        self._write_layers()
        suites = {name: self._overview(name) for name in sorted({run.suite for run in self._runs})}
        for line in read_timelines(self._database):
            if suite := suites.get(line.suite):
                suite.add(line)
                self._write_series(line, suite)
        for run in self._runs:
            cases = self._kept.get(run.run_id)
            if cases is not None and not self._folder.has(run_page(run.run_id), run, cases):
                self._write_run(run)
        shared = {"suites": list(suites.values()), "kept": self._kept, "all_runs": self._runs}
        for name in ("determinism", "index"):
            page = render(name, site=_FROM_THE_TOP, windows=WINDOWS, repeat_marks=REPEAT_MARKS, **shared)
            self._folder.write(f"{name}.html", page)

    def _write_assets(self) -> None:
        self._folder.write("assets/theme.js", assets.source("theme.js"))
        self._folder.write("assets/pages.css", assets.source("pages.css"))
        self._folder.write("assets/pages.js", assets.page_script())
        if not self._folder.has("assets/charts.js"):
            self._folder.write("assets/charts.js", assets.chart_script())

    def _write_layers(self) -> None:
        """One file for all the nights on which a case's layers were alike."""
        table = self._database.arrow("layer_states")
        ids, models, states = (table[name].to_pylist() for name in ("case_id", "model", "state"))
        self._states = dict(zip(ids, states, strict=True))
        one_of_each = dict(zip(states, zip(ids, models, strict=True), strict=True))
        missing = dict(
            case for state, case in one_of_each.items() if not self._folder.has(f"layers/{state}.js")
        )
        for case_id, columns in read_layer_columns(self._database, missing):
            self._write_record(f"layers/{self._states[case_id]}", layer_record(columns))

    def _overview(self, suite: str) -> SuiteOverview:
        runs = [run for run in self._runs if run.suite == suite]
        nightly = [run for run in runs if not run.against and run.trigger is not Trigger.BISECT]
        return SuiteOverview(
            suite, nightly or runs, open_failures(self._database, suite, runs[-1].started_at)
        )

    def _write_series(self, line: Timeline, suite: SuiteOverview) -> None:
        name = series_name(line.suite, line.key)
        for toolchain in set(line["toolchain"]):
            self._lines.setdefault((line.suite, line.key._replace(toolchain=toolchain)), line.key)
        self._lines[line.suite, line.key] = line.key
        record = night_record(line) | {
            "layers": [self._states.get(case_id) for case_id in line["case_id"]],
            "page": {
                night: run_page(run_id) for night, run_id in enumerate(line["run_id"]) if run_id in self._kept
            },
            "toolchain": line["toolchain"],
        }
        self._write_record(f"nights/{name}", record)
        flag = wording.store_flag(self._database.store, elsewhere=True)
        page = render(
            "series",
            line=line,
            name=name,
            site=_FROM_A_FOLDER,
            windows=WINDOWS,
            failures=suite.failures.get(line.key, ()),
            counts=record["counts"],
            repeats=repeatability(line),
            command=f"{wording.trend_command(line.suite, line.key)} --format csv{flag}",
        )
        self._folder.write(f"series/{name}.html", page)

    def _write_run(self, run: RunRow) -> None:
        summary = summarize_run(self._database, run)
        lines = {key: line for (suite, key), line in self._lines.items() if suite == run.suite}
        page = run_html(self._database, summary, PageData(self._states, lines), _FROM_A_FOLDER)
        self._folder.write(run_page(run.run_id), page)

    def _write_record(self, name: str, record: object) -> None:
        """Writes data as a script, since a page that is opened from a folder can load nothing else."""
        self._folder.write(f"{name}.js", f'receiveRecord({json.dumps(name)}, "{assets.pack(record)}");\n')


def _edition(store: Store) -> str:
    """Changes when every file must be written again. Pages name the store, and DuckDB's hashes name files."""
    sources = sorted(Path(__file__).parents[1].rglob("*.*"))
    code = (path.read_bytes() for path in sources if path.suffix in (".py", ".jinja", ".js"))
    return digest(__version__, duckdb.__version__, repr(store.path), *code)
