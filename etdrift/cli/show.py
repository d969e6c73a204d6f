"""`etdrift show`."""

from typing import Annotated

import typer

from etdrift.cli.options import DEFAULT_STORE, RunArgument, StoreOption, SuiteOption


def show(
    run: RunArgument = None,
    suite: SuiteOption = None,
    everything: Annotated[bool, typer.Option("--all", help="Cut no list and no message short.")] = False,
    store: StoreOption = DEFAULT_STORE,
) -> None:
    """Show what failed in a run, since when, and what changed."""
    from etdrift.history.queries.summary import read_run
    from etdrift.history.storage.store import Store
    from etdrift.report.terminal.summary import print_summary

    opened = Store.open(store)
    print_summary(read_run(opened, run, suite), opened, everything=everything)
