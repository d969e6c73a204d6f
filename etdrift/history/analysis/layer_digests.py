"""The digests of earlier cases' layers, which say where a change begins."""

from collections.abc import Iterable, Mapping, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from etdrift.history.storage.database import Database
from etdrift.history.storage.records import CaseRecord
from etdrift.results import LayerRow

LayerIdentity = tuple[str, str, str, int]
# About 25 MB.
_HELD_ROWS = 200_000


def layer_identity(layer: LayerRow) -> LayerIdentity:
    """It leaves out the layer's position, since one more tap would move all that follow."""
    return layer.method, layer.layer, layer.op, layer.occurrence


class LayerDigests:
    """An upgrade changes every case at once, so the first query also reads the other cases of its run."""

    def __init__(self, database: Database, records: Iterable[CaseRecord]) -> None:
        self._database = database
        self._unread = {record.owner.case_id: record for record in records}
        self._held: dict[int, pa.Table] = {}
        self._room = _HELD_ROWS

    def first_changed(self, before: CaseRecord, after: Sequence[LayerRow]) -> LayerRow | None:
        digests = self._digests(before)
        changed = (
            layer
            for layer in after
            if layer.digest and digests.get(layer_identity(layer), layer.digest) != layer.digest
        )
        return min(changed, key=lambda layer: layer.position, default=None)

    def _digests(self, record: CaseRecord) -> Mapping[LayerIdentity, str]:
        case_id = record.owner.case_id
        self._unread.pop(case_id, None)
        rows = self._held[case_id] if case_id in self._held else self._read(record)
        _, *identity, digests = rows.filter(pc.field("case_id") == case_id).to_pydict().values()
        return dict(zip(zip(*identity, strict=True), digests, strict=True))

    def _read(self, record: CaseRecord) -> pa.Table:
        companions = []
        for other in list(self._unread.values()):
            if other.owner.run_id == record.owner.run_id and other.row.figures.layers_matched <= self._room:
                self._room -= other.row.figures.layers_matched
                companions.append(self._unread.pop(other.owner.case_id).owner)
        owners = [record.owner, *companions]
        ids = [owner.case_id for owner in owners]
        rows = self._database.arrow("layer_digests", ids=ids, models={owner.model for owner in owners})
        if companions:
            self._held |= dict.fromkeys(ids, rows)
        return rows
