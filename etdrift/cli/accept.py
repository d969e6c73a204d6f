"""`etdrift accept`."""

from typing import Annotated

import typer

from etdrift.cli.options import DEFAULT_STORE, RunArgument, StoreOption, SuiteOption, ToolchainOption


def accept(
    reason: Annotated[str, typer.Option("--reason", metavar="TEXT", help="Why these results are right.")],
    run: RunArgument = None,
    models: Annotated[
        list[str] | None, typer.Option("--model", metavar="NAME", help="Only this model; a glob, repeatable.")
    ] = None,
    targets: Annotated[
        list[str] | None,
        typer.Option("--target", metavar="NAME", help="Only this target; a glob, repeatable."),
    ] = None,
    suite: SuiteOption = None,
    toolchain: ToolchainOption = None,
    store: StoreOption = DEFAULT_STORE,
) -> None:
    """Make a run the baseline that later runs are held to."""
    from etdrift.history import acceptance
    from etdrift.history.storage.store import Store
    from etdrift.report.terminal.text import print_sections, text
    from etdrift.report.wording import counted

    selection = acceptance.Selection(models or (), targets or (), toolchain, suite)
    done = acceptance.accept(Store.open(store), run, selection, reason)
    lines = [f"{done.by} made run {done.run_id} the baseline of {counted(len(done.accepted), 'case')}"]
    for case in done.accepted:
        for finding in case.regressions:
            if finding.kind.traits.from_history:
                lines.append(f"  {case.key}   settled: {finding.message}")
            else:
                lines.append(
                    f"  {case.key}   still has {finding.kind}, which only `expected` in the suite excuses"
                )
    lines += [f"  {case.key}   did not execute, so it keeps its baseline" for case in done.unmeasured]
    print_sections([[text(line) for line in lines]])
