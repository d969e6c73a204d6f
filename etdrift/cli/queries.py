"""`etdrift show`, `diff`, `trend`, `sql` and `report`, which only read history."""

from pathlib import Path
from typing import Annotated

import typer

from etdrift.cli import params
from etdrift.errors import UserError
from etdrift.history.storage.store import Store
from etdrift.report.terminal.rows import RowFormat, print_rows

RunOrCase = Annotated[
    str,
    typer.Argument(
        help="A run: its id, the start or end of that, `latest` or `previous`. "
        "Or a case: MODEL/TARGET for its latest result, or RUN:MODEL/TARGET."
    ),
]


def show(
    run: params.RunArgument = None,
    suite: params.SuiteOption = None,
    everything: Annotated[bool, typer.Option("--all", help="Print long lists and messages in full.")] = False,
    store: params.StoreOption = params.DEFAULT_STORE,
) -> None:
    """Show what failed in a run, since when, and what changed."""
    from etdrift.history.queries.summary import read_run
    from etdrift.report.terminal.summary import print_summary

    opened = Store.open(store)
    print_summary(read_run(opened, run, suite), opened, everything=everything)


def diff(before: RunOrCase, after: RunOrCase, store: params.StoreOption = params.DEFAULT_STORE) -> None:
    """Compare two runs, or two cases layer by layer."""
    from etdrift.history.queries.case_pairs import names_a_case, pair_cases
    from etdrift.history.queries.differences import diff_runs
    from etdrift.report.terminal.case_pairs import print_case_pair
    from etdrift.report.terminal.comparisons import print_diff

    if names_a_case(before) or names_a_case(after):
        print_case_pair(pair_cases(Store.open(store), before, after))
    else:
        print_diff(diff_runs(Store.open(store), before, after))


def trend(
    model: params.ModelArgument,
    target: params.TargetArgument,
    layer: Annotated[
        str | None,
        typer.Option("--layer", metavar="PATH", help="Show this module's figures, and not the outputs'."),
    ] = None,
    figures: Annotated[
        list[str] | None,
        typer.Option("--figure", metavar="COLUMN", help="Only this figure, such as pte_bytes; repeatable."),
    ] = None,
    suite: params.SuiteOption = None,
    toolchain: params.ToolchainOption = None,
    everything: Annotated[bool, typer.Option("--all", help="List every run, not only the changes.")] = False,
    row_format: Annotated[
        RowFormat, typer.Option("--format", help="CSV and JSON have a row for every run.")
    ] = RowFormat.TABLE,
    store: params.StoreOption = params.DEFAULT_STORE,
) -> None:
    """Show a case's figures over time, with each change's cause."""
    from etdrift.history.queries.trends import chosen_figures, read_trend
    from etdrift.report.terminal.comparisons import print_trend, print_trend_rows

    found = read_trend(Store.open(store), model, target, layer, suite, toolchain)
    chosen = chosen_figures(found, figures or ())
    if row_format is RowFormat.TABLE:
        print_trend(found, chosen, everything=everything)
    else:
        print_trend_rows(found, chosen, row_format)


def sql(
    query: Annotated[str, typer.Argument(help="One query in DuckDB's SQL. SHOW TABLES lists the views.")],
    row_format: params.RowFormatOption = RowFormat.TABLE,
    store: params.StoreOption = params.DEFAULT_STORE,
) -> None:
    """Ask history a question in read-only SQL."""
    from etdrift.history.queries.user_sql import ask
    from etdrift.history.storage.runs import reading

    with reading(Store.open(store)) as database:
        answer = ask(database, query)
        print_rows(answer.columns, answer.rows, row_format)


def report(
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE", help="HTML; or Markdown for .md, and JUnit for .xml."),
    ] = None,
    run: params.RunArgument = None,
    site: Annotated[
        Path | None,
        typer.Option("--site", metavar="DIR", help="Write or update the pages of the whole history."),
    ] = None,
    suite: params.SuiteOption = None,
    store: params.StoreOption = params.DEFAULT_STORE,
) -> None:
    """Write a run as one page, or all of history as a site. Neither needs a network."""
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


def _write_run(opened: Store, run: str | None, suite: str | None, output: Path) -> None:
    from etdrift.history.queries.summary import read_run
    from etdrift.report.files import ReportFiles, write_output
    from etdrift.report.markdown import summary_markdown
    from etdrift.report.wording import store_flag

    summary = read_run(opened, run, suite)
    match output.suffix.lower():
        case ".md":
            write_output(output, summary_markdown(summary, store_flag(opened)).encode())
        case ".xml":
            ReportFiles(junit=output).write(summary, opened)
        case _:
            from etdrift.report.html.page import write_report

            write_report(opened, summary.run_id, output)
    typer.echo(f"Wrote run {summary.run_id} of {summary.run.suite} to {output}", err=True)
