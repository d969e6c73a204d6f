"""`etdrift trend`."""

from typing import Annotated

import typer

from etdrift.cli.options import DEFAULT_STORE, StoreOption, SuiteOption, ToolchainOption


def trend(
    model: Annotated[str, typer.Argument(help="The model's name in its suite.")],
    target: Annotated[str, typer.Argument(help="The target's name.")],
    layer: Annotated[
        str | None, typer.Option("--layer", metavar="PATH", help="A module's path, in place of the outputs.")
    ] = None,
    suite: SuiteOption = None,
    toolchain: ToolchainOption = None,
    everything: Annotated[bool, typer.Option("--all", help="List every run, not only the changes.")] = False,
    store: StoreOption = DEFAULT_STORE,
) -> None:
    """Show a case's accuracy over time, with each change's cause."""
    from etdrift.history.queries.trends import read_trend
    from etdrift.history.storage.store import Store
    from etdrift.report.terminal.trend import print_trend

    print_trend(read_trend(Store.open(store), model, target, layer, suite, toolchain), everything=everything)
