"""`etdrift backfill`."""

from typing import Annotated

import typer

from etdrift.cli.execution import (
    DirectOption,
    JobsOption,
    ModelOption,
    SuiteArgument,
    TargetOption,
    backfill_runner,
    run_options,
)
from etdrift.cli.options import DEFAULT_STORE, StoreOption


def backfill(
    suite: SuiteArgument,
    toolchain: Annotated[
        list[str] | None,
        typer.Option(
            metavar="X",
            help="A release, one of the suite's, or a Python's path. By default, all of the suite's.",
        ),
    ] = None,
    model: ModelOption = None,
    target: TargetOption = None,
    jobs: JobsOption = None,
    direct: DirectOption = False,
    store: StoreOption = DEFAULT_STORE,
) -> None:
    """Run a suite in past releases. Each is compared with the one before."""
    from etdrift.history.storage.store import Store
    from etdrift.pipeline.backfill import plan_backfill
    from etdrift.report.terminal.backfill import print_backfill

    options = run_options(suite, store, model, target, jobs, toolchains=tuple(toolchain or ()))
    plan_backfill(options)  # so that a mistake is reported before Prefect starts
    with backfill_runner(options, direct) as run_backfill:
        result = run_backfill(options)
    print_backfill(result, Store.open(options.store))
    raise typer.Exit(result.exit_status())
