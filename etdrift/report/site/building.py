"""Writes the site, or what has changed in it. Its overviews are gathered from the series one by one."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path

import duckdb

from etdrift import __version__
from etdrift.case import CaseKey
from etdrift.findings import Kind
from etdrift.history.analysis.changes import NOTHING
from etdrift.history.queries.case_details import read_layer_columns
from etdrift.history.queries.faults import read_faults
from etdrift.history.queries.figures import Move
from etdrift.history.queries.summary import open_failures, summarize_run
from etdrift.history.queries.timelines import Timeline, read_timelines
from etdrift.history.storage.database import Database
from etdrift.history.storage.rows import FindingRow, RunRow
from etdrift.history.storage.runs import list_runs, reading
from etdrift.history.storage.store import Store
from etdrift.report import wording
from etdrift.report.html import assets
from etdrift.report.html.chart_data import layer_record, night_marks, night_record
from etdrift.report.html.page import PageData, render, run_html
from etdrift.report.links import SiteLinks, run_page, series_name
from etdrift.report.site.folder import SiteFolder, site_folder
from etdrift.support.digests import digest
from etdrift.vocabulary import Trigger

# The index can show the last so many runs of a suite, or all.
WINDOWS = (30, 90, 365)
_MOVERS_OF_A_WINDOW = 50
ABSENT = "-"  # the run did not have the case
REPEAT_MARKS = {"n": "did not repeat", "p": "repeated", "x": "not checked"}
_UNSTEADY = {kind.value for kind in Kind if kind.traits.unsteady}
_FROM_THE_TOP, _FROM_A_FOLDER = SiteLinks(""), SiteLinks("../")


@dataclass(frozen=True)
class Unsteadiness:
    kind: str
    nights: Sequence[int]
    stages: Mapping[str, int]  # nights, by the stage that first differed
    since: datetime
    last: datetime


@dataclass(frozen=True)
class Repeatability:
    """How often a case was found not to repeat."""

    checked: Sequence[bool]  # for each night
    found: Sequence[Unsteadiness]
    builds: int
    programs: int  # upgrades and edits count too
    most_in_a_night: tuple[int, int]  # programs, and the builds that gave them
    unexplained: Sequence[int]  # nights that differ from the one before, with no cause on record


@dataclass(frozen=True)
class Mover:
    """A case's figures that got worse on one night, or that got better."""

    key: CaseKey
    run_id: str
    started_at: datetime
    age: int  # how many runs of the suite came after
    moves: Sequence[Move]  # the largest first
    cause: str

    @property
    def size(self) -> float:
        return self.moves[0].size


@dataclass(frozen=True)
class GridRow:
    key: CaseKey
    marks: str  # a letter for each run of the suite
    repeats: Repeatability
    repeat_marks: str

    @property
    def latest(self) -> str:
        return self.marks.rstrip(ABSENT)[-1]


@dataclass
class SuiteOverview:
    name: str
    runs: Sequence[RunRow]  # oldest first
    failures: Mapping[CaseKey, Sequence[FindingRow]]  # open now
    rows: list[GridRow] = field(default_factory=list)
    _movers: list[Mover] = field(default_factory=list)

    def add(self, line: Timeline) -> None:
        columns = {run.run_id: column for column, run in enumerate(self.runs)}

        def spread(marks: Sequence[str]) -> str:
            by_run = dict(zip(line["run_id"], marks, strict=True))
            return "".join(by_run.get(run_id, ABSENT) for run_id in columns)

        if (marks := spread(night_marks(line))).strip(ABSENT):  # a damaged file may have taken its runs
            repeats = repeatability(line)
            unsteady = {night for each in repeats.found for night in each.nights}
            outcomes = [
                "n" if night in unsteady else "xp"[checked] for night, checked in enumerate(repeats.checked)
            ]
            self.rows.append(GridRow(line.key, marks, repeats, spread(outcomes)))
        for change in line.changes:
            run_id = line["run_id"][change.night]
            age = len(columns) - 1 - columns.get(run_id, 0)
            ranked = sorted(change.moves, key=lambda each: -abs(each.size))
            for sign in (-1, 1):
                if moves := [each for each in ranked if sign * each.size > 0]:
                    started_at = line.started_at(change.night)
                    self._movers.append(Mover(line.key, run_id, started_at, age, moves, change.cause))

    def movers(self, sign: int) -> list[Mover]:
        """The largest first, with enough of them for each window."""
        ranked = sorted(
            (each for each in self._movers if sign * each.size > 0),
            key=lambda each: (-abs(each.size), each.age),
        )
        chosen: set[int] = set()
        for window in (*WINDOWS, len(self.runs)):
            chosen.update([at for at, each in enumerate(ranked) if each.age < window][:_MOVERS_OF_A_WINDOW])
        return [ranked[at] for at in sorted(chosen)]

    def rows_by_urgency(self) -> list[GridRow]:
        return sorted(self.rows, key=lambda row: row.key not in self.failures)

    def unsteady_rows(self) -> list[GridRow]:
        rows = [row for row in self.rows if row.repeats.found or row.repeats.unexplained]
        return sorted(rows, key=lambda row: -row.repeat_marks.count("n"))


def repeatability(line: Timeline) -> Repeatability:
    stages: dict[str, dict[int, str]] = {}
    for night, failures in enumerate(line["failures"]):
        for each in failures or ():
            if each["kind"] in _UNSTEADY:
                stages.setdefault(each["kind"], {})[night] = each["stage"]
    found = []
    for kind, nights in stages.items():
        since, last = map(line.started_at, (min(nights), max(nights)))
        found.append(Unsteadiness(kind, list(nights), Counter(nights.values()), since, last))
    seen = {night for nights in stages.values() for night in nights}
    built = [programs for programs in line["programs"] if programs]
    return Repeatability(
        [repeated or night in seen for night, repeated in enumerate(line["repeated"])],
        found,
        sum(map(len, built)),
        len(set().union(*built)),
        max(((len(set(programs)), len(programs)) for programs in built), default=(0, 0)),
        [night for night, cause in enumerate(line["cause"]) if cause and cause.partition(";")[0] == NOTHING],
    )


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
        self._write_faults()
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

    def _write_faults(self) -> None:
        found = {view: read_faults(self._database, view) for view in ("faults", "lacking")}
        (totals,) = self._database.rows("hunt_totals")
        page = render("faults", site=_FROM_THE_TOP, hunts=totals if totals["count"] else None, **found)
        self._folder.write("faults.html", page)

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
