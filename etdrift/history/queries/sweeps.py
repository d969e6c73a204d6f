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


class BisectionVerdict(StrEnum):
    GOOD = "good"
    BAD = "bad"
    UNTESTABLE = "untestable"


@dataclass(frozen=True)
class BisectionStep:
    name: str  # of a toolchain, or a commit
    verdict: BisectionVerdict
    case: CaseSummary | None  # None when it could not be set up
    note: str = ""


@dataclass(frozen=True)
class Bisection:
    steps: tuple[BisectionStep, ...]  # from the good end to the bad one; those that were tried
    last_good: CaseSummary
    first_bad: CaseSummary  # the first that was seen to be bad
    span: tuple[str, ...]  # the names of those two, with the untestable ones between them
    failures: tuple[FindingRow, ...]  # what was searched for, as `first_bad` has it
    changes: Changes

    @property
    def conclusion(self) -> str:
        return f"first bad: {'one of ' if self.span[2:] else ''}{', '.join(self.span[1:])}"

    def exit_status(self) -> int:
        return 3 if self.span[2:] else 0
