"""Whether a case's last result can stand for another run of the same case."""

from etdrift.case import Case
from etdrift.compare.outcomes import is_incomplete
from etdrift.findings import Kind
from etdrift.history.analysis.baselines import Baselines
from etdrift.history.storage.records import Record
from etdrift.history.storage.rows import FindingRow, UnchangedRow
from etdrift.vocabulary import Triage

# Memory, load and the heap's layout have a say in these.
_OF_THE_MOMENT = frozenset({Kind.CRASH, Kind.TIMEOUT, Kind.UNINITIALIZED_READ})


def standing_fingerprint(case: Case, baselines: Baselines) -> str | None:
    """None if the case must run even though nothing has changed."""
    last = baselines.last
    if last is None or baselines.accepted or case.drift.latency_percent is not None:
        return None
    still_open = [each for each in last.tracked if not each.fixed_run_id]
    by_chance = any(map(_shows_by_chance, (*last.findings, *(each.finding for each in still_open))))
    unconfirmed = any(each.seen_run_id != last.owner.run_id for each in still_open)
    # A check that broke off may have met a full disk or a busy machine.
    broke_off = any(each.kind is Kind.UNCHECKED and each.code == each.data.check for each in last.findings)
    untold = last.owner.run_id in baselines.unfinished_runs
    return None if by_chance or unconfirmed or broke_off or untold else last.row.fingerprint


def _shows_by_chance(finding: FindingRow) -> bool:
    unrepeated = finding.triage is Triage.FLAKY or finding.data.repeated is False
    return (
        finding.machine_fault or unrepeated or finding.kind.traits.unsteady or finding.kind in _OF_THE_MOMENT
    )


def unchanged_row(run_id: str, last: Record) -> UnchangedRow:
    failures = [
        f"{each.kind}{f' in layer {each.layer}' if each.layer else f' at {each.stage}' if each.stage else ''}"
        for each in last.findings
        if each.fails and each.triage is not Triage.EXPECTED
    ]
    unchecked = any(each.kind is Kind.UNCHECKED for each in last.findings) or is_incomplete(last.checks)
    return UnchangedRow(
        run_id, *last.owner.key, last.owner.run_id, last.row.status, next(iter(failures), None), unchecked
    )
