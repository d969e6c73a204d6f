"""Says of each of a case's checks whether it passed, failed or did not run."""

from collections.abc import Iterable, Iterator, Sequence

from etdrift.case import Case
from etdrift.findings import Finding, Kind
from etdrift.registry.checks import CHECKS
from etdrift.results import CaseResult, CheckRow
from etdrift.vocabulary import CheckName, Outcome, Severity

SWITCHED_OFF = "switched off in the suite"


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
        return CheckRow(name, Outcome.NOT_RUN, _why_stopped(result))
    left_out = filter(None, (result.checks_done[name], *(each.message for each in gaps)))
    return CheckRow(name, Outcome.PASSED, "; ".join(left_out) or None)


def _why_stopped(result: CaseResult) -> str:
    if result.skip_reason:
        return f"the case was skipped: {result.skip_reason}"
    stages = (each.stage for each in result.failures if each.kind.traits.unfinished and each.stage)
    return f"the case stopped at {stage}" if (stage := next(stages, None)) else "the case ended before it"
