"""`etdrift run` and `serve`, which run suites: now, or on a schedule and on demand."""

from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from etdrift.cli import params
from etdrift.errors import UserError
from etdrift.history.storage.store import Store
from etdrift.support.scratch import scratch_folder
from etdrift.vocabulary import FailOn


def run(
    suite: params.SuiteArgument,
    model: params.ModelsOption = None,
    target: params.TargetsOption = None,
    toolchain: Annotated[
        list[str] | None,
        typer.Option(
            metavar="X", help="Use this toolchain: a name in the suite, a release, or the path of a Python."
        ),
    ] = None,
    tag: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Only models with this tag.")] = None,
    jobs: params.JobsOption = None,
    direct: params.DirectOption = False,
    dask: params.DaskOption = None,
    resume: Annotated[
        bool, typer.Option("--resume", help="Finish the suite's latest interrupted run.")
    ] = False,
    against: Annotated[
        Path | None,
        typer.Option(metavar="STORE", help="Compare with the history in this store, and leave it unchanged."),
    ] = None,
    changed: Annotated[
        bool,
        typer.Option("--changed", help="Run only the cases that could have changed since their last result."),
    ] = False,
    fail_on: Annotated[
        list[FailOn] | None,
        typer.Option(
            metavar="WHAT",
            help="Exit 1 on `any` failure (the default), on `new` ones, or also on `skipped` cases "
            "or `unchecked` ones, where a check did not run or left something out.",
        ),
    ] = None,
    junit: Annotated[Path | None, typer.Option(metavar="FILE", help="Write JUnit XML here.")] = None,
    markdown: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write the summary here, as Markdown.")
    ] = None,
    no_record: Annotated[
        bool, typer.Option("--no-record", help="Neither read nor write history, as `git bisect run` needs.")
    ] = False,
    output_format: params.FormatOption = "text",
    store: params.StoreOption = params.DEFAULT_STORE,
) -> None:
    """Run a suite, and record it in history."""
    from etdrift.cli import execution
    from etdrift.report.files import ReportFiles, run_json
    from etdrift.report.terminal.summary import print_summary

    execution.check_dask(dask, direct)
    if resume and no_record:
        raise UserError("--resume finishes a run in history; leave out --no-record")
    if changed and no_record and not against:
        raise UserError("--changed needs history: leave out --no-record, or name a store with --against")
    files = ReportFiles(junit, markdown)
    files.check_writable()
    options = execution.run_options(
        suite,
        store,
        models=model,
        targets=target,
        toolchains=toolchain,
        tags=tag,
        jobs=jobs,
        resume=resume,
        only_changed=changed,
        dask=dask,
        against=against and against.expanduser().absolute(),
    )
    with ExitStack() as stack:
        if no_record:
            options = replace(options, store=stack.enter_context(scratch_folder()) / "store", notifies=False)
        summary = execution.run_suite(options, direct)
        opened, status = Store.open(options.store), summary.exit_status(frozenset(fail_on or [FailOn.ANY]))
        recorded_in = None if no_record else opened
        if output_format == "json":
            print(run_json(opened, summary, status))
        else:
            print_summary(summary, recorded_in)
        files.write(summary, recorded_in)
    raise typer.Exit(status)


def serve(
    suites: Annotated[
        list[str],
        typer.Argument(metavar="SUITE...", help="Suite files, or smoke, nightly or operators."),
    ],
    port: Annotated[
        int,
        typer.Option(min=0, max=65535, metavar="N", help="The UI's port on 127.0.0.1. 0 takes a free one."),
    ] = 4200,
    jobs: params.JobsOption = None,
    dask: params.DaskOption = None,
    store: params.StoreOption = params.DEFAULT_STORE,
) -> None:
    """Run suites on their schedules and on demand. It serves the Prefect UI and the history's site."""
    from etdrift.cli import execution

    execution.serve(suites, store, port, jobs, dask)
