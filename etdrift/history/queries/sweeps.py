"""What a backfill and a bisection give: runs of one suite in several toolchains."""

from dataclasses import dataclass
from enum import StrEnum

from etdrift.history.analysis.changes import Changes
from etdrift.history.queries.summary import CaseSummary, RunSummary
from etdrift.history.storage.rows import FindingRow


@dataclass(frozen=True)
class BackfillStep:
    toolchain: str
    summary: RunSummary | None
    problem: str | None = None  # why there is no summary


@dataclass(frozen=True)
class Backfill:
    steps: tuple[BackfillStep, ...]  # oldest first

    def exit_status(self) -> int:
        return max(step.summary.exit_status() if step.summary else 3 for step in self.steps)


class Verdict(StrEnum):
    GOOD = "good"
    BAD = "bad"
    UNTESTABLE = "untestable"


@dataclass(frozen=True)
class BisectionStep:
    toolchain: str
    verdict: Verdict
    case: CaseSummary | None  # None when the toolchain could not be set up
    note: str = ""


@dataclass(frozen=True)
class Bisection:
    steps: tuple[BisectionStep, ...]  # from the good end to the bad one; those that were tried
    last_good: CaseSummary
    first_bad: CaseSummary  # the first that was seen to be bad
    untestable: tuple[str, ...]  # the toolchains between those two, any of which may be the first bad one
    failures: tuple[FindingRow, ...]  # what was searched for, as `first_bad` has it
    changes: Changes

    @property
    def conclusion(self) -> str:
        suspects = (*self.untestable, self.first_bad.key.toolchain)
        return f"first bad: {'one of ' if self.untestable else ''}{', '.join(suspects)}"

    def exit_status(self) -> int:
        return 3 if self.untestable else 0
