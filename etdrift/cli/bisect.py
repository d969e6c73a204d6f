"""`etdrift bisect`."""

from typing import Annotated

import typer

from etdrift.cli.execution import DirectOption, JobsOption, SuiteArgument, bisect_runner, run_options
from etdrift.cli.options import DEFAULT_STORE, StoreOption


def bisect(
    suite: SuiteArgument,
    good: Annotated[str, typer.Option(metavar="X", help="A toolchain in which the case works.")],
    bad: Annotated[str, typer.Option(metavar="X", help="A toolchain in which it fails.")],
    model: Annotated[str | None, typer.Option(metavar="NAME", help="The case's model.")] = None,
    target: Annotated[str | None, typer.Option(metavar="NAME", help="The case's target.")] = None,
    toolchain: Annotated[
        list[str] | None,
        typer.Option(metavar="X", help="The toolchains to search, in order, in place of the releases."),
    ] = None,
    jobs: JobsOption = None,
    direct: DirectOption = False,
    store: StoreOption = DEFAULT_STORE,
) -> None:
    """Find the first release or toolchain in which a case fails."""
    from etdrift.history.storage.store import Store
    from etdrift.pipeline.bisection import check_bisection
    from etdrift.report.terminal.bisect import print_bisection

    models, targets = [model] if model else None, [target] if target else None
    options = run_options(suite, store, models, targets, jobs, toolchains=tuple(toolchain or ()))
    check_bisection(options, good, bad)  # so that a mistake is reported before Prefect starts
    with bisect_runner(options, direct) as run_bisection:
        result = run_bisection(options, good, bad)
    print_bisection(result, Store.open(options.store))
    raise typer.Exit(result.exit_status())
