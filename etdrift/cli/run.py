"""`etdrift run`."""

from pathlib import Path
from typing import Annotated

import typer

from etdrift.cli.execution import (
    DirectOption,
    JobsOption,
    ModelOption,
    SuiteArgument,
    TargetOption,
    run_options,
    suite_runner,
)
from etdrift.cli.options import DEFAULT_STORE, StoreOption
from etdrift.vocabulary import FailOn


def run(
    suite: SuiteArgument,
    model: ModelOption = None,
    target: TargetOption = None,
    toolchain: Annotated[
        list[str] | None,
        typer.Option(
            metavar="X", help="In place of the suite's: one of its names, a release, or a Python's path."
        ),
    ] = None,
    tag: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Only models with this tag.")] = None,
    jobs: JobsOption = None,
    direct: DirectOption = False,
    resume: Annotated[
        bool, typer.Option("--resume", help="Finish the suite's latest interrupted run.")
    ] = False,
    against: Annotated[
        Path | None,
        typer.Option(metavar="STORE", help="Take baselines and triage from this store, read-only."),
    ] = None,
    fail_on: Annotated[
        list[FailOn] | None,
        typer.Option(help="Exit 1 on any failure (the default), on new ones, or on skips too."),
    ] = None,
    store: StoreOption = DEFAULT_STORE,
) -> None:
    """Runs a suite, and records it in history."""
    from etdrift.history.store import Store
    from etdrift.report.terminal import print_summary

    options = run_options(
        suite,
        store,
        model,
        target,
        jobs,
        toolchains=tuple(toolchain or ()),
        tags=tuple(tag or ()),
        resume=resume,
        against=against and against.expanduser().absolute(),
    )
    with suite_runner(options, direct) as run_suite:
        summary = run_suite(options)
    print_summary(summary, Store.open(options.store))
    raise typer.Exit(summary.exit_status(frozenset(fail_on or [FailOn.ANY])))
