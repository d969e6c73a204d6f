"""Whether a case gives the same bytes and numbers each time: within a night, and from one to the next."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime

from etdrift.findings import Kind
from etdrift.history.analysis.changes import NOTHING
from etdrift.history.queries.timelines import Timeline

REPEAT_MARKS = {
    "n": "varied within the run",
    "m": "differed from the run before, with no cause on record",
    "p": "repeatable",
    "x": "not checked",
}
_UNSTEADY = {kind.value for kind in Kind if kind.traits.unsteady}


@dataclass(frozen=True)
class Unsteadiness:
    kind: str
    stages: Mapping[str, int]  # nights, by the stage that first differed
    since: datetime
    last: datetime


@dataclass(frozen=True)
class Repeatability:
    marks: str  # one of REPEAT_MARKS for each night
    checked: int  # the nights that compared two builds or executions
    found: Sequence[Unsteadiness]
    builds: int
    programs: int  # upgrades and edits count too
    most_in_a_night: tuple[int, int]  # programs, and the builds that gave them

    @property
    def unexplained(self) -> int:
        return self.marks.count("m")

    @property
    def varied(self) -> bool:
        return bool(self.found or self.unexplained)


def repeatability(line: Timeline) -> Repeatability:
    marks = ["p" if repeated else "x" for repeated in line["repeated"]]
    stages: dict[str, dict[int, str]] = {}
    for night, failures in enumerate(line["failures"]):
        for each in failures or ():
            if each["kind"] in _UNSTEADY:
                stages.setdefault(each["kind"], {})[night] = each["stage"]
                marks[night] = "n"
    checked = len(marks) - marks.count("x")
    for night, cause in enumerate(line["cause"]):
        if cause and cause.partition(";")[0] == NOTHING and line.other_bits(night) and marks[night] != "n":
            marks[night] = "m"
    found = []
    for kind, nights in stages.items():
        times = list(map(line.started_at, nights))
        found.append(Unsteadiness(kind, Counter(nights.values()), min(times), max(times)))
    built = [programs for programs in line["programs"] if programs]
    return Repeatability(
        "".join(marks),
        checked,
        found,
        sum(map(len, built)),
        len(set().union(*built)),
        max(((len(set(programs)), len(programs)) for programs in built), default=(0, 0)),
    )
