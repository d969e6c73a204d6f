"""Cases' layers as columns, which is how charts take them."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from etdrift.history.queries.timelines import slices
from etdrift.history.storage.database import Database

LayerColumns = Mapping[str, Sequence[Any]]
# So that the layers of a year are never all in memory.
_CASES_AT_ONCE = 1000


def read_layer_columns(database: Database, models: Mapping[int, str]) -> Iterator[tuple[int, LayerColumns]]:
    """`models` has each wanted case's model, by `case_id`. A case with no layers is left out."""
    ids = sorted(models, key=models.__getitem__)  # as the files are sorted
    for start in range(0, len(ids), _CASES_AT_ONCE):
        some = ids[start : start + _CASES_AT_ONCE]
        table = database.arrow("layer_columns", ids=some, models={models[each] for each in some})
        for columns in slices(table, ["case_id"]):
            yield columns["case_id"][0], columns
