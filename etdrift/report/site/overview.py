"""A suite as the index and the determinism page show it, gathered from its series one by one."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from itertools import pairwise

from etdrift.case import CaseKey
from etdrift.history.queries.figures import Move
from etdrift.history.queries.summary import open_failures, summarize_run
from etdrift.history.queries.timelines import Timeline
from etdrift.history.storage.database import Database
from etdrift.history.storage.rows import FindingRow, RunRow, RunStatus
from etdrift.report import wording
from etdrift.report.site.repeats import Repeatability
from etdrift.vocabulary import Triage, Trigger

# The index can show the last so many runs of a suite, or all.
WINDOWS = (30, 90, 365)
_MOVERS_OF_A_WINDOW = 50
ABSENT = "-"  # the run did not have the case
# A suite is overdue a day after the longest of its recent pauses, such as a weekend, counted as 1 to 7 days.
_RECENT_RUNS = 10
_DAY, _WEEK = timedelta(days=1), timedelta(days=7)


@dataclass(frozen=True)
class Mover:
    """A case's figures that got worse on one night, or that got better."""

    key: CaseKey
    run_id: str
    started_at: datetime
    age: int  # how many runs of the suite came after
    moves: Sequence[Move]  # the largest first
    cause: str

    @property
    def size(self) -> float:
        return self.moves[0].size


@dataclass(frozen=True)
class GridRow:
    key: CaseKey
    marks: str  # a letter for each run of the suite
    repeats: Repeatability
    repeat_marks: str
    departed: bool  # it is no longer in the suite

    @property
    def latest(self) -> str:
        return self.marks.rstrip(ABSENT)[-1]


@dataclass
class SuiteOverview:
    name: str
    runs: Sequence[RunRow]  # the grid's columns: backfills, and then the suite's own, each oldest first
    failures: Mapping[CaseKey, Sequence[FindingRow]]  # open now
    present_from: int  # a case that no column has from here on has left the suite
    # The tone and the verdict of the latest run, for a suite that has had none of its own.
    stand_in: tuple[str, str] | None = None
    rows: list[GridRow] = field(default_factory=list)
    _movers: list[Mover] = field(default_factory=list)

    def add(self, line: Timeline, marks: str, repeats: Repeatability) -> GridRow | None:
        """None for a case that is in no column, as when only a gate has had it."""
        columns = {run.run_id: column for column, run in enumerate(self.runs)}

        def spread(letters: str) -> str:
            by_run = dict(zip(line["run_id"], letters, strict=True))
            return "".join(by_run.get(run_id, ABSENT) for run_id in columns)

        if not (marks := spread(marks)).strip(ABSENT):
            return None
        departed = not marks[self.present_from :].strip(ABSENT)
        self.rows.append(GridRow(line.key, marks, repeats, spread(repeats.marks), departed))
        for change in () if departed else line.changes:
            run_id = line["run_id"][change.night]
            age = len(columns) - 1 - columns.get(run_id, 0)
            ranked = sorted(change.moves, key=lambda each: -abs(each.size))
            for sign in (-1, 1):
                if moves := [each for each in ranked if sign * each.size > 0]:
                    started_at = line.started_at(change.night)
                    self._movers.append(Mover(line.key, run_id, started_at, age, moves, change.cause))
        return self.rows[-1]

    @property
    def present(self) -> list[GridRow]:
        return [row for row in self.rows if not row.departed]

    @property
    def backfills(self) -> int:
        return sum(run.trigger is Trigger.BACKFILL for run in self.runs)

    def state(self) -> tuple[str, str]:
        """The tone and the words of its heading."""
        if self.stand_in:
            return self.stand_in
        found = [(key, each) for key, failures in self.failures.items() for each in failures]
        new = {(key, each.is_skip) for key, each in found if each.triage is Triage.NEW}
        skips = {key for key, each in found if each.is_skip}
        groups = {
            "failing": ({key for key, each in found if not each.is_skip}, False),
            "skipped": (skips | {row.key for row in self.present if row.latest == "s"}, True),
            "not run": ({row.key for row in self.present if row.latest in "mx"}, None),
        }
        parts = []
        for word, (keys, is_skip) in groups.items():
            fresh = sum((key, is_skip) in new for key in keys)
            if keys:
                parts.append(
                    f"{wording.counted(len(keys), 'case')} {word}" + (f", {fresh} new" if fresh else "")
                )
        if (status := self.runs[-1].status) is not RunStatus.FINISHED:
            parts.append(f"the latest run is {'still running' if status is RunStatus.RUNNING else status}")
        return "bad" if new else "warn" if parts else "good", "; ".join(parts) or "no open failure"

    def freshness(self) -> tuple[RunRow, datetime]:
        """The run whose age counts, and when it is too old. A run of a few cases by hand does not count."""
        own = self.runs[self.backfills :] or self.runs
        turns = [
            run
            for run in own
            if run.whole_suite is not False or run.only_changed or run.trigger is Trigger.SCHEDULE
        ] or own
        pauses = (after.started_at - before.started_at for before, after in pairwise(turns[-_RECENT_RUNS:]))
        return turns[-1], turns[-1].started_at + min(max([_DAY, *pauses]), _WEEK) + _DAY

    def movers(self, sign: int) -> list[Mover]:
        """The largest first, with enough of them for each window."""
        ranked = sorted(
            (each for each in self._movers if sign * each.size > 0),
            key=lambda each: (-abs(each.size), each.age),
        )
        chosen: set[int] = set()
        for window in (*WINDOWS, len(self.runs)):
            chosen.update([at for at, each in enumerate(ranked) if each.age < window][:_MOVERS_OF_A_WINDOW])
        return [ranked[at] for at in sorted(chosen)]

    def rows_by_urgency(self) -> list[GridRow]:
        return sorted(self.rows, key=lambda row: (row.departed, row.key not in self.failures))

    def rows_by_variation(self) -> list[GridRow]:
        return sorted(
            self.rows, key=lambda row: (row.departed, not row.repeats.varied, -row.repeat_marks.count("n"))
        )


def read_overview(database: Database, runs: Sequence[RunRow], last_whole_run: str | None) -> SuiteOverview:
    """`runs` are those of one suite, oldest first."""
    suite = runs[0].suite
    backfills = [run for run in runs if run_kind(run) == Trigger.BACKFILL]
    own = [run for run in runs if run_kind(run) not in (Trigger.BACKFILL, Trigger.BISECT, "gate")]
    if not own:
        shown = backfills or runs
        latest = summarize_run(database, shown[-1])
        verdict = f"{wording.verdict(latest)} in the latest {run_kind(latest.run)}"
        return SuiteOverview(suite, shown, {}, 0, (wording.tone(latest), verdict))
    columns = [*backfills, *own]
    present_from = next((at for at, run in enumerate(columns) if run.run_id == last_whole_run), 0)
    failures = open_failures(database, suite, runs[-1].started_at)
    return SuiteOverview(suite, columns, failures, present_from)


def run_kind(run: RunRow) -> str:
    return "gate" if run.against else run.trigger
