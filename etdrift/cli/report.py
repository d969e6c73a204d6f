"""`etdrift report`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from etdrift.cli.options import DEFAULT_STORE, RunArgument, StoreOption, SuiteOption
from etdrift.errors import UserError

if TYPE_CHECKING:
    from etdrift.history.storage.store import Store


def report(
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE", help="HTML; or Markdown for .md, and JUnit for .xml."),
    ] = None,
    run: RunArgument = None,
    site: Annotated[
        Path | None,
        typer.Option("--site", metavar="DIR", help="Write or update the pages of the whole history."),
    ] = None,
    suite: SuiteOption = None,
    store: StoreOption = DEFAULT_STORE,
) -> None:
    """Write a run as one page, or all of history as a site. Neither needs a network."""
    from etdrift.history.storage.store import Store

    if not (output or site):
        raise UserError("give --output FILE for one run, or --site DIR for the whole history")
    if not output and (run or suite):
        raise UserError("a site has every suite and run; a run's name and --suite go with --output")
    opened = Store.open(store)
    if output:
        _write_run(opened, run, suite, output)
    if site:
        from etdrift.report.site.building import write_site

        typer.echo(f"Wrote {write_site(opened, site):,} files; open {site / 'index.html'}", err=True)


def _write_run(opened: "Store", run: str | None, suite: str | None, output: Path) -> None:
    from etdrift.history.queries.summary import read_run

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
