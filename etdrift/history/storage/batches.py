"""Writes rows. A batch is one Parquet file in each table that it has rows for, all of one name."""

import time
from collections.abc import Mapping, Sequence
from datetime import datetime
from functools import cache
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from etdrift.history.storage import schema
from etdrift.history.storage.files import written_aside
from etdrift.history.storage.rows import CommitRow, Owner
from etdrift.history.storage.store import Store

# Adding a case rewrites its batch, so a run starts another at these sizes to keep that cost constant.
BATCH_CASES = 64
BATCH_ROWS = 20_000

_ARROW_TYPES = {
    bool: pa.bool_(),
    int: pa.int64(),
    float: pa.float64(),
    str: pa.string(),
    datetime: pa.timestamp("us", "UTC"),
    tuple: pa.list_(pa.string()),
}


class BatchWriter:
    """Its batches are named 0-WRITER-TIME. They never change once it has gone on to the next."""

    def __init__(self, store: Store, writer: str) -> None:
        self._store = store
        self._writer = writer
        self._start_batch()

    def add(self, table: str, rows: Sequence[object]) -> None:
        self._append({table: to_arrow(table, rows)})

    def add_case(self, owner: Owner, tables: Mapping[str, Sequence[object]]) -> None:
        if self._cases >= BATCH_CASES or sum(map(len, self._written.values())) >= BATCH_ROWS:
            self._start_batch()
        added = {name: to_arrow(name, tables[name], owner) for name in schema.CASE_TABLES if tables.get(name)}
        self._append({**added, schema.COMMITS: to_arrow(schema.COMMITS, [CommitRow(owner.case_id)])})
        self._cases += 1

    def _start_batch(self) -> None:
        self._name = f"0-{self._writer}-{time.time_ns()}"
        self._written: dict[str, pa.Table] = {}
        self._cases = 0

    def _append(self, added: Mapping[str, pa.Table]) -> None:
        with self._store.writing():
            for table, rows in added.items():
                if table in self._written:
                    rows = pa.concat_tables([self._written[table], rows]).combine_chunks()
                write_parquet(self._store.table_file(table, self._name), rows)
                self._written[table] = rows


def to_arrow(table: str, rows: Sequence[object], owner: Owner | None = None) -> pa.Table:
    shared = {**(schema.to_columns(owner) if owner else {}), schema.LEVEL: 0}
    return pa.Table.from_pylist([schema.to_columns(row) | shared for row in rows], arrow_schema(table))


@cache
def arrow_schema(table: str) -> pa.Schema:
    return pa.schema((name, _ARROW_TYPES[kind]) for name, kind in schema.columns(table).items())


def write_parquet(path: Path, rows: pa.Table) -> None:
    with written_aside(path) as aside, aside.open("wb") as file:
        pq.write_table(rows, file, compression="zstd", store_schema=False)
