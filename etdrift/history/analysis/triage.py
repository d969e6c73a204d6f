"""Says of each finding whether it is new, known, flaky or expected, and which failures are fixed."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from etdrift.case import Case
from etdrift.findings import LOST, SAFE_DEFAULTS, Details, FindingKey, Kind
from etdrift.history.analysis.baselines import Baselines
from etdrift.history.analysis.changes import NOTHING, Changes, differ, new_check, other_bits, what_changed
from etdrift.history.analysis.excuses import Excuse, Sighting, find_excuses, is_about
from etdrift.history.analysis.looking import Sight
from etdrift.history.analysis.provenance import ETDRIFT
from etdrift.history.analysis.regressions import Regressions
from etdrift.history.analysis.worsening import has_worsened, told_value
from etdrift.history.storage.records import Record
from etdrift.history.storage.redaction import redact
from etdrift.history.storage.rows import FindingRow, TrackedRow
from etdrift.results import CaseResult
from etdrift.vocabulary import CheckName, Severity, Stage, Triage

# One that shows by chance is fixed once so many quiet runs would be this unlikely.
_CHANCE_OF_SILENCE = 0.05
# Seen in every one of this many runs, it does not show by chance.
_STEADY_RUNS = 3
# And for this many runs after its fix, its return is no news.
_REMEMBERED_RUNS = 30


@dataclass(frozen=True)
class Triaged:
    findings: Sequence[FindingRow]
    tracked: Sequence[TrackedRow]
    expected_passing: tuple[str, ...]


@dataclass(frozen=True)
class Triager:
    case: Case
    result: CaseResult
    record: Record
    baselines: Baselines
    regressions: Regressions

    def triage(self, findings: Sequence[FindingRow]) -> Triaged:
        labelled = [self._label(finding) for finding in findings]
        excuses = self._excuses([each for each in labelled if each.fails and each.triage])
        triaged = [self._excused(each, excuses.get(each.key)) if each.fails else each for each in labelled]
        failures = {each.key.identity: each for each in triaged if each.fails and each.triage}
        tracked = [self._track(each) for each in failures.values() if not self._stands_for_layers(each)]
        # Wrong outputs that now have a layer are the same failure, under its better name.
        named = any(_is_wrong_layer(key) for key in failures)
        # A gap that the suite now allows, or a check that it has switched off, is neither open nor fixed.
        allowed = {each.key.identity for each in triaged if each.kind is Kind.UNCHECKED and not each.fails}
        allowed |= {_lost(each.name) for each in self.record.checks if not each.requested}
        absent = (
            self._follow(entry)
            for key, entry in self._earlier.items()
            if key not in failures and key not in allowed and not (named and _is_wrong_output(key))
        )
        hidden = {each.kind for each in failures.values() if _is_wrong_output(each.key.identity)}
        used = {each.entry for each in excuses.values() if not each.other}
        passing = (
            f"{each.kind}: {redact(each.reason)}"
            for each in self.case.expected
            if each not in used
            and each.kind not in hidden
            and self._sight.would_show(FindingKey(each.kind, each.stage, each.layer, each.code), Details())
        )
        return Triaged(triaged, [*tracked, *filter(None, absent)], tuple(passing))

    @cached_property
    def _earlier(self) -> dict[FindingKey, TrackedRow]:
        """What is measured against a run belongs to a series. Other failures belong to the case."""
        last = self.baselines.last
        anchor = self.baselines.anchor or last
        entries = [each for each in (last.tracked if last else ()) if each.reference_id is None]
        entries += [each for each in (anchor.tracked if anchor else ()) if each.reference_id is not None]
        return {entry.finding.key.identity: entry for entry in entries if not self._settled(entry)}

    @cached_property
    def _sight(self) -> Sight:
        return Sight(self.case, self.result, self.record.checks, self.regressions.measured)

    @cached_property
    def _changes(self) -> Changes | None:
        return what_changed(self.baselines.last, self.record) if self.baselines.last else None

    def _last_look(self, finding: FindingRow) -> Record | None:
        """The latest record that could have had the finding. A skip or an early error says nothing of it."""
        last = self.baselines.last
        if last is None or last.row.figures.runner or _got_as_far_as(last, finding):
            return last
        return self.baselines.previous or self.baselines.border

    def _nothing_changed(self, finding: FindingRow) -> bool:
        before = self._last_look(finding)
        if before is None or before.row.series != self.record.row.series:
            return False
        changes = what_changed(before, self.record)
        # A build that repeats within a night and differs between two has an input that is not on record.
        unsteady = any(each.kind.traits.unsteady for each in (*before.findings, *self.record.findings))
        return not changes.causes and (changes.first_stage is None or unsteady)

    def _label(self, finding: FindingRow) -> FindingRow:
        if finding.machine_fault:
            return finding
        if finding.severity is Severity.NOTICE:
            last = self.baselines.last
            before = last.findings if last and not finding.kind.traits.from_history else ()
            repeated = next((each for each in before if each.key == finding.key and each.triage), None)
            return _continued(finding, repeated, Triage.KNOWN) if repeated else self._new(finding)
        earlier = self._past_of(finding)
        finding = self._again(finding, earlier) if earlier else self._first(finding)
        if finding.key.identity in self.result.flaky:
            finding = _with_details(finding, repeated=False)
            finding = replace(finding, message=f"{finding.message}. A second try did not repeat it")
        return finding

    def _first(self, finding: FindingRow) -> FindingRow:
        """A gap that an earlier etdrift reported as a notice now fails, and is no news."""
        last = self._last_look(finding)
        if last and finding.kind is Kind.UNCHECKED and (cause := new_check(finding, last, self.record)):
            for notice in (each for each in last.findings if each.key == finding.key and each.triage):
                known = _continued(finding, notice, Triage.KNOWN)
                return replace(known, cause=cause.partition(";")[0], first_stage=None)
        return self._new(finding)

    def _past_of(self, finding: FindingRow) -> TrackedRow | None:
        return self._earlier.get(finding.key.identity) or self._under_another_name(finding)

    def _excuses(self, failures: Sequence[FindingRow]) -> dict[FindingKey, Excuse]:
        sightings = list(map(self._sighting, failures))
        past_failures = [each.finding for each in self._earlier.values()]
        return find_excuses(self.case, self.record.row.figures, sightings, past_failures)

    def _sighting(self, finding: FindingRow) -> Sighting:
        if (past := self._past_of(finding)) is None:
            return Sighting(finding)
        comparable = past.finding.key.identity == finding.key.identity and not self._is_remeasured(past)
        return Sighting(finding, past.finding, self._stands_for_layers(finding), comparable)

    def _excused(self, finding: FindingRow, excuse: Excuse | None) -> FindingRow:
        if excuse is None:
            return finding
        finding = _with_details(finding, **excuse.details)
        if excuse.refusal is None:
            return replace(finding, triage=Triage.EXPECTED, expected_reason=redact(excuse.entry.reason))
        finding = replace(finding, message=f"{finding.message}. {excuse.refusal}")
        past = self._past_of(finding)
        if past and past.finding.triage is Triage.EXPECTED:
            return self._new(_with_details(finding, told=None, new_in=SAFE_DEFAULTS))
        return finding

    def _again(self, finding: FindingRow, earlier: TrackedRow) -> FindingRow:
        before, by_chance = earlier.finding, finding.kind.traits.unsteady
        if earlier.fixed_run_id and not (by_chance or self._nothing_changed(finding)):
            return self._new(finding)
        if not earlier.fixed_run_id and self._untold(earlier):
            return _continued(finding, before, Triage.NEW)
        unsteady = before.triage is Triage.FLAKY or before.data.repeated is False
        if (
            earlier.fixed_run_id
            or (by_chance and earlier.seen_runs < earlier.checked_runs)
            or (unsteady and (by_chance or self._nothing_changed(finding)))
        ):
            finding = _with_details(finding, seen=earlier.seen_runs + 1, looked=earlier.checked_runs + 1)
            # What changed on the night that it first happened to show is no cause of it.
            return replace(_continued(finding, before, Triage.FLAKY), cause=None, first_stage=None)
        if before.key.identity != finding.key.identity or self._is_remeasured(earlier):
            return _continued(finding, before, Triage.KNOWN)
        told = told_value(before.data)
        fell_again = finding.kind.traits.from_history and finding.code in self.regressions.fallen_again
        worse = has_worsened(before.data, finding.data, self.case.drift, self.record.row.figures)
        if worse or (told is None and fell_again):
            unit = " dB" if before.data.unit == "dB" else ""
            was = "" if told is None else f", when it was {told:,.6g}{unit}"
            message = f"{finding.message}. It has got worse since it was reported{was}"
            return self._new(replace(finding, message=message), self._last_look(finding))
        return _continued(_with_details(finding, told=told), before, Triage.KNOWN)

    def _is_remeasured(self, earlier: TrackedRow) -> bool:
        """Another etdrift may give the same outputs another figure, which is then the one to go by."""
        seen, now = self._seen_in(earlier), self.record
        upgraded = differ(seen.causes.get(ETDRIFT), now.causes.get(ETDRIFT))
        return upgraded and seen.row.series == now.row.series and not other_bits(seen, now)

    def _under_another_name(self, finding: FindingRow) -> TrackedRow | None:
        """One fault is a wrong layer while layers are matched, and wrong outputs while they are not."""
        key, last = finding.key.identity, self.baselines.last
        still_open = {each: entry for each, entry in self._earlier.items() if not entry.fixed_run_id}
        layers = [entry for each, entry in still_open.items() if _is_wrong_layer(each)]
        if _is_wrong_output(key) and not self._sight.ran(CheckName.LAYERS):
            return min(layers, key=lambda entry: entry.finding.triage is Triage.EXPECTED, default=None)
        if not _is_wrong_layer(key):
            return None
        # 0.1 had one finding for all of a case's wrong layers.
        older = (
            each
            for each in layers
            if not each.finding.details and key.layer in (each.finding.data.other_layers or ())
        )
        unplaced = (entry for each, entry in still_open.items() if _is_wrong_output(each))
        blind = last is not None and last.row.figures.layers_matched <= 1
        return next(older, None) or (next(unplaced, None) if blind else None)

    def _stands_for_layers(self, finding: FindingRow) -> bool:
        key = finding.key.identity
        return _is_wrong_output(key) and key not in self._earlier and bool(self._under_another_name(finding))

    def _new(self, finding: FindingRow, reference: Record | None = None) -> FindingRow:
        record = self.record
        finding = replace(
            finding, triage=Triage.NEW, since=record.row.started_at, since_run_id=record.owner.run_id
        )
        looked = self._last_look(finding)
        reference = reference or self.regressions.references.get(finding.key, looked)
        if reference is None:
            return finding
        changes = what_changed(reference, record)
        cause = new_check(finding, looked or reference, record) or changes.cause
        if cause == NOTHING and self.result.identity is None:
            cause = "something that the model needs in order to load"
        return replace(finding, cause=cause, first_stage=changes.first_stage)

    def _track(self, finding: FindingRow) -> TrackedRow:
        reference = self.regressions.references.get(finding.key)
        entry = TrackedRow(finding, self.record.owner.run_id, reference.owner.case_id if reference else None)
        earlier = self._earlier.get(finding.key.identity)
        if earlier is None or finding.since_run_id != earlier.finding.since_run_id:
            return entry
        return replace(entry, seen_runs=earlier.seen_runs + 1, checked_runs=earlier.checked_runs + 1)

    def _settled(self, entry: TrackedRow) -> bool:
        return entry.reference_id is not None and self.baselines.accepted

    def _untold(self, entry: TrackedRow) -> bool:
        return entry.finding.triage is Triage.NEW and entry.seen_run_id in self.baselines.unfinished_runs

    def _follow(self, entry: TrackedRow) -> TrackedRow | None:
        """What becomes of an earlier failure that this run does not have."""
        finding = entry.finding
        looked = self._sight.would_show(finding.key, finding.data)
        if looked:
            entry = replace(entry, checked_runs=entry.checked_runs + 1, quiet_runs=entry.quiet_runs + 1)
        if entry.fixed_run_id:
            # It is remembered for as long as its return would mean that it is flaky.
            by_chance = finding.kind.traits.unsteady and entry.quiet_runs < _REMEMBERED_RUNS
            # And for as long as its `expected` entry stands, which must not pass on to another failure.
            excused = any(is_about(each, finding) for each in self.case.expected)
            return entry if by_chance or excused or self._nothing_changed(finding) else None
        if looked and self._changes and self._is_gone(entry, self._changes):
            cause = what_changed(self._seen_in(entry), self.record).cause
            return replace(entry, fixed_run_id=self.record.owner.run_id, fixed_by=cause)
        if self._untold(entry):
            return entry
        if looked and finding.triage is not Triage.EXPECTED:
            counted = _with_details(finding, seen=entry.seen_runs, looked=entry.checked_runs)
            return replace(entry, finding=replace(counted, triage=Triage.FLAKY, cause=None, first_stage=None))
        return (
            replace(entry, finding=replace(finding, triage=Triage.KNOWN))
            if finding.triage is Triage.NEW
            else entry
        )

    def _seen_in(self, entry: TrackedRow) -> Record:
        """The record that last had it, which need not be the last one."""
        last = self.baselines.last
        assert last is not None
        seen = None if entry.seen_run_id == last.owner.run_id else self.baselines.in_run(entry.seen_run_id)
        return seen or last

    def _is_gone(self, entry: TrackedRow, changes: Changes) -> bool:
        """One quiet run says little of a failure that shows by chance, unless something explains it."""
        if not entry.finding.kind.traits.unsteady:
            return True
        never_missed = entry.seen_runs == entry.checked_runs - 1
        if never_missed and (changes.by_the_user or (changes.causes and entry.seen_runs >= _STEADY_RUNS)):
            return True
        frequency = entry.seen_runs / (entry.checked_runs - entry.quiet_runs + 1)
        return (1 - frequency) ** entry.quiet_runs < _CHANCE_OF_SILENCE


def _got_as_far_as(record: Record, finding: FindingRow) -> bool:
    """For a record that did not execute. Of all the checks, only the export's needs no execution."""
    stages = list(Stage)
    stop = next((each.stage for each in record.findings if each.kind.traits.unfinished), None)
    if stop is None or finding.stage is None:
        return False
    if finding.kind.traits.unfinished:
        return stages.index(stop) >= stages.index(finding.stage)
    return finding.stage is Stage.EXPORT and stages.index(stop) > stages.index(Stage.EXPORT)


def _lost(check: str) -> FindingKey:
    return FindingKey(Kind.UNCHECKED, Stage.RUN, None, LOST + check)


def _is_wrong_layer(identity: FindingKey) -> bool:
    return identity.kind is Kind.MISMATCH and identity.layer is not None


def _is_wrong_output(identity: FindingKey) -> bool:
    plain = (identity.kind, identity.layer, identity.code) == (Kind.MISMATCH, None, None)
    return plain and identity.stage in (Stage.LOWER, Stage.RUN)


def _with_details(finding: FindingRow, **details: Any) -> FindingRow:
    return replace(finding, details=replace(finding.data, **details).to_json())


def _continued(finding: FindingRow, first: FindingRow, triage: Triage) -> FindingRow:
    return replace(
        finding,
        triage=triage,
        since=first.since,
        since_run_id=first.since_run_id,
        cause=first.cause,
        first_stage=first.first_stage,
    )
