"""Labels each finding as new, known, flaky or expected, and says which earlier failures are fixed.

`transitions` has the rules. This module matches each failure with its past, works out what the run observed
of it, and writes the rows that the transition calls for.
"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from etdrift.findings import LOST, SAFE_DEFAULTS, Details, FindingKey, Kind
from etdrift.history.analysis import flakiness
from etdrift.history.analysis.baselines import Baselines
from etdrift.history.analysis.changes import (
    ETDRIFT,
    NOTHING,
    differ,
    new_check_cause,
    other_bits,
    what_changed,
)
from etdrift.history.analysis.drift import bound_for
from etdrift.history.analysis.expectations import Excuse, Occurrence, find_excuses, is_about
from etdrift.history.analysis.observation import Observation, got_as_far_as
from etdrift.history.analysis.regressions import Regressions
from etdrift.history.analysis.transitions import Observed, Report, State, transition
from etdrift.history.storage import upgrades
from etdrift.history.storage.records import CaseRecord
from etdrift.history.storage.redaction import redact
from etdrift.history.storage.rows import FindingRow, TrackedRow
from etdrift.vocabulary import Stage, Triage


@dataclass(frozen=True)
class Triager:
    observation: Observation
    record: CaseRecord
    baselines: Baselines
    regressions: Regressions

    def triaged(self) -> CaseRecord:
        """The record with its findings labelled, and with the failures that the next run must know."""
        findings = [self._labelled(each) for each in self.record.findings]
        excuses = find_excuses(
            self.observation.case,
            self.record.row.figures,
            [self._occurrence(each) for each in findings if each.fails and each.triage],
            [each.finding for each in self._earlier.values()],
        )
        findings = [self._after_excuse(each, excuses.get(each.key)) for each in findings]
        failures = {each.key.identity: each for each in findings if each.fails and each.triage}
        tracked = [self._tracked(each) for each in failures.values() if not self._stands_for_layers(each)]
        absent = (
            self._absent(entry, failures) for key, entry in self._earlier.items() if key not in failures
        )
        row = replace(self.record.row, expected_passing=tuple(self._unused(excuses.values(), failures)))
        return replace(self.record, row=row, findings=findings, tracked=[*tracked, *filter(None, absent)])

    def _labelled(self, finding: FindingRow) -> FindingRow:
        if finding.machine_fault:
            return finding
        if not finding.fails:
            last = None if finding.kind.traits.from_history else self.baselines.last
            notice = _same_finding(last, finding)
            return _continued(finding, notice, Triage.KNOWN) if notice else self._as_new(finding)
        past = self._past_of(finding) or self._former_notice(finding)
        finding = self._step(finding, self._state(past), self._compared(finding, past), past)
        if finding.key.identity in self.observation.result.flaky:
            return finding.with_details(repeated=False).with_note("A second try did not repeat it")
        return finding

    def _after_excuse(self, finding: FindingRow, excuse: Excuse | None) -> FindingRow:
        if excuse is None or not (finding.fails and finding.triage):
            return finding
        state, finding = State[finding.triage.name], finding.with_details(**excuse.details)
        if excuse.refusal is None:
            finding = replace(finding, expected_reason=redact(excuse.entry.reason))
            return self._step(finding, state, Observed.EXCUSED)
        finding, past = finding.with_note(excuse.refusal), self._past_of(finding)
        if past and past.finding.triage is Triage.EXPECTED:
            finding = finding.with_details(reported=None, new_in=SAFE_DEFAULTS)
            return self._step(finding, state, Observed.EXCUSE_LOST)
        return finding

    def _step(
        self, finding: FindingRow, before: State, observed: Observed, past: TrackedRow | None = None
    ) -> FindingRow:
        """Applies a transition to a failure that this run has."""
        after, report = transition(before, observed)
        if report is Report.NEW:
            finding = self._as_new(finding)
        elif past and report is Report.WORSE:
            value, unit = _reported_value(past), " dB" if past.finding.data.unit == "dB" else ""
            was = "" if value is None else f", when it was {value:,.6g}{unit}"
            finding = finding.with_note(f"It has got worse since it was reported{was}")
            finding = self._as_new(finding, self._last_look(finding))
        elif past:
            finding = _continued(finding, past.finding, after.triage)
            if report is Report.FLAKY:
                finding = _as_flaky(finding, past.seen_runs + 1, past.checked_runs + 1)
            elif report is Report.KNOWN:
                finding = finding.with_details(reported=_reported_value(past))
        return replace(finding, triage=after.triage)

    def _absent(self, entry: TrackedRow, failures: Collection[FindingKey]) -> TrackedRow | None:
        """Applies a transition to an earlier failure that this run does not have."""
        finding = entry.finding
        if looked := self.observation.would_show(finding.key, finding.data):
            entry = replace(entry, checked_runs=entry.checked_runs + 1, quiet_runs=entry.quiet_runs + 1)
        after, report = transition(self._state(entry), self._why_absent(entry, failures, looked))
        if report is Report.FIXED:
            cause = what_changed(self.baselines.last_with(entry), self.record).cause
            return replace(
                entry, fixed_run_id=self.record.owner.run_id, fixed_by=None if finding.is_skip else cause
            )
        if report is Report.NOTHING:
            return None if after is State.NONE else entry
        if report is Report.FLAKY:
            finding = _as_flaky(finding, entry.seen_runs, entry.checked_runs)
        return replace(entry, finding=replace(finding, triage=after.triage))

    def _state(self, entry: TrackedRow | None) -> State:
        if entry is None or entry.finding.triage is None:
            return State.NONE
        if entry.fixed_run_id:
            return State.FIXED
        if not entry.finding.fails:
            return State.NOTICE
        if entry.finding.triage is Triage.NEW and entry.seen_run_id in self.baselines.unfinished_runs:
            return State.UNREPORTED
        return State[entry.finding.triage.name]

    def _compared(self, finding: FindingRow, past: TrackedRow | None) -> Observed:
        if past is None:
            return Observed.FAILS
        by_chance = finding.kind.traits.unsteady
        if flakiness.has_come_and_gone(past) and (by_chance or self._nothing_changed(finding)):
            return Observed.INTERMITTENT
        if not self._is_comparable(finding, past):
            return Observed.REMEASURED
        return Observed.WORSE if self._is_worse(finding, past) else Observed.FAILS

    def _why_absent(self, entry: TrackedRow, failures: Collection[FindingKey], looked: bool) -> Observed:
        finding, key = entry.finding, entry.finding.key.identity
        if key in self._allowed_gaps or (_is_wrong_output(key) and any(map(_is_wrong_layer, failures))):
            return Observed.WAIVED
        if entry.fixed_run_id:
            # An entry of `expected` that is about this failure must not pass on to another one.
            expected = any(is_about(each, finding) for each in self.observation.case.expected)
            if not (expected or flakiness.may_return(entry) or self._nothing_changed(finding)):
                return Observed.EXPIRED
        if not (looked and self.baselines.last):
            return Observed.NOT_CHECKED
        gone = flakiness.is_gone(entry, what_changed(self.baselines.last, self.record))
        return Observed.PASSES if gone else Observed.QUIET

    def _is_comparable(self, finding: FindingRow, past: TrackedRow) -> bool:
        """False if the failure has another name now, or a newer etdrift measured the same outputs."""
        seen, now = self.baselines.last_with(past), self.record
        upgraded = differ(seen.causes.get(ETDRIFT), now.causes.get(ETDRIFT))
        remeasured = upgraded and seen.row.series == now.row.series and not other_bits(seen, now)
        return past.finding.key.identity == finding.key.identity and not remeasured

    def _is_worse(self, finding: FindingRow, past: TrackedRow) -> bool:
        """Compares with the figure that was reported, and not with the last, so that small steps add up."""
        reported, now, limits = _reported_value(past), finding.data, self.observation.case.drift
        if reported is None:
            return finding.kind.traits.from_history and finding.code in self.regressions.fallen_again
        bound = bound_for(reported, past.finding.data.unit, limits, self.record.row.figures)
        return bound is not None and now.value is not None and not bound.holds(now.value, now.unit)

    def _nothing_changed(self, finding: FindingRow) -> bool:
        before = self._last_look(finding)
        if before is None or before.row.series != self.record.row.series:
            return False
        changes = what_changed(before, self.record)
        # A build that repeats within a night and differs between two has an input that is not on record.
        unsteady = any(each.kind.traits.unsteady for each in (*before.findings, *self.record.findings))
        return not changes.causes and (changes.first_stage is None or unsteady)

    @cached_property
    def _allowed_gaps(self) -> set[FindingKey]:
        """The `unchecked` failures that the suite now allows, or whose check it has switched off."""
        off = (each.name for each in self.record.checks if not each.requested)
        notices = (each for each in self.record.findings if each.kind is Kind.UNCHECKED and not each.fails)
        lost = {FindingKey(Kind.UNCHECKED, Stage.RUN, None, LOST + name) for name in off}
        return lost | {each.key.identity for each in notices}

    @cached_property
    def _earlier(self) -> dict[FindingKey, TrackedRow]:
        """Drift and cost belong to a series, and end when a run is accepted. The rest belongs to the case."""
        last = self.baselines.last
        anchor = None if self.baselines.accepted else self.baselines.anchor or last
        entries = [each for each in (last.tracked if last else ()) if each.reference_id is None]
        entries += [each for each in (anchor.tracked if anchor else ()) if each.reference_id is not None]
        return {entry.finding.key.identity: entry for entry in entries}

    def _past_of(self, finding: FindingRow) -> TrackedRow | None:
        return self._earlier.get(finding.key.identity) or self._under_another_name(finding)

    def _under_another_name(self, finding: FindingRow) -> TrackedRow | None:
        """One fault shows as a wrong layer while layers are matched, and as wrong outputs otherwise."""
        key, last = finding.key.identity, self.baselines.last
        still_open = {each: entry for each, entry in self._earlier.items() if not entry.fixed_run_id}
        layers = [entry for each, entry in still_open.items() if _is_wrong_layer(each)]
        if _is_wrong_output(key):
            unmatched = [each for each in layers if not self.observation.ran(each.finding.key.identity.check)]
            return min(unmatched, key=lambda entry: entry.finding.triage is Triage.EXPECTED, default=None)
        if not _is_wrong_layer(key):
            return None
        found = [each for each in layers if upgrades.also_stands_for(each.finding, key.layer)]
        if last and last.row.figures.layers_matched <= 1:
            found += [entry for each, entry in still_open.items() if _is_wrong_output(each)]
        return next(iter(found), None)

    def _stands_for_layers(self, finding: FindingRow) -> bool:
        key = finding.key.identity
        return _is_wrong_output(key) and key not in self._earlier and bool(self._under_another_name(finding))

    def _former_notice(self, finding: FindingRow) -> TrackedRow | None:
        last = self._last_look(finding) if finding.kind is Kind.UNCHECKED else None
        notice = _same_finding(last, finding)
        if not (last and notice and (cause := new_check_cause(finding, last, self.record))):
            return None
        return TrackedRow(replace(notice, cause=cause.partition(";")[0], first_stage=None), last.owner.run_id)

    def _last_look(self, finding: FindingRow) -> CaseRecord | None:
        """The latest record that could have had the finding. A skip or an early error says nothing of it."""
        last = self.baselines.last
        if last is None or last.row.figures.runner or got_as_far_as(last, finding):
            return last
        return self.baselines.previous or self.baselines.border

    def _as_new(self, finding: FindingRow, reference: CaseRecord | None = None) -> FindingRow:
        record = self.record
        finding = replace(
            finding, triage=Triage.NEW, since=record.row.started_at, since_run_id=record.owner.run_id
        )
        looked = self._last_look(finding)
        reference = reference or self.regressions.references.get(finding.key, looked)
        if reference is None:
            return finding
        changes = what_changed(reference, record)
        cause = new_check_cause(finding, looked or reference, record) or changes.cause
        if cause == NOTHING and self.observation.result.identity is None:
            cause = "something that the model needs in order to load"
        return replace(finding, cause=cause, first_stage=changes.first_stage)

    def _tracked(self, finding: FindingRow) -> TrackedRow:
        reference = self.regressions.references.get(finding.key)
        entry = TrackedRow(finding, self.record.owner.run_id, reference.owner.case_id if reference else None)
        earlier = self._earlier.get(finding.key.identity)
        if earlier is None or finding.since_run_id != earlier.finding.since_run_id:
            return entry
        return replace(entry, seen_runs=earlier.seen_runs + 1, checked_runs=earlier.checked_runs + 1)

    def _occurrence(self, finding: FindingRow) -> Occurrence:
        if (past := self._past_of(finding)) is None:
            return Occurrence(finding)
        comparable = self._is_comparable(finding, past)
        return Occurrence(finding, past.finding, self._stands_for_layers(finding), comparable)

    def _unused(self, excuses: Collection[Excuse], failures: Collection[FindingKey]) -> Iterator[str]:
        """The entries of `expected` whose failure this run looked for, and did not have."""
        hidden = {key.kind for key in failures if _is_wrong_output(key)}  # it may be in the entry's layer
        used = {each.entry for each in excuses if not each.other}
        for entry in self.observation.case.expected:
            key = FindingKey(entry.kind, entry.stage, entry.layer, entry.code)
            if entry not in used and entry.kind not in hidden and self.observation.would_show(key, Details()):
                yield f"{entry.kind}: {redact(entry.reason)}"


def _is_wrong_layer(identity: FindingKey) -> bool:
    return identity.kind is Kind.MISMATCH and identity.layer is not None


def _is_wrong_output(identity: FindingKey) -> bool:
    plain = (identity.kind, identity.layer, identity.code) == (Kind.MISMATCH, None, None)
    return plain and identity.stage in (Stage.LOWER, Stage.RUN)


def _same_finding(record: CaseRecord | None, finding: FindingRow) -> FindingRow | None:
    findings = record.findings if record else ()
    return next((each for each in findings if each.key == finding.key and each.triage), None)


def _reported_value(entry: TrackedRow) -> float | None:
    details = entry.finding.data
    return details.value if details.reported is None else details.reported


def _as_flaky(finding: FindingRow, seen: int, looked: int) -> FindingRow:
    """It has no cause: whatever changed on the night that it first happened to show is not to blame."""
    return replace(finding.with_details(seen=seen, looked=looked), cause=None, first_stage=None)


def _continued(finding: FindingRow, first: FindingRow, triage: Triage) -> FindingRow:
    kept = {name: getattr(first, name) for name in ("since", "since_run_id", "cause", "first_stage")}
    return replace(finding, triage=triage, **kept)
