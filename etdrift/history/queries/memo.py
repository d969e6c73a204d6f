"""Keeps a query's rows in a file, so that its next use reads only the cases that are new."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from etdrift.history.queries.timelines import LATEST_ID
from etdrift.history.storage.files import written_aside


@dataclass(frozen=True)
class Memo:
    """For queries with one row for each case. A case's stored rows never change, so neither does that row."""

    prefix: Path  # of its files' names
    stamp: str  # a file with another one is not used

    def rows(self, name: str, wanted: pa.Table, read: Callable[[int], pa.Table]) -> pa.Table:
        """`wanted` has each case's `case_id`, and those columns of its row that can change, with no NULL.

        `read` gives the rows from an id on. It is asked for the first case that is new or has changed.
        """
        path = self.prefix.with_name(f"{self.prefix.name}.{name}.arrow")
        if (kept := self._load(path)) is None:
            table = read(0)
        else:
            unread = wanted.join(kept.select(wanted.column_names), wanted.column_names, join_type="left anti")
            first = pc.min(unread["case_id"]).as_py() or LATEST_ID
            valid = pc.field("case_id").isin(wanted["case_id"]) & (pc.field("case_id") < first)
            table = pa.concat_tables([kept.filter(valid), read(first)])
        schema = table.schema.with_metadata({"stamp": self.stamp})
        options = pa.ipc.IpcWriteOptions(compression="zstd")
        with (
            written_aside(path) as aside,
            aside.open("wb") as file,
            pa.ipc.new_file(file, schema, options=options) as writer,
        ):
            writer.write_table(table.combine_chunks())
        return table

    def _load(self, path: Path) -> pa.Table | None:
        with suppress(OSError, pa.ArrowException):
            table = pa.ipc.open_file(path.read_bytes()).read_all()
            table.validate(full=True)
            if table.schema.metadata == {b"stamp": self.stamp.encode()}:
                return table
        return None
