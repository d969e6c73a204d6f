"""Defines the views over a store's files, and keeps them in history.duckdb for any DuckDB client."""

import glob
from collections.abc import Iterable
from datetime import datetime
from pathlib import Path

import duckdb

from etdrift.history.storage import schema
from etdrift.history.storage.files import written_aside
from etdrift.history.storage.statements import literal, named, script
from etdrift.history.storage.store import Store
from etdrift.support.digests import digest

_SQL_TYPES = {
    bool: "BOOLEAN",
    int: "BIGINT",
    float: "DOUBLE",
    str: "VARCHAR",
    datetime: "TIMESTAMPTZ",
    tuple: "VARCHAR[]",
}
# Has no rows. A pattern that matches no file is an error in DuckDB.
EMPTY_BATCH = "empty"


def definitions(store: Store, left_out: frozenset[Path] = frozenset()) -> str:
    templates = named("tables")
    statements = ["CREATE SCHEMA files; CREATE SCHEMA stored;"]
    for table in schema.TABLES:
        columns = schema.columns(table).items()
        nulls = ", ".join(f'NULL::{_SQL_TYPES[kind]} AS "{name}"' for name, kind in columns)
        files = _files(store.tables / table, left_out)
        statements.append(
            templates["files" if files else "no_files"].format(table=table, nulls=nulls, files=files)
        )
    statements += [templates["stored"].format(table=table) for table in schema.CASE_TABLES]
    programs = literal(f"{glob.escape(str(store.path))}/programs/*.pte")
    public = script("views").partition("\n")[2]
    return "\n".join([*statements, public.format(root=literal(f"{store.path}/"), programs=programs)])


def stamp(store: Store) -> str:
    """Changes when the store moves, and when another version of etdrift has other views."""
    return digest(definitions(store))


def write_database(store: Store) -> None:
    """Built aside, because whoever has the old file open would block a writer."""
    from etdrift.history.storage.batches import to_arrow, write_parquet

    for table in schema.TABLES:
        if not store.table_file(table, EMPTY_BATCH).exists():
            write_parquet(store.table_file(table, EMPTY_BATCH), to_arrow(table, []))
    stamped = named("tables")["stamp"].format(stamp=literal(stamp(store)))
    # The oldest storage version is the one that every client opens.
    config: dict[str, str | bool | int | float | list[str]] = {"storage_compatibility_version": "v1.0.0"}
    with written_aside(store.database) as aside, duckdb.connect(aside, config=config) as connection:
        connection.execute(f"BEGIN; {definitions(store)} {stamped} COMMIT; CHECKPOINT;")


def file_list(paths: Iterable[Path]) -> str:
    return f"[{', '.join(literal(glob.escape(str(path))) for path in paths)}]"


def _files(folder: Path, left_out: frozenset[Path]) -> str | None:
    paths = set(folder.glob("*.parquet"))
    if not paths - left_out:
        return None
    if paths & left_out:
        return file_list(sorted(paths - left_out))
    return literal(f"{glob.escape(str(folder))}/*.parquet")
