"""What a report shows of a case besides its summary: its outputs, builds and layers, and its past year."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from etdrift.case import CaseKey
from etdrift.errors import UserError
from etdrift.history.queries.summary import CaseSummary, RunSummary
from etdrift.history.queries.timelines import Timeline, read_timelines, slices
from etdrift.history.storage.database import Database
from etdrift.history.storage.records import read_cases, read_rows
from etdrift.history.storage.rows import RunRow
from etdrift.history.storage.store import Store
from etdrift.history.storage.upgrades import Columns, upgraded_layers
from etdrift.results import BuildRow, OutputRow

_DAY_NANOSECONDS = 24 * 3600 * 10**9
# So that the layers of a year are never all in memory.
_CASES_AT_ONCE = 1000


@dataclass(frozen=True)
class CaseDetails:
    case: CaseSummary
    outputs: Sequence[OutputRow]
    builds: Sequence[BuildRow]
    previous_builds: Sequence[BuildRow]  # of the case that it was compared with


def read_case_details(database: Database, run: RunRow, cases: Sequence[CaseSummary]) -> list[CaseDetails]:
    """In the order of `cases`. Only a case with a finding or a fix can have builds that differ."""
    eventful = [case for case in cases if case.findings or case.fixes]
    outputs = read_rows(database, "outputs", [case.owner for case in cases])
    builds = read_rows(database, "builds", [case.owner for case in eventful])
    with _past(database, run) as past:
        previous = read_rows(past, "builds", read_cases(past, _previous_ids(eventful)))
    return [
        CaseDetails(
            case,
            outputs[case.owner.case_id],
            builds[case.owner.case_id],
            previous.get(case.row.previous.previous_id or 0, ()),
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
            yield columns["case_id"][0], upgraded_layers(columns)


def timelines_up_to(
    database: Database, summary: RunSummary, days: int = 366
) -> Iterator[tuple[CaseKey, Timeline]]:
    """The timeline of each of the run's cases, over the days that end with the run."""
    if not summary.cases:
        return
    run, keys = summary.run, {case.owner.case_id: case.key for case in summary.cases}
    span = {"from_id": max(keys) - days * _DAY_NANOSECONDS, "to_id": max(keys)}
    earlier: dict[CaseKey, Timeline] = {}
    with _past(database, run) as past:
        if past is not database:
            # A gate's suite need not have the name of the nightly one.
            compared = read_cases(past, _previous_ids(summary.cases)).values()
            suite = next((row.suite for row in compared), run.suite)
            earlier = {line.key: line for line in read_timelines(past, suite, with_run=run.run_id, **span)}
    for line in read_timelines(database, run.suite, with_run=run.run_id, **span):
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
