"""`etdrift sql`."""

from typing import Annotated

import typer

from etdrift.cli.options import DEFAULT_STORE, StoreOption
from etdrift.report.terminal.rows import RowFormat, print_rows


def sql(
    query: Annotated[str, typer.Argument(help="One query in DuckDB's SQL. SHOW TABLES lists the views.")],
    row_format: Annotated[
        RowFormat, typer.Option("--format", help="How to print the rows.")
    ] = RowFormat.TABLE,
    store: StoreOption = DEFAULT_STORE,
) -> None:
    """Ask history a question in read-only SQL."""
    from etdrift.history.queries.user_sql import ask
    from etdrift.history.storage.runs import reading
    from etdrift.history.storage.store import Store

    with reading(Store.open(store)) as database:
        answer = ask(database, query)
        print_rows(answer.columns, answer.rows, row_format)
