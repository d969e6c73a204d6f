"""Two runs side by side."""

from collections.abc import Sequence
from dataclasses import dataclass

from etdrift.case import CaseKey, DriftLimits
from etdrift.history.analysis import drift
from etdrift.history.analysis.baselines import first_changed_layer
from etdrift.history.analysis.changes import Changes, differ, what_changed
from etdrift.history.storage.database import Database
from etdrift.history.storage.records import CaseRecord, case_ids, read_records, read_rows
from etdrift.history.storage.rows import FindingRow, RunRow
from etdrift.history.storage.runs import find_run, reading
from etdrift.history.storage.store import Store

# A diff shows figures, and judges none.
_NO_LIMITS = DriftLimits(None, None, None, None, None, None, None)


@dataclass(frozen=True)
class CaseDifference:
    before: CaseRecord
    after: CaseRecord
    details: Sequence[str]
    changes: Changes


@dataclass(frozen=True)
class RunDifference:
    before: RunRow
    after: RunRow
    differing: Sequence[CaseDifference]
    same: int
    only_before: Sequence[CaseKey]
    only_after: Sequence[CaseKey]


def diff_runs(store: Store, before: str, after: str) -> RunDifference:
    with reading(store) as database:
        runs = find_run(database, before), find_run(database, after)
        old, new = (_records(database, run) for run in runs)
        # Runs of one toolchain each, as in a backfill, are paired whatever the toolchains are called.
        single = all(len({record.owner.toolchain for record in side}) == 1 for side in (old, new))
        earlier, later = (
            {each.owner.key[: 2 if single else 3]: each for each in side} for side in (old, new)
        )
        pairs = [_compare(database, earlier[key], later[key]) for key in later if key in earlier]
    differing = [
        pair for pair in pairs if pair.details or pair.before.row.status is not pair.after.row.status
    ]
    return RunDifference(
        *runs,
        differing,
        len(pairs) - len(differing),
        [record.owner.key for key, record in earlier.items() if key not in later],
        [record.owner.key for key, record in later.items() if key not in earlier],
    )


def _records(database: Database, run: RunRow) -> list[CaseRecord]:
    ids = case_ids(database, run.run_id).values()
    return sorted(read_records(database, ids).values(), key=lambda record: record.row.position)


def _compare(database: Database, before: CaseRecord, after: CaseRecord) -> CaseDifference:
    old, new = before.row.figures, after.row.figures
    details = [f"now has {_name(each)}" for each in _failures(after, but_not=before)]
    details += [f"no longer has {_name(each)}" for each in _failures(before, but_not=after)]
    measures = drift.measure(before, after, _NO_LIMITS)
    if differ(old.output_digest, new.output_digest):
        details += ["the outputs differ", *(each.text for each in measures if each.code == drift.ACCURACY)]
    if differ(before.row.lineage.layers_digest, after.row.lineage.layers_digest):
        rows = read_rows(database, "layers", [after.owner])[after.owner.case_id]
        layer = first_changed_layer(database, before, sorted(rows, key=lambda row: row.method))
        details += [f"the first layer that differs is {layer.layer} ({layer.op})"] if layer else []
    if differ(old.pte_digest, new.pte_digest):
        details.append("the program differs")
    details += [each.text for each in measures if each.changed]
    details += drift.io_changes(before.io, after.io)
    return CaseDifference(before, after, details, what_changed(before, after))


def _failures(record: CaseRecord, but_not: CaseRecord) -> list[FindingRow]:
    others = {finding.key for finding in but_not.findings if finding.fails}
    return [each for each in record.findings if each.fails and each.key not in others]


def _name(finding: FindingRow) -> str:
    if finding.kind.traits.from_history:  # its message is about some other run
        return f"{finding.kind} over its limit"
    return f"{finding.kind}: {finding.first_line}"
