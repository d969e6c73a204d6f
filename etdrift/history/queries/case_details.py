"""All that a report shows of a case: its layers, outputs and builds, and its past year."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

from etdrift.case import CaseKey
from etdrift.errors import UserError
from etdrift.history.analysis.changes import MAIN_PACKAGES
from etdrift.history.queries.summary import CaseSummary
from etdrift.history.queries.trends import describe_change
from etdrift.history.storage.database import Database
from etdrift.history.storage.records import read_cases, read_rows
from etdrift.history.storage.rows import FIRST_RUN, RunRow
from etdrift.history.storage.store import Store
from etdrift.results import BuildRow, LayerRow, OutputRow
from etdrift.vocabulary import Status

_YEAR_NANOSECONDS = 366 * 24 * 3600 * 10**9
# Cases are read this many at a time, so that a large run's layers are never all in memory.
_CASES_AT_ONCE = 100
_MARKS = 7

Row = Mapping[str, Any]


@dataclass(frozen=True)
class Moment:
    """A case in one run. The runs between two moments were like both."""

    nth: int  # among the case's runs, from 0
    run_id: str
    started_at: datetime
    status: Status
    sqnr_db: float | None
    float_sqnr_db: float | None
    change: str | None = None  # what moved since the run before, and why
    upgrades: tuple[str, ...] = ()  # the versions that are new in this run, such as "executorch 1.6.0"
    mark: bool = True  # one of a few that are evenly spaced


@dataclass(frozen=True)
class CaseDetails:
    case: CaseSummary
    layers: Sequence[LayerRow]
    outputs: Sequence[OutputRow]
    builds: Sequence[BuildRow]
    previous_builds: Sequence[BuildRow]  # of the case that it was compared with
    moments: Sequence[Moment]  # oldest first; the last is this run


def read_case_details(database: Database, run: RunRow, cases: Sequence[CaseSummary]) -> Iterator[CaseDetails]:
    """In the order of `cases`. The past of a run with `--against` is in that store, while it is there."""
    if not cases:
        return
    with ExitStack() as stack:
        other = _other_store(run)
        past = _Past(stack.enter_context(closing(Database(other))) if other else database, run, cases)
        for start in range(0, len(cases), _CASES_AT_ONCE):
            some = cases[start : start + _CASES_AT_ONCE]
            owners = [case.owner for case in some]
            layers, outputs, builds = (
                read_rows(database, table, owners) for table in ("layers", "outputs", "builds")
            )
            previous_builds, rows = past.builds(some), past.rows(some)
            for case in some:
                case_id = case.owner.case_id
                yield CaseDetails(
                    case,
                    sorted(layers[case_id], key=lambda layer: (layer.method, layer.position)),
                    outputs[case_id],
                    builds[case_id],
                    previous_builds.get(case.row.previous.previous_id or 0, ()),
                    past.moments(case, rows[case.key]),
                )


def _other_store(run: RunRow) -> Store | None:
    try:
        return Store.open(Path(run.against), read_only=True) if run.against else None
    except UserError:
        return None


class _Past:
    def __init__(self, database: Database, run: RunRow, cases: Sequence[CaseSummary]) -> None:
        self._database = database
        self._run_id = run.run_id
        latest = max(case.owner.case_id for case in cases)
        self._span = {"from_id": latest - _YEAR_NANOSECONDS, "to_id": latest}
        self._previous = read_cases(
            database, [each for case in cases if (each := case.row.previous.previous_id)]
        )
        # A gate's suite need not have the name of the nightly one.
        self._suite = next((row.suite for row in self._previous.values()), run.suite)
        self._backfills = [row["run_id"] for row in database.rows("backfill_runs", suite=self._suite)]
        # The releases of a backfill lead up to one toolchain, as in `etdrift trend`.
        toolchains = {case.key.toolchain for case in cases}
        self._heir = toolchains.pop() if len(toolchains) == 1 else "current"
        self._versions: defaultdict[str, dict[str, str]] = defaultdict(dict)
        for row in database.rows("versions", packages=MAIN_PACKAGES, **self._span):
            self._versions[row["environment"]][row["package"]] = row["version"]

    def builds(self, cases: Sequence[CaseSummary]) -> Mapping[int, Sequence[BuildRow]]:
        wanted = {case.row.previous.previous_id for case in cases}
        return read_rows(
            self._database, "builds", [each for each in self._previous if each.case_id in wanted]
        )

    def rows(self, cases: Sequence[CaseSummary]) -> Mapping[CaseKey, list[Row]]:
        found: defaultdict[CaseKey, list[Row]] = defaultdict(list)
        for row in self._database.rows(
            "turning_points",
            suite=self._suite,
            models={case.key.model for case in cases},
            run_id=self._run_id,
            backfills=self._backfills,
            heir=self._heir,
            marks=_MARKS,
            **self._span,
        ):
            found[CaseKey(row["model"], row["target"], row["toolchain"])].append(row)
        return found

    def moments(self, case: CaseSummary, rows: Sequence[Row]) -> list[Moment]:
        moments: list[Moment] = []
        versions: Mapping[str, str] = {}
        for row in rows:
            now = self._versions.get(row["environment"]) or versions
            upgrades = [
                name for name in MAIN_PACKAGES if name in now and versions.get(name, now[name]) != now[name]
            ]
            moments.append(_moment(row, tuple(f"{name} {now[name]}" for name in upgrades)))
            versions = now
            if row["case_id"] == case.owner.case_id:
                return moments
        # This run is in another store than its past.
        own, release = case.row, case.row.executorch_version
        upgraded = release and versions.get("executorch", release) != release
        last = Moment(
            moments[-1].nth + 1 if moments else 0,
            self._run_id,
            own.started_at,
            own.status,
            own.sqnr_db,
            own.float_sqnr_db,
            upgrades=(f"executorch {release}",) if upgraded else (),
            mark=len(moments) < _MARKS,
        )
        return [*moments, last]


def _moment(row: Row, upgrades: tuple[str, ...]) -> Moment:
    restarted = row["new_series"] not in (None, FIRST_RUN)
    change = (
        describe_change(row) if row["cause"] else f"new series: {row['new_series']}" if restarted else None
    )
    figures = (row["sqnr_db"], row["float_sqnr_db"])
    return Moment(
        row["nth"],
        row["run_id"],
        row["started_at"],
        Status(row["status"]),
        *figures,
        change,
        upgrades,
        row["mark"],
    )
