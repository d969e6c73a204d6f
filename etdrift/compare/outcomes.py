"""Says of each of a case's checks whether it passed, failed or did not run."""

from collections.abc import Iterable, Iterator, Sequence

from etdrift.case import Case, Limits
from etdrift.findings import Finding, Kind
from etdrift.registry.backends import Feature, backend_of
from etdrift.registry.runners import Capability, runner_of
from etdrift.results import CaseResult, CheckRow
from etdrift.vocabulary import Check, CheckName, Outcome, Severity

SWITCHED_OFF = "switched off in the suite"
_SWITCHES: frozenset[str] = frozenset(Check)


def applicable_checks(case: Case, delegated: bool = False) -> list[CheckName]:
    """Those that can be told from the suite. Others have a row only once they are known to apply."""
    target = case.target
    applies = {
        CheckName.EXPORT: True,
        CheckName.QUANTIZATION: bool(target.quantization or target.quantize),
        CheckName.DELEGATION: backend_of(target).has(Feature.DELEGATES),
        CheckName.SIMULATION: runner_of(target).has(Capability.SIMULATION) and bool(delegated),
        CheckName.LIMITS: case.limits != Limits(),
    }
    return [name for name in CheckName if applies.get(name, name in _SWITCHES)]


def check_rows(case: Case, result: CaseResult) -> Iterator[CheckRow]:
    names = {
        *applicable_checks(case, bool(result.figures.partitions)),
        *result.checks_done,
        *(each.check for each in result.findings),
    }
    for name in (name for name in CheckName if name in names):
        if name in _SWITCHES.difference(case.checks):
            yield CheckRow(name, Outcome.NOT_RUN, SWITCHED_OFF, requested=False)
        else:
            yield _row(name, [each for each in result.findings if _concerns(each, name)], result)


def is_incomplete(checks: Iterable[CheckRow]) -> bool:
    """A check that was asked for did not run, or left something out. Either has a reason."""
    return any(each.requested and (not each.ran or each.reason) for each in checks)


def _concerns(finding: Finding, name: CheckName) -> bool:
    also = {
        CheckName.OUTPUTS: finding.details.wrong_outputs,
        CheckName.TOSA: finding.kind is Kind.MISMATCH and finding.details.fault_of,
    }
    return finding.check == name or bool(also.get(name))


def _row(name: CheckName, findings: Sequence[Finding], result: CaseResult) -> CheckRow:
    gaps = [each for each in findings if each.kind is Kind.UNCHECKED or each.machine_fault]
    if any(each.severity is Severity.FAILURE and each not in gaps for each in findings):
        return CheckRow(name, Outcome.FAILED)
    if whole := [each for each in gaps if not each.details.partial]:
        return CheckRow(name, Outcome.NOT_RUN, whole[0].message)
    if name not in result.checks_done:
        return CheckRow(name, Outcome.NOT_RUN, _why_stopped(result))
    left_out = filter(None, (result.checks_done[name], *(each.message for each in gaps)))
    return CheckRow(name, Outcome.PASSED, "; ".join(left_out) or None)


def _why_stopped(result: CaseResult) -> str:
    if result.skip_reason:
        return f"the case was skipped: {result.skip_reason}"
    stages = (each.stage for each in result.failures if each.kind.traits.unfinished and each.stage)
    return f"the case stopped at {stage}" if (stage := next(stages, None)) else "the case ended before it"
