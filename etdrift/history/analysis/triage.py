"""Says of each finding whether it is new, known, flaky or expected, and which failures are fixed."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from etdrift.case import Case
from etdrift.findings import FindingKey, Kind
from etdrift.history.analysis.baselines import Baselines
from etdrift.history.analysis.changes import what_changed
from etdrift.history.analysis.regressions import Regressions
from etdrift.history.storage.records import Record
from etdrift.history.storage.redaction import redact
from etdrift.history.storage.rows import FindingRow, TrackedRow
from etdrift.results import CaseResult
from etdrift.vocabulary import Check, LayerStatus, Severity, Stage, Status, Triage

_CHECKS = {
    Kind.MISMATCH: Check.OUTPUTS,
    Kind.OUTPUT_ORDER: Check.OUTPUTS,
    Kind.NONDETERMINISTIC_BUILD: Check.DETERMINISM,
    Kind.NONDETERMINISTIC_RUN: Check.DETERMINISM,
    Kind.BUFFER_OVERFLOW: Check.BOUNDS,
}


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
        earlier = self._earlier()
        triaged = [self._label(finding, earlier.get(finding.key)) for finding in findings]
        failures = {each.key: each for each in triaged if each.severity is Severity.FAILURE and each.triage}
        references = {key: record.owner.case_id for key, record in self.regressions.references.items()}
        run_id = self.record.owner.run_id
        tracked = [TrackedRow(finding, run_id, references.get(key)) for key, finding in failures.items()]
        absent = (self._follow(entry) for key, entry in earlier.items() if key not in failures)
        passing = (
            f"{each.kind}: {redact(each.reason)}"
            for each in self.case.expected
            if not any(each.covers(key) for key in failures)
            and self._would_show(FindingKey(each.kind, each.stage, each.layer, None))
        )
        return Triaged(triaged, [*tracked, *filter(None, absent)], tuple(passing))

    def _earlier(self) -> dict[FindingKey, TrackedRow]:
        """Drift and cost belong to a series. Other failures belong to the case, and outlast an edit."""
        last, anchor = self.baselines.last, self.baselines.anchor
        entries = [each for each in (last.tracked if last else ()) if each.reference_id is None]
        entries += [each for each in (anchor.tracked if anchor else ()) if each.reference_id is not None]
        return {entry.finding.key: entry for entry in entries}

    @property
    def _nothing_changed(self) -> bool:
        last = self.baselines.last
        return (
            last is not None
            and last.row.series == self.record.row.series
            and not what_changed(last, self.record).causes
        )

    def _label(self, finding: FindingRow, earlier: TrackedRow | None) -> FindingRow:
        if finding.machine_fault:
            return finding
        if finding.severity is Severity.NOTICE:
            last = self.baselines.last
            before = last.findings if last and not finding.kind.traits.from_history else ()
            repeated = next((each for each in before if each.key == finding.key and each.triage), None)
            return _continued(finding, repeated, Triage.KNOWN) if repeated else self._new(finding)
        if (
            earlier
            and self._nothing_changed
            and (earlier.fixed_run_id or earlier.finding.triage is Triage.FLAKY)
        ):
            finding = _continued(finding, earlier.finding, Triage.FLAKY)
        elif earlier and not earlier.fixed_run_id and not self._settled(earlier):
            finding = _continued(finding, earlier.finding, Triage.KNOWN)
        else:
            finding = self._new(finding)
        if expected := next((each for each in self.case.expected if each.covers(finding.key)), None):
            return replace(finding, triage=Triage.EXPECTED, expected_reason=redact(expected.reason))
        return replace(finding, triage=Triage.FLAKY) if finding.key in self.result.flaky else finding

    def _new(self, finding: FindingRow) -> FindingRow:
        record = self.record
        finding = replace(
            finding, triage=Triage.NEW, since=record.row.started_at, since_run_id=record.owner.run_id
        )
        reference = self.regressions.references.get(finding.key, self.baselines.last)
        if reference is None:
            return finding
        changes = what_changed(reference, record)
        return replace(finding, cause=changes.cause, first_stage=changes.first_stage)

    def _settled(self, entry: TrackedRow) -> bool:
        return entry.reference_id is not None and self.baselines.accepted

    def _follow(self, entry: TrackedRow) -> TrackedRow | None:
        """What becomes of an earlier failure that this run does not have."""
        if self._settled(entry):
            return None
        if entry.fixed_run_id:
            # It is remembered for as long as its return would mean that it is flaky.
            return entry if self._nothing_changed else None
        if self.baselines.last and self._would_show(entry.finding.key):
            cause = what_changed(self.baselines.last, self.record).cause
            return replace(entry, fixed_run_id=self.record.owner.run_id, fixed_by=cause)
        if entry.finding.triage is Triage.NEW:
            return replace(entry, finding=replace(entry.finding, triage=Triage.KNOWN))
        return entry

    def _would_show(self, key: FindingKey) -> bool:
        """Whether this run looked where the failure is. What was not looked at is not fixed."""
        result = self.result
        if key.kind.traits.from_history:
            return key.code in self.regressions.measured if key.code else bool(self.regressions.measured)
        finished = result.status in (Status.PASS, Status.FAIL)
        if not (key.stage in result.stages_done if key.stage else finished):
            return False
        if key.kind.traits.unfinished:
            # A stage that ended in the first build can still fail in the second.
            return not any(
                each.kind.traits.unfinished and each.stage == key.stage for each in result.failures
            )
        # A case whose runner is missing is still built, and built again.
        if not (finished or (result.status is Status.SKIPPED and key.kind is Kind.NONDETERMINISTIC_BUILD)):
            return False
        if key.kind is Kind.MISMATCH and key.layer is not None:
            layers = [each for each in result.layers if each.layer == key.layer]
            return result.figures.layers_matched > 0 and all(
                each.status is LayerStatus.PASS for each in layers
            )
        if key.kind is Kind.MISMATCH and any(each.key[:2] == key[:2] for each in result.failures):
            return False  # the outputs are still wrong, and now a layer is named
        if key.kind is Kind.MISMATCH and key.stage is Stage.EXPORT:
            return True
        if key.kind is Kind.NONDETERMINISTIC_BUILD and not any(build.attempt > 1 for build in result.builds):
            return False
        check = _CHECKS.get(key.kind)
        unchecked = {each.code for each in result.findings if each.kind is Kind.UNCHECKED}
        return check is None or (check in self.case.checks and check not in unchecked)


def _continued(finding: FindingRow, first: FindingRow, triage: Triage) -> FindingRow:
    return replace(
        finding,
        triage=triage,
        since=first.since,
        since_run_id=first.since_run_id,
        cause=first.cause,
        first_stage=first.first_stage,
    )
