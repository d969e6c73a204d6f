"""Runs a user's SQL."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import duckdb

from etdrift.errors import UserError
from etdrift.history.storage.database import Database
from etdrift.history.storage.views import bind, literal, named

_FETCHED_ROWS = 10_000
# Some table functions run a statement that they are given, and that one could write.
_READING_FUNCTIONS = re.compile(
    r"unnest|range|generate_series|repeat|json_each|json_tree|glob|read_(parquet|text|blob)|parquet_\w+"
    r"|duckdb_\w+|pragma_table_info",
    re.IGNORECASE,
)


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
    kinds = [statement.type for statement in connection.extract_statements(query)]
    # To find its columns, DuckDB would create a type first.
    if kinds == [duckdb.StatementType.MULTI] and re.search(r"\bpivot\b", query, re.I):
        raise UserError("PIVOT needs its columns listed here, as in ON target IN ('portable', 'tosa-int')")
    if kinds != [duckdb.StatementType.SELECT]:
        raise UserError(
            "`etdrift sql` only reads, and takes one SELECT, DESCRIBE, SUMMARIZE or SHOW; "
            "to save a result, use --format csv and redirect it"
        )
    ((tree,),) = connection.execute(bind(named("queries")["parse"], {"statement": query})).fetchall()
    parsed = json.loads(tree, object_hook=_check_node)
    if parsed["error"]:
        raise UserError(f"`etdrift sql` cannot tell that this only reads: {parsed['error_message']}")


def _check_node(node: dict[str, Any]) -> dict[str, Any]:
    if node.get("type") == "TABLE_FUNCTION":
        name = str(node["function"].get("function_name"))
        if not _READING_FUNCTIONS.fullmatch(name):
            raise UserError(
                f"`etdrift sql` only reads, and does not call {name}; open history.duckdb in DuckDB"
            )
    return node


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
    message = str(error).strip()
    # Past the parser, the line that DuckDB quotes is from our wrapper.
    if not isinstance(error, duckdb.ParserException):
        message = re.split(r"\n+LINE \d+:", message)[0]
    if isinstance(error, duckdb.CatalogException):
        message += "\n`etdrift sql 'SHOW TABLES'` lists the views"
    return UserError(message)
