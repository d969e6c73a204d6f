"""`etdrift diff`."""

from typing import Annotated

import typer

from etdrift.cli.options import DEFAULT_STORE, StoreOption

Run = Annotated[str, typer.Argument(help="A run's id, the start or end of one, `latest` or `previous`.")]


def diff(before: Run, after: Run, store: StoreOption = DEFAULT_STORE) -> None:
    """Compare two runs, case by case."""
    from etdrift.history.queries.differences import diff_runs
    from etdrift.history.storage.store import Store
    from etdrift.report.terminal.diff import print_diff

    print_diff(diff_runs(Store.open(store), before, after))
