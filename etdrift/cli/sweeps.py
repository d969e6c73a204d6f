"""`etdrift backfill` and `bisect`, which run a suite in several toolchains or commits."""

from pathlib import Path
from typing import Annotated

import typer

from etdrift.cli.execution import INTERRUPTED, run_flow, run_options, stoppable
from etdrift.cli.options import (
    DEFAULT_STORE,
    DirectOption,
    JobsOption,
    ModelOption,
    ModelsOption,
    StoreOption,
    SuiteArgument,
    TargetOption,
    TargetsOption,
)
from etdrift.history.storage.store import Store


def backfill(
    suite: SuiteArgument,
    toolchain: Annotated[
        list[str] | None,
        typer.Option(
            metavar="X",
            help="A release, one of the suite's, or a Python's path. By default, all of the suite's.",
        ),
    ] = None,
    model: ModelsOption = None,
    target: TargetsOption = None,
    jobs: JobsOption = None,
    direct: DirectOption = False,
    store: StoreOption = DEFAULT_STORE,
) -> None:
    """Run a suite in past releases. Each is compared with the one before."""
    from etdrift.pipeline import backfill as pipeline
    from etdrift.report.terminal.comparisons import print_backfill

    options = run_options(suite, store, model, target, jobs, toolchains=tuple(toolchain or ()))
    pipeline.plan_backfill(options)  # so that a mistake is reported before Prefect starts
    with stoppable(INTERRUPTED):
        result = pipeline.backfill(options) if direct else run_flow("backfill", options)
    print_backfill(result, Store.open(options.store))
    raise typer.Exit(result.exit_status())


def bisect(
    suite: SuiteArgument,
    good: Annotated[str, typer.Option(metavar="X", help="A toolchain or commit in which the case works.")],
    bad: Annotated[str, typer.Option(metavar="X", help="One in which it fails.")],
    model: ModelOption = None,
    target: TargetOption = None,
    toolchain: Annotated[
        list[str] | None,
        typer.Option(metavar="X", help="The toolchains to search, in order, in place of the releases."),
    ] = None,
    repository: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Search this git checkout's commits, such as ExecuTorch's."),
    ] = None,
    build: Annotated[
        str | None,
        typer.Option(
            metavar="COMMAND", help="Run in each commit's files first. If it fails, that is skipped."
        ),
    ] = None,
    jobs: JobsOption = None,
    direct: DirectOption = False,
    store: StoreOption = DEFAULT_STORE,
) -> None:
    """Find the first release, toolchain or commit in which a case fails."""
    from etdrift.pipeline.bisection import toolchains
    from etdrift.pipeline.bisection.commits import are_commits, bisect_commits
    from etdrift.report.terminal.comparisons import print_bisection

    models, targets = [model] if model else None, [target] if target else None
    options = run_options(suite, store, models, targets, jobs, toolchains=tuple(toolchain or ()))
    if of_commits := bool(repository or build or are_commits(suite, good, bad)):
        with stoppable("interrupted; the finished runs are in history"):
            result = bisect_commits(options, good, bad, repository and repository.expanduser(), build)
    else:
        toolchains.check_bisection(options, good, bad)  # so that a mistake is reported before Prefect starts
        with stoppable(INTERRUPTED):
            result = (
                toolchains.bisect(options, good, bad) if direct else run_flow("bisect", options, good, bad)
            )
    print_bisection(result, Store.open(options.store), of_commits=of_commits)
    raise typer.Exit(result.exit_status())
