"""`etdrift bisect`."""

from pathlib import Path
from typing import Annotated

import typer

from etdrift.cli.execution import DirectOption, JobsOption, SuiteArgument, bisect_runner, run_options
from etdrift.cli.options import DEFAULT_STORE, StoreOption
from etdrift.cli.signals import stoppable


def bisect(
    suite: SuiteArgument,
    good: Annotated[str, typer.Option(metavar="X", help="A toolchain or commit in which the case works.")],
    bad: Annotated[str, typer.Option(metavar="X", help="One in which it fails.")],
    model: Annotated[str | None, typer.Option(metavar="NAME", help="The case's model.")] = None,
    target: Annotated[str | None, typer.Option(metavar="NAME", help="The case's target.")] = None,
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
    from etdrift.history.storage.store import Store
    from etdrift.pipeline.bisection.commits import Commits, are_commits, bisect_commits
    from etdrift.pipeline.bisection.toolchains import check_bisection
    from etdrift.report.terminal.bisect import print_bisection

    models, targets = [model] if model else None, [target] if target else None
    options = run_options(suite, store, models, targets, jobs, toolchains=tuple(toolchain or ()))
    if repository or build or are_commits(suite, good, bad):
        with stoppable("interrupted; the finished runs are in history"):
            found = bisect_commits(options, Commits(good, bad, repository and repository.expanduser(), build))
        print_bisection(found, Store.open(options.store), of_commits=True)
        raise typer.Exit(found.exit_status())
    check_bisection(options, good, bad)  # so that a mistake is reported before Prefect starts
    with bisect_runner(options, direct) as run_bisection:
        result = run_bisection(options, good, bad)
    print_bisection(result, Store.open(options.store))
    raise typer.Exit(result.exit_status())
