"""How often a case was found not to repeat."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime

from etdrift.findings import Kind
from etdrift.history.analysis.changes import NOTHING
from etdrift.history.queries.timelines import Timeline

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
    checked: Sequence[bool]  # for each night
    found: Sequence[Unsteadiness]
    builds: int
    programs: int  # upgrades and edits count too
    most_in_a_night: tuple[int, int]  # programs, and the builds that gave them
    unexplained: Sequence[int]  # nights that differ from the one before, with no cause on record


def repeatability(line: Timeline) -> Repeatability:
    stages: dict[str, dict[int, str]] = {}
    for night, failures in enumerate(line["failures"]):
        for each in failures or ():
            if each["kind"] in _UNSTEADY:
                stages.setdefault(each["kind"], {})[night] = each["stage"]
    found = [
        Unsteadiness(
            kind,
            list(nights),
            Counter(nights.values()),
            line.started_at(min(nights)),
            line.started_at(max(nights)),
        )
        for kind, nights in stages.items()
    ]
    seen = {night for nights in stages.values() for night in nights}
    built = [programs for programs in line["programs"] if programs]
    return Repeatability(
        [bool(repeated) or night in seen for night, repeated in enumerate(line["repeated"])],
        found,
        sum(map(len, built)),
        len(set().union(*built)),
        max(((len(set(programs)), len(programs)) for programs in built), default=(0, 0)),
        [night for night, cause in enumerate(line["cause"]) if cause and cause.partition(";")[0] == NOTHING],
    )
