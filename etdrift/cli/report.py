"""`etdrift report`."""

from pathlib import Path
from typing import Annotated

import typer

from etdrift.cli.options import DEFAULT_STORE, RunArgument, StoreOption, SuiteOption


def report(
    output: Annotated[
        Path,
        typer.Option("--output", "-o", metavar="FILE", help="HTML; or Markdown for .md, and JUnit for .xml."),
    ],
    run: RunArgument = None,
    suite: SuiteOption = None,
    store: StoreOption = DEFAULT_STORE,
) -> None:
    """Write a run as one HTML page that needs no network."""
    from etdrift.history.queries.summary import read_run
    from etdrift.history.storage.store import Store

    opened = Store.open(store)
    summary = read_run(opened, run, suite)
    match output.suffix.lower():
        case ".md":
            from etdrift.report.markdown import summary_markdown
            from etdrift.report.output import write_output

            write_output(output, summary_markdown(summary).encode())
        case ".xml":
            from etdrift.report.junit import write_junit

            write_junit(summary, output)
        case _:
            from etdrift.report.html.page import write_report

            write_report(opened, summary.run_id, output)
    typer.echo(f"Wrote run {summary.run_id} of {summary.run.suite} to {output}", err=True)
