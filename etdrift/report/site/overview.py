"""What the index and the page of determinism keep of each series, while the series go by."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime

from etdrift.case import CaseKey
from etdrift.history.queries.repeatability import Repeatability, repeatability
from etdrift.history.queries.timelines import Move, Timeline
from etdrift.history.storage.rows import FindingRow, RunRow
from etdrift.report.html.night_data import night_marks

# The index can show the last so many runs of a suite, or all.
WINDOWS = (30, 90, 365)
_MOVERS_OF_A_WINDOW = 50
ABSENT = "-"  # the run did not have the case
REPEAT_MARKS = {"n": "did not repeat", "p": "repeated", "x": "not checked"}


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

    @property
    def latest(self) -> str:
        return self.marks.rstrip(ABSENT)[-1]


@dataclass
class SuiteOverview:
    name: str
    runs: Sequence[RunRow]  # oldest first
    failures: Mapping[CaseKey, Sequence[FindingRow]]  # open now
    rows: list[GridRow] = field(default_factory=list)
    _movers: list[Mover] = field(default_factory=list)

    def add(self, line: Timeline) -> None:
        columns = {run.run_id: column for column, run in enumerate(self.runs)}

        def spread(marks: Sequence[str]) -> str:
            by_run = dict(zip(line["run_id"], marks, strict=True))
            return "".join(by_run.get(run_id, ABSENT) for run_id in columns)

        if (marks := spread(night_marks(line))).strip(ABSENT):  # a damaged file may have taken its runs
            repeats = repeatability(line)
            unsteady = {night for each in repeats.found for night in each.nights}
            outcomes = [
                "n" if night in unsteady else "xp"[checked] for night, checked in enumerate(repeats.checked)
            ]
            self.rows.append(GridRow(line.key, marks, repeats, spread(outcomes)))
        for change in line.changes:
            run_id = line["run_id"][change.night]
            age = len(columns) - 1 - columns.get(run_id, 0)
            for sign in (-1, 1):
                moves = sorted(
                    (each for each in change.moves if sign * each.size > 0), key=lambda each: -abs(each.size)
                )
                if moves:
                    self._movers.append(
                        Mover(line.key, run_id, line.started_at(change.night), age, moves, change.cause)
                    )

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
        return sorted(self.rows, key=lambda row: row.key not in self.failures)

    def unsteady_rows(self) -> list[GridRow]:
        rows = [row for row in self.rows if row.repeats.found or row.repeats.unexplained]
        return sorted(rows, key=lambda row: -row.repeat_marks.count("n"))
