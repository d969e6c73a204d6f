"""Finds the earlier records that a run's cases are judged against."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from etdrift.case import CaseKey
from etdrift.history.storage.database import Database
from etdrift.history.storage.records import CaseRecord, case_ids, read_records
from etdrift.history.storage.rows import RunStatus, TrackedRow
from etdrift.history.storage.schema import case_key
from etdrift.results import LayerRow

# Nearly every case ran within this time, so older files are searched only for those that did not.
_RECENT_NANOSECONDS = 8 * 24 * 3600 * 10**9

LayerIdentity = tuple[str, str, str, int]


@dataclass(frozen=True)
class Predecessor:
    """In a backfill or a bisection, the earlier run and toolchain that a toolchain is compared with."""

    run_id: str
    toolchain: str


@dataclass(frozen=True)
class Baselines:
    """One case's earlier records. One that was skipped, or whose machine failed, is not conclusive."""

    last: CaseRecord | None = None  # the latest conclusive one, of any series
    anchor: CaseRecord | None = None  # the latest conclusive one of this series; None when the series is new
    previous: CaseRecord | None = None  # the latest of this series that executed
    baseline: CaseRecord | None = None
    accepted: bool = False  # `etdrift accept` has moved the baseline since `anchor`
    fallen_behind: Sequence[CaseRecord] = ()  # what the failures that are still open were measured against
    border: CaseRecord | None = None  # when the series is new: the latest that executed in the one before
    unfinished_runs: Collection[str] = ()  # they notified nobody of their failures
    in_run: Callable[[str], CaseRecord | None] = lambda _: None  # the case's record in an earlier run

    def last_with(self, entry: TrackedRow) -> CaseRecord:
        """The record that last had a tracked failure, which need not be the case's last."""
        assert self.last is not None
        seen = None if entry.seen_run_id == self.last.owner.run_id else self.in_run(entry.seen_run_id)
        return seen or self.last


class BaselineFinder:
    """Reads what all the cases need at the start, a query per table."""

    def __init__(
        self,
        database: Database,
        suite: str,
        keys: Collection[CaseKey],
        predecessors: Mapping[str, Predecessor],
        now_id: int,
        *,
        gate: bool,
    ) -> None:
        self._database = database
        self._gate = gate
        self._predecessors = predecessors
        self._records: dict[int, CaseRecord | None] = {}
        self._accepted = {
            (row["series"], row["toolchain"]): row["case_id"] for row in database.rows("accepted")
        }
        # A failure that the other store never reported is not caused by the change that a gate tests.
        runs = [] if gate else database.rows("runs", run_id=None, suite=suite)
        self._unfinished_runs = {row["run_id"] for row in runs if row["status"] != RunStatus.FINISHED}
        own = self._latest(suite, keys, now_id)
        # These cases have a past of their own, so their results in a backfill must not become baselines.
        self.displaced = {key for key in own if key.toolchain in predecessors}
        self._last = {key: own[key] for key in own.keys() - self.displaced} | self._named(keys)
        self._load(self._last.values())
        lasts = [record for record in self._records.values() if record]
        self._load(case_id for record in lasts for case_id in self._references(record))
        self.first_changed_layer = partial(first_changed_layer, database)

    def last(self, key: CaseKey) -> CaseRecord | None:
        return self._record(self._last.get(key))

    def of(self, key: CaseKey, series: str | None) -> Baselines:
        last = anchor = self.last(key)
        if last and series != last.row.series and not self._gate:
            anchor = self._earlier_series(key, series)
        if (source := anchor or last) is None:
            return Baselines()
        self._load(self._references(source))
        previous, baseline, *fallen_behind = map(self._record, self._references(source))
        shared = Baselines(
            last,
            accepted=baseline is not None and baseline.owner.case_id != source.row.lineage.baseline_id,
            fallen_behind=[each for each in fallen_behind if each],
            unfinished_runs=self._unfinished_runs,
            in_run=lambda run_id: self._record(case_ids(self._database, run_id).get(source.owner.key)),
        )
        if anchor is None:
            return replace(shared, border=previous)
        return replace(shared, anchor=anchor, previous=previous, baseline=baseline)

    def _references(self, anchor: CaseRecord) -> list[int | None]:
        lineage = anchor.row.lineage
        baseline = self._accepted.get((anchor.row.series, anchor.owner.toolchain), lineage.baseline_id)
        still_open = [each.reference_id for each in anchor.still_open]
        return [lineage.measured_id, baseline, *(still_open if baseline == lineage.baseline_id else [])]

    def _latest(self, suite: str, keys: Collection[CaseKey], now_id: int) -> dict[CaseKey, int]:
        found: dict[CaseKey, int] = {}
        # A gate's suite need not have the name of the nightly one.
        searches = [(now_id - _RECENT_NANOSECONDS, False), (0, self._gate)]
        for from_id, any_suite in searches:
            if missing := set(keys) - found.keys():
                models = {key.model for key in missing}
                rows = self._database.rows(
                    "latest_conclusive", suite=suite, any_suite=any_suite, from_id=from_id, models=models
                )
                latest = {case_key(row): row["case_id"] for row in rows}
                found |= {key: latest[key] for key in missing & latest.keys()}
        return found

    def _named(self, keys: Collection[CaseKey]) -> dict[CaseKey, int]:
        found = {}
        for toolchain, predecessor in self._predecessors.items():
            for row in self._database.rows("cases_of_run", run_id=predecessor.run_id):
                if row["toolchain"] == predecessor.toolchain and row["standing_id"] is not None:
                    found[CaseKey(row["model"], row["target"], toolchain)] = row["standing_id"]
        return {key: found[key] for key in keys if key in found}

    def _earlier_series(self, key: CaseKey, series: str | None) -> CaseRecord | None:
        """An edit that is undone goes on with the series from before it."""
        if key.toolchain in self._predecessors:
            return None
        (row,) = self._database.rows(
            "latest_of_series", series=series, model=key.model, toolchain=key.toolchain
        )
        return self._record(row["case_id"])

    def _record(self, case_id: int | None) -> CaseRecord | None:
        self._load([case_id])
        return None if case_id is None else self._records[case_id]

    def _load(self, ids: Iterable[int | None]) -> None:
        if missing := {case_id for case_id in ids if case_id is not None and case_id not in self._records}:
            found = read_records(self._database, missing)
            self._records |= {case_id: found.get(case_id) for case_id in missing}


def layer_identity(layer: LayerRow) -> LayerIdentity:
    """It leaves out the layer's position, since one more tap would move all that follow."""
    return layer.method, layer.layer, layer.op, layer.occurrence


def first_changed_layer(database: Database, before: CaseRecord, after: Sequence[LayerRow]) -> LayerRow | None:
    """The first layer whose values differ from an earlier record's."""
    rows = database.rows("layer_digests", ids=[before.owner.case_id], models=[before.owner.model])
    digests = {(row["method"], row["layer"], row["op"], row["occurrence"]): row["digest"] for row in rows}
    changed = (
        each
        for each in after
        if each.digest and digests.get(layer_identity(each), each.digest) != each.digest
    )
    return min(changed, key=lambda layer: layer.position, default=None)
