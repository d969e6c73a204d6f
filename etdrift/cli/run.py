"""`etdrift run`."""

import os
from pathlib import Path
from typing import Annotated

import typer

from etdrift.cli.execution import (
    DaskOption,
    DirectOption,
    JobsOption,
    ModelOption,
    SuiteArgument,
    TargetOption,
    check_dask,
    run_options,
    suite_runner,
)
from etdrift.cli.options import DEFAULT_STORE, StoreOption
from etdrift.errors import UserError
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
    dask: DaskOption = None,
    resume: Annotated[
        bool, typer.Option("--resume", help="Finish the suite's latest interrupted run.")
    ] = False,
    against: Annotated[
        Path | None,
        typer.Option(metavar="STORE", help="Take baselines and triage from this store, read-only."),
    ] = None,
    fail_on: Annotated[
        list[FailOn] | None,
        typer.Option(
            metavar="WHAT",
            help="Exit 1 on `any` failure (the default), on `new` ones, or on `skipped` cases too.",
        ),
    ] = None,
    junit: Annotated[Path | None, typer.Option(metavar="FILE", help="Write JUnit XML here.")] = None,
    markdown: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write the summary here, as Markdown.")
    ] = None,
    store: StoreOption = DEFAULT_STORE,
) -> None:
    """Run a suite, and record it in history."""
    from etdrift.history.storage.store import Store
    from etdrift.report.terminal.summary import print_summary

    check_dask(dask, direct)
    for flag, path in (("--junit", junit), ("--markdown", markdown)):
        if path:
            _check_writable(flag, path.expanduser().absolute())
    options = run_options(
        suite,
        store,
        model,
        target,
        jobs,
        toolchains=tuple(toolchain or ()),
        tags=tuple(tag or ()),
        resume=resume,
        dask=dask,
        against=against and against.expanduser().absolute(),
    )
    with suite_runner(options, direct) as run_suite:
        summary = run_suite(options)
    print_summary(summary, Store.open(options.store))
    if junit:
        from etdrift.report.junit import write_junit

        write_junit(summary, junit)
    if markdown:
        from etdrift.report.markdown import summary_markdown
        from etdrift.report.output import write_output

        write_output(markdown, summary_markdown(summary).encode())
    raise typer.Exit(summary.exit_status(frozenset(fail_on or [FailOn.ANY])))


def _check_writable(flag: str, path: Path) -> None:
    """Before the run, which may take hours. Missing folders will be made."""
    nearest = next(each for each in (path, *path.parents) if os.access(each, os.F_OK))
    if nearest == path and path.is_dir():
        raise UserError(f"{flag} takes a file, and {path} is a folder")
    if nearest != path and not nearest.is_dir():
        raise UserError(f"{flag}: cannot write {path}, since {nearest} is a file")
    written = path.resolve().parent if nearest == path and path.is_file() else nearest
    if not os.access(written, os.W_OK):
        raise UserError(f"{flag}: cannot write to {written}; name a file in a folder that you can write")
