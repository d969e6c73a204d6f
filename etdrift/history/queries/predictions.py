"""A classifier's answers in one run: those that flipped, and its accuracy by class."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field

from etdrift.case import CaseKey
from etdrift.history.storage.database import Database

FLIPS_KEPT = 200  # of each case; the view has them all


@dataclass(frozen=True)
class Flip:
    sample: str  # its file's name, or its number
    label: str
    eager: str | None
    runtime: str | None


@dataclass(frozen=True)
class ClassAccuracy:
    label: str
    predictions: int
    eager: float
    runtime: float


@dataclass
class Classification:
    classes: list[ClassAccuracy] = field(default_factory=list)  # the largest fall first
    flips: list[Flip] = field(default_factory=list)
    flip_count: int = 0


def read_classifications(database: Database, run_id: str) -> Mapping[CaseKey, Classification]:
    found: defaultdict[CaseKey, Classification] = defaultdict(Classification)
    for row in database.rows("class_accuracy", run_id=run_id):
        key = CaseKey(*map(row.pop, CaseKey._fields))
        found[key].classes.append(ClassAccuracy(**row))
    for row in database.rows("flips", run_id=run_id, most=FLIPS_KEPT):
        case = found[CaseKey(*map(row.pop, CaseKey._fields))]
        case.flip_count = row.pop("total")
        case.flips.append(Flip(**row))
    return dict(found)
