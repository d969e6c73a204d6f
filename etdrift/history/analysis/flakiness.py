"""The rules for failures that come and go."""

from etdrift.case import Case
from etdrift.findings import Kind
from etdrift.history.analysis.baselines import Baselines
from etdrift.history.analysis.changes import Changes
from etdrift.history.storage.rows import FindingRow, TrackedRow
from etdrift.vocabulary import Triage

# A failure that shows by chance counts as fixed once its run of passes is less likely than this.
_CHANCE_OF_SILENCE = 0.05
# A failure that showed in each of this many runs is taken not to show by chance.
_STEADY_RUNS = 3
# If a failure that shows by chance returns within this many runs, it is flaky and not new.
_REMEMBERED_RUNS = 30
# Memory, load and the heap's layout have a say in these.
_DEPEND_ON_THE_MACHINE = frozenset({Kind.CRASH, Kind.TIMEOUT, Kind.UNINITIALIZED_READ})


def has_come_and_gone(entry: TrackedRow) -> bool:
    missed = entry.finding.kind.traits.unsteady and entry.seen_runs < entry.checked_runs
    return bool(entry.fixed_run_id) or missed or _did_not_repeat(entry.finding)


def is_gone(entry: TrackedRow, changes: Changes) -> bool:
    """Whether this run's pass, which `entry` has counted, shows that the failure is fixed."""
    if not entry.finding.kind.traits.unsteady:
        return True
    never_missed = entry.seen_runs == entry.checked_runs - 1
    if never_missed and (changes.by_the_user or (changes.causes and entry.seen_runs >= _STEADY_RUNS)):
        return True
    frequency = entry.seen_runs / (entry.checked_runs - entry.quiet_runs + 1)
    return (1 - frequency) ** entry.quiet_runs < _CHANCE_OF_SILENCE


def may_return(fixed: TrackedRow) -> bool:
    return fixed.finding.kind.traits.unsteady and fixed.quiet_runs < _REMEMBERED_RUNS


def standing_fingerprint(case: Case, baselines: Baselines) -> str | None:
    """The last result's fingerprint, or None if another run could end otherwise though nothing changed."""
    last = baselines.last
    if last is None or baselines.accepted or case.drift.latency_percent is not None:
        return None
    by_chance = any(map(_shows_by_chance, (*last.findings, *(each.finding for each in last.still_open))))
    unconfirmed = any(each.seen_run_id != last.owner.run_id for each in last.still_open)
    # A check that broke off may have met a full disk or a busy machine.
    broke_off = any(each.kind is Kind.UNCHECKED and each.code == each.data.check for each in last.findings)
    unreported = last.owner.run_id in baselines.unfinished_runs
    return None if by_chance or unconfirmed or broke_off or unreported else last.row.fingerprint


def _shows_by_chance(finding: FindingRow) -> bool:
    by_kind = finding.kind.traits.unsteady or finding.kind in _DEPEND_ON_THE_MACHINE
    return finding.machine_fault or by_kind or _did_not_repeat(finding)


def _did_not_repeat(finding: FindingRow) -> bool:
    return finding.triage is Triage.FLAKY or finding.data.repeated is False
