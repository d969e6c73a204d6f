"""Made-up measurements."""

from dataclasses import replace

from etdrift.compare.limits import Score
from etdrift.compare.measurements import Built, Comparison, Outputs, StageDigest, TapMeasure
from etdrift.results import LayerRow, OperatorRow, OutputRow
from etdrift.vocabulary import BuildStage, LayerStatus

BUILT = Built((StageDigest(BuildStage.PROGRAM, "digest"),), 1000, 64, 1, (OperatorRow("aten.gelu", 4, 2),), 4)


def outputs(db=120.0, limit=80.0, float_db=30.0, **fields):
    row = OutputRow("forward", 0, "output", "float32", "digest", db, float_db)
    return replace(Outputs((row,), (Comparison("output", Score(db, limit)),)), **fields)


def taps(*decibels, **fields):
    """A chain of layers called a, b, c. None is one that could not be compared."""
    found = []
    for position, (name, db) in enumerate(zip("abcdefgh", decibels, strict=False)):
        local = None if db is None else Comparison(name, Score(db, 90.0))
        status = LayerStatus.UNCOMPARED if db is None else LayerStatus.PASS if db >= 90 else LayerStatus.FAIL
        row = LayerRow(position, name, "linear", status, float_sqnr_db=db)
        found.append(TapMeasure(row, local, upstream=(position - 1,) * bool(position), **fields))
    return found
