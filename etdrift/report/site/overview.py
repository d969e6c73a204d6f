"""What the index and the page of determinism show of each suite, gathered from its series one by one."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime

from etdrift.case import CaseKey
from etdrift.findings import Kind
from etdrift.history.analysis.changes import NOTHING
from etdrift.history.queries.figures import Move
from etdrift.history.queries.timelines import Timeline
from etdrift.history.storage.rows import FindingRow, RunRow
from etdrift.report.html.chart_data import night_marks

# The index can show the last so many runs of a suite, or all.
WINDOWS = (30, 90, 365)
_MOVERS_OF_A_WINDOW = 50
ABSENT = "-"  # the run did not have the case
REPEAT_MARKS = {"n": "did not repeat", "p": "repeated", "x": "not checked"}
_UNSTEADY = {kind.value for kind in Kind if kind.traits.unsteady}


@dataclass(frozen=True)
class Unsteadiness:
    kind: str
    nights: Sequence[int]
    stages: Mapping[str, int]  # nights, by the stage that first differed
    since: datetime
    last: datetime


@dataclass(frozen=True)
class Repeatability:
    """How often a case was found not to repeat."""

    checked: Sequence[bool]  # for each night
    found: Sequence[Unsteadiness]
    builds: int
    programs: int  # upgrades and edits count too
    most_in_a_night: tuple[int, int]  # programs, and the builds that gave them
    unexplained: Sequence[int]  # nights that differ from the one before, with no cause on record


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
            ranked = sorted(change.moves, key=lambda each: -abs(each.size))
            for sign in (-1, 1):
                if moves := [each for each in ranked if sign * each.size > 0]:
                    started_at = line.started_at(change.night)
                    self._movers.append(Mover(line.key, run_id, started_at, age, moves, change.cause))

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


def repeatability(line: Timeline) -> Repeatability:
    stages: dict[str, dict[int, str]] = {}
    for night, failures in enumerate(line["failures"]):
        for each in failures or ():
            if each["kind"] in _UNSTEADY:
                stages.setdefault(each["kind"], {})[night] = each["stage"]
    found = []
    for kind, nights in stages.items():
        since, last = map(line.started_at, (min(nights), max(nights)))
        found.append(Unsteadiness(kind, list(nights), Counter(nights.values()), since, last))
    seen = {night for nights in stages.values() for night in nights}
    built = [programs for programs in line["programs"] if programs]
    return Repeatability(
        [repeated or night in seen for night, repeated in enumerate(line["repeated"])],
        found,
        sum(map(len, built)),
        len(set().union(*built)),
        max(((len(set(programs)), len(programs)) for programs in built), default=(0, 0)),
        [night for night, cause in enumerate(line["cause"]) if cause and cause.partition(";")[0] == NOTHING],
    )
