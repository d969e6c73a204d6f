"""What a run looked at: each check's outcome, and whether the run could have had an earlier failure."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass

from etdrift.case import Case
from etdrift.findings import FINER_CHECKS, LOST, Details, Finding, FindingKey, Kind
from etdrift.history.storage import upgrades
from etdrift.history.storage.records import CaseRecord
from etdrift.history.storage.rows import SKIPPED, FindingRow
from etdrift.registry.checks import CHECKS
from etdrift.results import CaseResult, CheckRow
from etdrift.vocabulary import CheckName, LayerStatus, Outcome, Severity, Stage, Status

SWITCHED_OFF = "switched off in the suite"


@dataclass(frozen=True)
class Observation:
    case: Case
    result: CaseResult
    checks: Sequence[CheckRow]
    measured: Collection[str]  # the figures that were held to a drift limit

    def ran(self, check: str | None) -> bool:
        return check in self.result.checks_done and any(row.name == check and row.ran for row in self.checks)

    def would_show(self, key: FindingKey, details: Details) -> bool:
        """Whether this run looked where the failure is."""
        result, check = self.result, details.check or key.check
        if key.kind.traits.from_history:
            return key.code in self.measured if key.code else bool(self.measured)
        if key.kind is Kind.UNCHECKED:
            return self.ran(check) if check and key.code != SKIPPED else self._finished
        if check and CHECKS[check].any_stage:
            return self.ran(check)
        if key.kind is Kind.MISMATCH and details.fault_of and not self._assigned_faults:
            return False  # only the check that named the tool at fault can clear that tool
        if not (key.stage in result.stages_done if key.stage else self._finished):
            return False
        if key.kind.traits.unfinished:
            # A stage that ended in the first build can still fail in the second.
            again = any(each.kind.traits.unfinished and each.stage == key.stage for each in result.failures)
            return not again and (check is None or self._covers(check, key, details))
        return check is not None and self._covers(check, key, details)

    @property
    def _finished(self) -> bool:
        return self.result.status in (Status.PASS, Status.FAIL)

    @property
    def _assigned_faults(self) -> bool:
        return any(self.ran(each.name) for each in CHECKS if each.assigns_fault)

    def _covers(self, check: str, key: FindingKey, details: Details) -> bool:
        ran = self.ran(check)
        if looked_for := CHECKS[check].looked_for:
            return looked_for(self.case, self.result, key, details, ran)
        if ran and key.kind is Kind.MISMATCH and key.layer is not None:
            layers = [each for each in self.result.layers if each.layer == key.layer]
            return all(each.status is not LayerStatus.UNCOMPARED for each in layers)
        return ran


def lost_checks(earlier: CaseRecord, now: CaseRecord) -> Iterator[Finding]:
    """The checks that `earlier` ran, and `now` cannot. A case that ended in an error has lost none."""
    run = f"run {earlier.owner.run_id}"
    if now.row.status is Status.SKIPPED:
        message = f"the case ran in {run}, and is now skipped: {now.row.skip_reason}"
        yield Finding(Kind.UNCHECKED, Stage.RUN, message, code=SKIPPED, details=Details(new_in=FINER_CHECKS))
    elif now.row.figures.runner and now.row.status is not Status.ERROR:
        failing = {each.data.check for each in now.findings if each.kind is Kind.UNCHECKED and each.fails}
        ran = upgrades.checks_that_ran(earlier, now) - failing
        for check in now.checks:
            if check.requested and not check.ran and check.name in ran:
                message = f"the `{check.name}` check ran in {run}, and now cannot: {check.reason}"
                details = Details(check.name)
                yield Finding(Kind.UNCHECKED, Stage.RUN, message, code=LOST + check.name, details=details)


def is_lost(kind: Kind, code: str | None) -> bool:
    return kind is Kind.UNCHECKED and (code == SKIPPED or (code or "").startswith(LOST))


def is_acceptable(kind: Kind, code: str | None) -> bool:
    """Whether accepting its run settles a failure. It settles drift, cost and a lost check."""
    return kind.traits.from_history or (is_lost(kind, code) and code != SKIPPED)


def got_as_far_as(record: CaseRecord, finding: FindingRow) -> bool:
    """Whether a record that did not execute could have had the finding. Only the export needs no run."""
    stages = list(Stage)
    stop = next((each.stage for each in record.findings if each.kind.traits.unfinished), None)
    if stop is None or finding.stage is None:
        return False
    if finding.kind.traits.unfinished:
        return stages.index(stop) >= stages.index(finding.stage)
    return finding.stage is Stage.EXPORT and stages.index(stop) > stages.index(Stage.EXPORT)


def check_rows(case: Case, result: CaseResult) -> Iterator[CheckRow]:
    """The built-in checks first. One that cannot be foreseen from the suite has a row once it is tried."""
    names = {*case.checks, *result.checks_done, *filter(None, (each.check for each in result.findings))}
    names |= {each.name for each in CHECKS if each.default or each.applies(case, result)}
    for name in (*filter(names.__contains__, CheckName), *sorted(names.difference(CheckName))):
        check = CHECKS[name]
        if check.default and name not in case.checks:
            yield CheckRow(name, Outcome.NOT_RUN, SWITCHED_OFF, requested=False)
        else:
            own = [each for each in result.findings if each.check == name or check.shares_finding(each)]
            yield _row(name, own, result)


def is_incomplete(checks: Iterable[CheckRow]) -> bool:
    """A check that was asked for did not run, or left something out. Either has a reason."""
    return any(each.requested and (not each.ran or each.reason) for each in checks)


def _row(name: str, findings: Sequence[Finding], result: CaseResult) -> CheckRow:
    gaps = [each for each in findings if each.kind is Kind.UNCHECKED or each.machine_fault]
    if any(each.severity is Severity.FAILURE and each not in gaps for each in findings):
        return CheckRow(name, Outcome.FAILED)
    if whole := [each for each in gaps if not each.details.partial]:
        return CheckRow(name, Outcome.NOT_RUN, whole[0].message)
    if name not in result.checks_done:
        return CheckRow(name, Outcome.NOT_RUN, CHECKS[name].why_not_run(result, _why_stopped(result)))
    left_out = filter(None, (result.checks_done[name], *(each.message for each in gaps)))
    return CheckRow(name, Outcome.PASSED, "; ".join(left_out) or None)


def _why_stopped(result: CaseResult) -> str:
    if result.skip_reason:
        return f"the case was skipped: {result.skip_reason}"
    stages = (each.stage for each in result.failures if each.kind.traits.unfinished and each.stage)
    return f"the case stopped at {stage}" if (stage := next(stages, None)) else "the case ended before it"
