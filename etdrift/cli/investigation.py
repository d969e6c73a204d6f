"""`etdrift repro`, `advise`, `backfill` and `bisect`, which find out why and since when a case fails."""

import json
from itertools import count
from pathlib import Path
from typing import Annotated

import typer

from etdrift.cli import params
from etdrift.errors import stoppable
from etdrift.findings import Kind
from etdrift.history.storage.store import Store


def repro(
    model: params.ModelArgument,
    target: params.TargetArgument,
    output: Annotated[
        Path | None, typer.Option(metavar="DIR", help="A new or empty folder. By default, a new one here.")
    ] = None,
    run: Annotated[
        str | None,
        typer.Option("--run", metavar="RUN", help="Take the failure from this run, not the latest."),
    ] = None,
    kind: Annotated[
        Kind | None,
        typer.Option("--kind", metavar="KIND", help="Which of the case's failures. By default, the gravest."),
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Write over the files of a folder.")] = False,
    no_shrink: Annotated[
        bool, typer.Option("--no-shrink", help="For an error or a crash, keep the whole model.")
    ] = False,
    suite: params.SuiteOption = None,
    toolchain: params.ToolchainOption = None,
    store: params.StoreOption = params.DEFAULT_STORE,
) -> None:
    """Write a script that shows a case's failure. It needs only torch and ExecuTorch."""
    from etdrift.history.queries.case_details import find_case
    from etdrift.hunts.reproducers import shrunk_case
    from etdrift.report.terminal.text import print_sections, text
    from etdrift.repro.search import reproduce

    stored = find_case(Store.open(store), model, target, suite, toolchain, run)
    with stoppable("stopped before the reproducer was finished"):
        folder = output.expanduser() if output else _new_folder(f"bug-{model}-{target}")
        reproduction = reproduce(stored, folder, kind, force, None if no_shrink else shrunk_case)
    head, *lines = reproduction.summary()
    style = "bold green" if reproduction.shown else "bold red"
    print_sections([[text(head, style), *(text(f"  {line}") for line in lines)]])
    raise typer.Exit(0 if reproduction.shown else 3)


def _new_folder(name: str) -> Path:
    numbered = (Path(name if number == 1 else f"{name}-{number}") for number in count(1))
    return next(path for path in numbered if not path.exists())


def advise(
    suite: params.SuiteArgument,
    model: params.ModelOption = None,
    target: params.TargetOption = None,
    toolchain: Annotated[
        str | None, typer.Option(metavar="X", help="The toolchain to use, in place of the suite's.")
    ] = None,
    metric: Annotated[
        float | None, typer.Option(metavar="X", help="The least metric to reach, such as 0.95 for top-1.")
    ] = None,
    float_sqnr_db: Annotated[
        float | None, typer.Option(metavar="DB", help="The least SQNR against eager, on the worst sample.")
    ] = None,
    top1_agreement: Annotated[
        float | None,
        typer.Option(
            metavar="SHARE", help="The least share of predictions that are eager's. It needs no labels."
        ),
    ] = None,
    time_budget: Annotated[
        float,
        typer.Option(metavar="SECONDS", help="The time for measuring and searching. Builds come on top."),
    ] = 300,
    output_format: params.FormatOption = "text",
    store: params.StoreOption = params.DEFAULT_STORE,
) -> None:
    """Find the cheapest way to mend an int8 model's accuracy. The goal is by default its `limits`."""
    from etdrift.advice import adviser
    from etdrift.advice.result import print_advice
    from etdrift.compare.sensitivity import Goal

    with stoppable("stopped before there was any advice"):
        advice = adviser.advise(
            suite, model, target, toolchain, Goal(float_sqnr_db, metric, top1_agreement), time_budget
        )
    if output_format == "json":
        print(json.dumps(advice.to_dict(), indent=2))
    else:
        print_advice(advice)
    raise typer.Exit(0 if advice.met else 1)


def backfill(
    suite: params.SuiteArgument,
    toolchain: Annotated[
        list[str] | None,
        typer.Option(
            metavar="X",
            help="A release, one of the suite's, or a Python's path. By default, all of the suite's.",
        ),
    ] = None,
    model: params.ModelsOption = None,
    target: params.TargetsOption = None,
    jobs: params.JobsOption = None,
    direct: params.DirectOption = False,
    store: params.StoreOption = params.DEFAULT_STORE,
) -> None:
    """Run a suite in past releases. Each is compared with the one before."""
    from etdrift.cli.execution import INTERRUPTED, run_flow, run_options
    from etdrift.pipeline import backfill as pipeline
    from etdrift.report.terminal.comparisons import print_backfill

    options = run_options(suite, store, models=model, targets=target, toolchains=toolchain, jobs=jobs)
    pipeline.plan_backfill(options)  # so that a mistake is reported before Prefect starts
    with stoppable(INTERRUPTED):
        result = pipeline.backfill(options) if direct else run_flow("backfill", options)
    print_backfill(result, Store.open(options.store))
    raise typer.Exit(result.exit_status())


def bisect(
    suite: params.SuiteArgument,
    good: Annotated[str, typer.Option(metavar="X", help="A toolchain or commit in which the case works.")],
    bad: Annotated[str, typer.Option(metavar="X", help="One in which it fails.")],
    model: params.ModelOption = None,
    target: params.TargetOption = None,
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
            metavar="COMMAND", help="A command that builds each commit. A commit where it fails is skipped."
        ),
    ] = None,
    jobs: params.JobsOption = None,
    direct: params.DirectOption = False,
    store: params.StoreOption = params.DEFAULT_STORE,
) -> None:
    """Find the first release or commit in which a case fails."""
    from etdrift.cli.execution import INTERRUPTED, run_flow, run_options
    from etdrift.pipeline.bisection.ranges import (
        are_commits,
        bisect_commits,
        bisect_toolchains,
        check_bisection,
    )
    from etdrift.report.terminal.comparisons import print_bisection

    models, targets = [model] if model else None, [target] if target else None
    options = run_options(suite, store, models=models, targets=targets, toolchains=toolchain, jobs=jobs)
    if of_commits := bool(repository or build or are_commits(suite, good, bad)):
        with stoppable("interrupted; the finished runs are in history"):
            result = bisect_commits(options, good, bad, repository and repository.expanduser(), build)
    else:
        check_bisection(options, good, bad)  # so that a mistake is reported before Prefect starts
        with stoppable(INTERRUPTED):
            ends = options, good, bad
            result = bisect_toolchains(*ends) if direct else run_flow("bisect", *ends)
    print_bisection(result, Store.open(options.store), of_commits=of_commits)
    raise typer.Exit(result.exit_status())
