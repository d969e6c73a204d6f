"""`etdrift trend`."""

from typing import Annotated

import typer

from etdrift.cli.options import DEFAULT_STORE, StoreOption, SuiteOption, ToolchainOption
from etdrift.report.terminal.rows import RowFormat


def trend(
    model: Annotated[str, typer.Argument(help="The model's name in its suite.")],
    target: Annotated[str, typer.Argument(help="The target's name.")],
    layer: Annotated[
        str | None, typer.Option("--layer", metavar="PATH", help="A module's path, in place of the outputs.")
    ] = None,
    figures: Annotated[
        list[str] | None,
        typer.Option("--figure", metavar="COLUMN", help="Only this figure, such as pte_bytes; repeatable."),
    ] = None,
    suite: SuiteOption = None,
    toolchain: ToolchainOption = None,
    everything: Annotated[bool, typer.Option("--all", help="List every run, not only the changes.")] = False,
    row_format: Annotated[
        RowFormat, typer.Option("--format", help="CSV and JSON have a row for every run.")
    ] = RowFormat.TABLE,
    store: StoreOption = DEFAULT_STORE,
) -> None:
    """Show a case's figures over time, with each change's cause."""
    from etdrift.history.queries.trends import chosen_figures, read_trend
    from etdrift.history.storage.store import Store
    from etdrift.report.terminal.trend import print_trend, print_trend_rows

    found = read_trend(Store.open(store), model, target, layer, suite, toolchain)
    chosen = chosen_figures(found, figures or ())
    if row_format is RowFormat.TABLE:
        print_trend(found, chosen, everything=everything)
    else:
        print_trend_rows(found, chosen, row_format)
