"""The phrases and the order that every summary shares."""

import shlex
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from etdrift.history.changes import NOTHING, describe_cause
from etdrift.history.rows import FIRST_RUN, FindingRow, RunStatus
from etdrift.history.summary import CaseSummary, RunSummary
from etdrift.vocabulary import Status, Triage

# What needs attention most comes first. None is a fault of the machine.
_TRIAGE_ORDER = (Triage.NEW, Triage.FLAKY, None, Triage.KNOWN, Triage.EXPECTED)


@dataclass(frozen=True)
class FailureGroup:
    """The cases whose most urgent failure has one triage and one cause."""

    triage: Triage | None
    cause: str | None
    cases: Sequence[CaseSummary]


def failure_groups(summary: RunSummary) -> list[FailureGroup]:
    groups: dict[tuple[Triage | None, str | None], list[CaseSummary]] = {}
    for case in summary.cases:
        if case.failures:
            first = by_urgency(case.failures)[0]
            cause = None if first.triage is Triage.EXPECTED else first.cause
            groups.setdefault((first.triage, cause), []).append(case)
    found = [FailureGroup(triage, cause, cases) for (triage, cause), cases in groups.items()]
    return sorted(found, key=lambda group: (_TRIAGE_ORDER.index(group.triage), -len(group.cases)))


def by_urgency(findings: Sequence[FindingRow]) -> list[FindingRow]:
    return sorted(findings, key=lambda finding: _TRIAGE_ORDER.index(finding.triage))


def outcome(case: CaseSummary) -> str:
    """The status, or `expected` when that is all that failed."""
    return "expected" if case.failed_as_expected else case.status.value


def tally(summary: RunSummary) -> str:
    """Such as "10 passed, 2 failed (1 new), 1 skipped"."""
    counts = Counter(map(outcome, summary.cases))
    words = {
        Status.PASS: "passed",
        Status.FAIL: "failed",
        Status.ERROR: "erred",
        "expected": "failed as expected",
        Status.SKIPPED: "skipped",
    }
    parts = [f"{counts[name]} {word}" for name, word in words.items() if counts[name]]
    if (missing := summary.run.planned_cases - len(summary.cases)) > 0:
        parts.append(f"{missing} {'lost' if summary.run.status is RunStatus.FINISHED else 'not run'}")
    new = sum(each.triage is Triage.NEW for case in summary.cases for each in case.failures)
    fixed = sum(len(case.fixes) for case in summary.cases)
    news = [text for count, text in ((new, counted(new, "new failure")), (fixed, f"{fixed} fixed")) if count]
    return (", ".join(parts) or "no cases") + (f" ({', '.join(news)})" if news else "")


def headline(finding: FindingRow) -> str:
    """Such as "mismatch at run, known since 2026-03-02"."""
    what = f"{finding.kind} at {finding.stage}" if finding.stage else str(finding.kind)
    if finding.triage is None:
        return f"{what}, a fault of the machine"
    if finding.triage in (Triage.NEW, Triage.EXPECTED) or finding.since is None:
        return f"{what}, {finding.triage}"
    return f"{what}, {finding.triage} since {finding.since:%Y-%m-%d}"


def cause_line(finding: FindingRow) -> str | None:
    if finding.cause is None:
        return None
    label = "changed" if finding.triage is Triage.NEW else "changed when it began"
    return f"{label}: {describe_cause(explained(finding.cause), finding.first_stage)}"


def explained(cause: str) -> str:
    return "nothing on record, which points to nondeterminism" if cause == NOTHING else cause


def new_series(summary: RunSummary) -> dict[str, list[CaseSummary]]:
    """By reason. A case's first run is no news."""
    found: dict[str, list[CaseSummary]] = {}
    for case in summary.cases:
        if case.row.new_series not in (None, FIRST_RUN):
            found.setdefault(str(case.row.new_series), []).append(case)
    return found


def repro_command(case: CaseSummary) -> str:
    model, target, toolchain = case.key
    narrowed = [] if toolchain == "current" else ["--toolchain", toolchain]
    return shlex.join(["etdrift", "repro", model, target, *narrowed, "--output", "bug/"])


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def decibels(value: float | None, *, signed: bool = False) -> str:
    return "" if value is None else f"{value:{'+' if signed and value else ''}.1f}"
