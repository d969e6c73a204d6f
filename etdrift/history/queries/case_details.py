"""Finds the case that a command names, and reads its outputs, builds and layers, and its past year."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from etdrift.case import Case, CaseKey
from etdrift.errors import UserError
from etdrift.history.analysis.changes import Changes, what_changed
from etdrift.history.queries.summary import CaseSummary, RunSummary, summarize_cases
from etdrift.history.queries.timelines import Timeline, read_timelines, slices
from etdrift.history.storage.artifacts import PROGRAM, PROGRAM_DATA
from etdrift.history.storage.database import Database
from etdrift.history.storage.definitions import from_json
from etdrift.history.storage.records import read_cases, read_records, read_rows
from etdrift.history.storage.rows import RunRow
from etdrift.history.storage.runs import find_run, reading
from etdrift.history.storage.store import Store
from etdrift.history.storage.upgrades import Columns
from etdrift.results import BuildRow, FallbackRow, OutputRow
from etdrift.support.suggestions import suggestion

_DAY_NANOSECONDS = 24 * 3600 * 10**9
# So that the layers of a year are never all in memory.
_CASES_AT_ONCE = 1000


@dataclass(frozen=True)
class CaseDetails:
    case: CaseSummary
    outputs: Sequence[OutputRow]
    builds: Sequence[BuildRow]
    previous_builds: Sequence[BuildRow]  # of the case that it was compared with
    fallbacks: Sequence[FallbackRow] = ()


def read_case_details(database: Database, run: RunRow, cases: Sequence[CaseSummary]) -> list[CaseDetails]:
    """In the order of `cases`. Only a case with a finding or a fix can have builds that differ."""
    eventful = [case for case in cases if case.findings or case.fixes or case.accepted]
    outputs = read_rows(database, "outputs", [case.owner for case in cases])
    builds = read_rows(database, "builds", [case.owner for case in eventful])
    fallbacks = read_rows(database, "fallbacks", [case.owner for case in cases])
    with _past(database, run) as past:
        previous = read_rows(past, "builds", read_cases(past, _previous_ids(eventful)))
    return [
        CaseDetails(
            case,
            outputs[case.owner.case_id],
            builds[case.owner.case_id],
            previous.get(case.row.previous.previous_id or 0, ()),
            fallbacks[case.owner.case_id],
        )
        for case in cases
    ]


def read_layer_columns(database: Database, models: Mapping[int, str]) -> Iterator[tuple[int, Columns]]:
    """Each case's layers, as charts take them. `models` has each wanted case's model, by `case_id`."""
    ids = sorted(models, key=models.__getitem__)  # as the files are sorted
    for start in range(0, len(ids), _CASES_AT_ONCE):
        some = ids[start : start + _CASES_AT_ONCE]
        table = database.arrow("layer_columns", ids=some, models={models[each] for each in some})
        for columns in slices(table, ["case_id"]):
            yield columns["case_id"][0], columns


def timelines_up_to(
    database: Database, summary: RunSummary, days: int = 366
) -> Iterator[tuple[CaseKey, Timeline]]:
    """The timeline of each of the run's cases, over the days that end with the run."""
    if not summary.cases:
        return
    run, keys = summary.run, {case.owner.case_id: case.key for case in summary.cases}
    read = partial(
        read_timelines, from_id=max(keys) - days * _DAY_NANOSECONDS, to_id=max(keys), with_run=run.run_id
    )
    earlier: dict[CaseKey, Timeline] = {}
    with _past(database, run) as past:
        if past is not database:
            # A gate's suite need not have the name of the nightly one.
            compared = read_cases(past, _previous_ids(summary.cases)).values()
            suite = next((row.suite for row in compared), run.suite)
            earlier = {line.key: line for line in read(past, suite)}
    for line in read(database, run.suite):
        for case_id in keys.keys() & line["case_id"]:
            yield keys[case_id], line.after(earlier[line.key]) if line.key in earlier else line


def _previous_ids(cases: Sequence[CaseSummary]) -> list[int]:
    return [each for case in cases if (each := case.row.previous.previous_id)]


@contextmanager
def _past(database: Database, run: RunRow) -> Iterator[Database]:
    """The store that the run was compared with: that of `--against`, if it still exists."""
    try:
        other = Store.open(Path(run.against), read_only=True) if run.against else None
    except UserError:
        other = None
    if other is None or other.path == database.store.path:
        yield database
    else:
        with closing(Database(other)) as opened:
            yield opened


@dataclass(frozen=True)
class StoredCase:
    case: Case
    summary: CaseSummary
    artifacts: Mapping[str, Path]  # by the names in `CaseResult.artifacts`; pruned ones are absent


def find_case(
    store: Store,
    model: str,
    target: str,
    suite: str | None = None,
    toolchain: str | None = None,
    run: str | None = None,
) -> StoredCase:
    """The case as the latest run that has it recorded it, unless a run is named."""
    with reading(store) as database:
        run_id = run and find_run(database, run, suite).run_id
        case_id = latest_case_id(database, model, target, suite, toolchain, run_id)
        (summary,) = summarize_cases(database, [case_id])
    row = summary.row
    folder = store.existing(row.artifact_folder)
    paths = {PROGRAM: store.existing(row.pte_file), PROGRAM_DATA: store.existing(row.ptd_file)}
    paths |= {path.name: path for path in (folder.iterdir() if folder else ())}
    artifacts = {name: path for name, path in paths.items() if path}
    return StoredCase(from_json(Case, row.definition or "{}"), summary, artifacts)


def changes_between(store: Store, before: CaseSummary, after: CaseSummary) -> Changes:
    with reading(store) as database:
        records = read_records(database, [before.owner.case_id, after.owner.case_id])
    return what_changed(records[before.owner.case_id], records[after.owner.case_id])


def latest_case_id(
    database: Database,
    model: str,
    target: str,
    suite: str | None,
    toolchain: str | None,
    run_id: str | None = None,
) -> int:
    wanted = {"model": model, "target": target, "suite": suite, "toolchain": toolchain}
    case_id: int | None = database.rows("find_case", run_id=run_id or None, **wanted)[0]["case_id"]
    if case_id is not None:
        return case_id
    cases, where = database.rows("case_names"), "history"
    for column, name in wanted.items():
        if name is not None:
            if name not in (names := {case[column] for case in cases}):
                raise UserError(f"{where} has no {column} {name}; {suggestion(name, sorted(names))}")
            cases = [case for case in cases if case[column] == name]
            where = f"the history of {model}" if column == "model" else f"the history of {model} / {target}"
    raise UserError(f"run {run_id} has no case {model} / {target}; `etdrift trend` lists the runs that have")
