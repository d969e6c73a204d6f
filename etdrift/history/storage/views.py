"""Loads the SQL in sql/, defines the views with it, and keeps them in history.duckdb for any client."""

import glob
import logging
import os
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import datetime
from functools import cache
from pathlib import Path

import duckdb

from etdrift.history.storage import schema
from etdrift.history.storage.files import written_aside
from etdrift.history.storage.store import Store
from etdrift.support.digests import digest

_FOLDER = Path(__file__).parent / "sql"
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

_log = logging.getLogger(__name__)


@cache
def script(file: str) -> str:
    return (_FOLDER / f"{file}.sql").read_text(encoding="utf-8")


@cache
def named(file: str) -> Mapping[str, str]:
    """The statements of a file, by the `-- name:` line above each."""
    _, *parts = re.split(r"^-- name: (\w+)\n", script(file), flags=re.MULTILINE)
    return dict(zip(parts[::2], parts[1::2], strict=True))


@cache
def queries() -> Mapping[str, str]:
    return {**named("queries"), **named("timelines"), **named("dropping"), **named("hunts")}


def bind(statement: str, values: Mapping[str, object]) -> str:
    """Replaces each $name. DuckDB skips Parquet files by a literal list, and not by a bound one."""
    return re.sub(r"\$(\w+)", lambda match: literal(values[match[1]]), statement)


def literal(value: object) -> str:
    match value:
        case None:
            return "NULL"
        case int():
            return str(value)
        case str() | Path():
            text = str(value).encode(errors="replace").decode()
            return "'" + text.replace("'", "''").replace("\0", "' || chr(0) || '") + "'"
        case datetime():
            return f"TIMESTAMPTZ '{value.isoformat()}'"
        case list() | tuple() | set() | frozenset():
            return f"({', '.join(map(literal, value)) or 'NULL'})"
    raise TypeError(f"no SQL literal for {type(value).__name__}")


def hide_progress(connection: duckdb.DuckDBPyConnection) -> None:
    """DuckDB would draw its progress bar on stdout. In Jupyter with no ipywidgets it refuses the setting."""
    with suppress(duckdb.InvalidInputException):
        connection.execute("SET enable_progress_bar = false")


def definitions(store: Store, left_out: frozenset[Path] = frozenset()) -> str:
    """The SQL that creates the views in a connection's own memory."""
    return _views(store, literal(f"{store.path}/"), "true", left_out)


def _file_definitions(store: Store) -> str:
    """The SQL for history.duckdb, which gets copied with its store, and must then not read the original."""
    templates = named("tables")
    root = templates["root"].format(written_in=literal(f"{store.path}/"))
    marker = f"store_{digest(os.fsencode(store.path))[:16]}"
    check = literal(templates["check"].format(root=root, marker=marker))
    guard = templates["guard"].format(marker=marker, check=check)
    return _views(store, root, "(FROM stored.in_place)", frozenset(), guard)


def _views(store: Store, root: str, guard: str, left_out: frozenset[Path], first: str = "") -> str:
    """`root` is SQL for the store's path with a slash at its end, and `guard` a condition for reading it."""
    templates, pattern = named("tables"), rf"regexp_replace({root}, '[*?[]', '[\0]', 'g')"
    statements = ["CREATE SCHEMA files; CREATE SCHEMA stored;", first]
    for table in schema.TABLES:
        columns = schema.columns(table).items()
        nulls = ", ".join(f'NULL::{_SQL_TYPES[kind]} AS "{name}"' for name, kind in columns)
        paths = set((store.tables / table).glob("*.parquet"))
        files = (
            file_list(sorted(paths - left_out))
            if paths & left_out
            else f"{pattern} || 'tables/{table}/*.parquet'"
        )
        template = templates["files" if paths - left_out else "no_files"]
        statements.append(template.format(table=table, nulls=nulls, files=files, guard=guard))
    statements += [templates["stored"].format(table=table) for table in schema.CASE_TABLES]
    public = script("views").partition("\n")[2]
    return "\n".join([*statements, public.format(root=root, programs=f"{pattern} || 'programs/*.pte'")])


def stamp(store: Store) -> str:
    """Changes when the store moves, and when another version of etdrift has other views."""
    return digest(_file_definitions(store))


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
        connection.execute(f"BEGIN; {_file_definitions(store)} {stamped} COMMIT; CHECKPOINT;")
        _keep_users_work(store, connection)


def file_list(paths: Iterable[Path]) -> str:
    return f"[{', '.join(literal(glob.escape(str(path))) for path in paths)}]"


def _keep_users_work(store: Store, rebuilt: duckdb.DuckDBPyConnection) -> None:
    """Keeps the old file under another name if a user has added tables, views or macros to it."""
    with duckdb.connect() as connection:
        try:
            connection.execute(f"ATTACH {literal(store.database)} AS history (READ_ONLY, TYPE duckdb)")
        except duckdb.Error as error:
            if "lock" in str(error).replace(str(store.path), ""):  # a client is writing to it
                raise
            return  # it is missing or damaged
        connection.execute("USE history")
        theirs = _objects(connection) - _objects(rebuilt)
    if theirs:
        kept = store.path / f"history-{datetime.now():%Y%m%d-%H%M%S-%f}.duckdb"
        with suppress(FileNotFoundError):
            Path(f"{store.database}.wal").rename(f"{kept}.wal")
        store.database.rename(kept)
        _log.warning(
            "%s had to be built anew. The old one is now %s, since it holds your own %s",
            *(store.database, kept.name, ", ".join(sorted(theirs))),
        )


def _objects(connection: duckdb.DuckDBPyConnection) -> set[str]:
    return {name for (name,) in connection.execute(named("tables")["objects"]).fetchall()}
