"""Writes the site, or what has changed in it."""

import json
from datetime import UTC, datetime
from pathlib import Path

import duckdb

from etdrift import __version__
from etdrift.case import CaseKey
from etdrift.history.queries.case_details import read_layer_columns
from etdrift.history.queries.faults import read_faults
from etdrift.history.queries.memo import Memo
from etdrift.history.queries.summary import summarize_run
from etdrift.history.queries.timelines import Timeline, read_timelines
from etdrift.history.storage.database import Database
from etdrift.history.storage.rows import RunRow
from etdrift.history.storage.runs import list_runs, reading
from etdrift.history.storage.store import Store
from etdrift.report import wording
from etdrift.report.html import assets
from etdrift.report.html.chart_data import failure_counts, layer_record, night_failures, night_record
from etdrift.report.html.page import PageData, render, run_html
from etdrift.report.links import SiteLinks, run_page, series_name
from etdrift.report.site.folder import SiteFolder, site_folder
from etdrift.report.site.overview import WINDOWS, SuiteOverview, read_overview, run_kind
from etdrift.report.site.repeats import REPEAT_MARKS, repeatability
from etdrift.support.digests import digest
from etdrift.support.text import printable

_FROM_THE_TOP, _FROM_A_FOLDER = SiteLinks(""), SiteLinks("../")


def write_site(store: Store, path: Path) -> int:
    """Gives the count of files that it had to write."""
    with reading(store) as database:  # first, since it sets damaged files aside
        path, edition = path.expanduser(), _edition(store)
        with site_folder(path, edition) as folder:
            _Site(database, folder, Memo(path / ".etdrift-site", edition)).write()
    return folder.written


class _Site:
    def __init__(self, database: Database, folder: SiteFolder, memo: Memo) -> None:
        self._database, self._folder, self._memo = database, folder, memo
        self._runs = list_runs(database)[::-1]
        self._kept = {row["run_id"]: row for row in database.rows("kept_runs", now=datetime.now(UTC))}
        self._store_flag = wording.store_flag(database.store, elsewhere=True)
        self._states: dict[int, str] = {}
        self._lines: dict[tuple[str, CaseKey], CaseKey] = {}  # of each suite's cases

    def write(self) -> None:
        """Each file comes before the pages that link it."""
        self._write_assets()
        self._write_layers()
        whole = {row["suite"]: row["run_id"] for row in self._database.rows("last_whole_runs")}
        runs = wording.grouped((run.suite, run) for run in self._runs)
        suites = {name: read_overview(self._database, runs[name], whole.get(name)) for name in sorted(runs)}
        for line in read_timelines(self._database, memo=self._memo):
            if suite := suites.get(line.suite):
                self._write_series(line, suite)
        for run in self._runs:
            kept = self._kept.get(run.run_id)
            if kept and not self._folder.has(run_page(run.run_id), run, kept):
                self._write_run(run)
        self._write_faults()
        shared = {"suites": list(suites.values()), "kept": self._kept, "runs": runs, "run_kind": run_kind}
        for name in ("determinism", "index"):
            page = render(name, site=_FROM_THE_TOP, windows=WINDOWS, repeat_marks=REPEAT_MARKS, **shared)
            self._folder.write(f"{name}.html", page)

    def _write_assets(self) -> None:
        self._folder.write("assets/theme.js", assets.source("theme.js"))
        self._folder.write("assets/pages.css", assets.source("pages.css"))
        self._folder.write("assets/pages.js", assets.page_script())
        if not self._folder.has("assets/charts.js"):
            self._folder.write("assets/charts.js", assets.chart_script())

    def _write_faults(self) -> None:
        found = {view: read_faults(self._database, view) for view in ("faults", "lacking")}
        (totals,) = self._database.rows("hunt_totals")
        page = render("faults", site=_FROM_THE_TOP, hunts=totals if totals["count"] else None, **found)
        self._folder.write("faults.html", page)

    def _write_layers(self) -> None:
        """One file for all the nights on which a case's layers were alike."""
        table = self._memo.rows(
            "layers",
            self._database.arrow("every_case"),
            lambda new_id: self._database.arrow("layer_states", new_id=new_id),
        ).drop_null()
        ids, models, states = (table[name].to_pylist() for name in ("case_id", "model", "state"))
        self._states = dict(zip(ids, states, strict=True))
        one_of_each = dict(zip(states, zip(ids, models, strict=True), strict=True))
        missing = dict(
            case for state, case in one_of_each.items() if not self._folder.has(f"layers/{state}.js")
        )
        for case_id, columns in read_layer_columns(self._database, missing):
            self._write_record(f"layers/{self._states[case_id]}", layer_record(columns))

    def _write_series(self, line: Timeline, suite: SuiteOverview) -> None:
        name = series_name(line.suite, line.key)
        for toolchain in set(line["toolchain"]):
            self._lines.setdefault((line.suite, line.key._replace(toolchain=toolchain)), line.key)
        self._lines[line.suite, line.key] = line.key
        record, repeats = night_record(line), repeatability(line)
        row = suite.add(line, record["marks"], repeats)
        commands = {night: self._commands(line, night) for night in record["failures"]}
        record |= {
            "layers": [self._states.get(case_id) for case_id in line["case_id"]],
            "page": {
                night: run_page(run_id) for night, run_id in enumerate(line["run_id"]) if run_id in self._kept
            },
            "toolchain": line["toolchain"],
            "reproduce": {night: each.get("reproduce") for night, each in commands.items()},
        }
        self._write_record(f"nights/{name}", record)
        failures = suite.failures.get(line.key, ())
        # The latest night need not have an open failure: it may have been skipped, or lucky.
        still_open = {each.key for each in failures}
        latest_first = reversed(commands) if failures else ()
        shown = (
            commands[at]
            for at in latest_first
            if still_open & {each.key for each in night_failures(line, at)}
        )
        page = render(
            "series",
            line=line,
            name=name,
            site=_FROM_A_FOLDER,
            windows=WINDOWS,
            failures=failures,
            commands=next(filter(None, shown), {}),
            departed=row and row.departed,
            counts=failure_counts(line),
            repeats=repeats,
            command=f"{wording.trend_command(line.suite, line.key)} --format csv{self._store_flag}",
        )
        self._folder.write(f"series/{name}.html", page)

    def _commands(self, line: Timeline, night: int) -> dict[str, str]:
        commands = wording.failure_commands(
            line.key._replace(toolchain=line["toolchain"][night]),
            line["run_id"][night],
            [each.key for each in night_failures(line, night) if each.triage],
            in_memory=line["in_memory"][night],
            gate=line["gate"][night],
        )
        return {label: printable(command + self._store_flag) for label, command in commands.items()}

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
    package = Path(__file__).parents[2]
    sources = sorted(path for part in ("report", "history") for path in (package / part).rglob("*.*"))
    code = (path.read_bytes() for path in sources if path.suffix in (".py", ".jinja", ".js", ".sql"))
    damaged = sorted(
        each.name for each in (store.path / "damaged").glob("*")
    )  # each takes rows from old cases
    return digest(__version__, duckdb.__version__, repr(store.path), *damaged, *code)
