"""Loads the SQL in sql/, and fills it in."""

import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime
from functools import cache
from pathlib import Path

import duckdb

_FOLDER = Path(__file__).parent / "sql"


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
    return {**named("queries"), **named("timelines"), **named("dropping")}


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
