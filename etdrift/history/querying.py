"""Runs a user's SQL."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import duckdb

from etdrift.errors import UserError
from etdrift.history.database import Database
from etdrift.history.statements import literal, named

_FETCHED_ROWS = 10_000


@dataclass(frozen=True)
class Answer:
    columns: Sequence[str]
    rows: Iterator[tuple[Any, ...]]  # fetched as they are read, while the database is open


def ask(database: Database, query: str) -> Answer:
    statement = named("queries")["read_only"].format(statement=literal(query))

    def start(connection: duckdb.DuckDBPyConnection) -> Answer:
        _check(connection, query)
        columns = [column[0] for column in connection.execute(statement).description]
        return Answer(columns, _rows(connection, connection.fetchmany(_FETCHED_ROWS)))

    try:
        return database.attempt(start)
    except duckdb.Error as error:
        raise _explained(error) from error


def _check(connection: duckdb.DuckDBPyConnection, query: str) -> None:
    """Only for the sake of the message: `query()` is what refuses to write."""
    statements = connection.extract_statements(query)
    if len(statements) != 1 or statements[0].type != duckdb.StatementType.SELECT:
        raise UserError(
            "`etdrift sql` only reads, and takes one SELECT, DESCRIBE, SUMMARIZE or SHOW; "
            "to save a result, use --format csv and redirect it"
        )


def _rows(connection: duckdb.DuckDBPyConnection, rows: list[tuple[Any, ...]]) -> Iterator[tuple[Any, ...]]:
    try:
        while rows:
            yield from rows
            rows = connection.fetchmany(_FETCHED_ROWS)
    except duckdb.Error as error:
        raise _explained(error) from error


def _explained(error: duckdb.Error) -> UserError:
    if isinstance(error, duckdb.PermissionException):
        return UserError(
            "`etdrift sql` reads the store and nothing else; open history.duckdb in DuckDB for more"
        )
    # The line that DuckDB quotes would be our wrapper.
    message = re.split(r"\n+LINE \d+: FROM query", str(error))[0].strip()
    hint = (
        "\n`etdrift sql 'SHOW TABLES'` lists the views" if isinstance(error, duckdb.CatalogException) else ""
    )
    return UserError(message + hint)
