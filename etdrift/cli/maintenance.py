"""`etdrift accept`, `drop` and `prune`, which change history."""

import sys
from collections import Counter
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Annotated

import typer
from rich.filesize import decimal

from etdrift.cli import params
from etdrift.errors import UserError
from etdrift.history.storage.store import Store
from etdrift.report.terminal.text import print_sections, text

if TYPE_CHECKING:
    from etdrift.history.storage.database import Database
    from etdrift.history.storage.dropping import Drop

_LISTED = 20
_MOST_DAYS = 36_500
_YesOption = Annotated[bool, typer.Option("--yes", help="Go ahead without asking.")]


def accept(
    reason: Annotated[str, typer.Option("--reason", metavar="TEXT", help="Why these results are right.")],
    run: params.RunArgument = None,
    models: params.ModelsOption = None,
    targets: params.TargetsOption = None,
    suite: params.SuiteOption = None,
    toolchain: params.ToolchainOption = None,
    store: params.StoreOption = params.DEFAULT_STORE,
) -> None:
    """Make a run the baseline that later runs are compared with."""
    from etdrift.history import acceptance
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


def drop(
    runs: Annotated[
        list[str] | None, typer.Argument(metavar="[RUN]...", help="Runs, named as for `etdrift show`.")
    ] = None,
    before: Annotated[
        datetime | None,
        typer.Option(
            "--before", formats=["%Y-%m-%d"], metavar="DATE", help="Every run before this day, in UTC."
        ),
    ] = None,
    suite: params.SuiteOption = None,
    yes: _YesOption = False,
    store: params.StoreOption = params.DEFAULT_STORE,
) -> None:
    """Remove runs from history. It first lists what would go, and asks."""
    from etdrift.history.storage.dropping import carry_out
    from etdrift.history.storage.runs import reading
    from etdrift.report.wording import counted

    if bool(runs) == bool(before):
        raise UserError("name the runs to drop, or give --before a date such as 2026-03-01, but not both")
    with reading(Store.open(store)) as database:
        planned = _plan(database, runs or [], before, suite)
        print_sections([list(map(text, section)) for section in _describe(planned)])
        if not planned.runs:
            print("There is nothing to remove")
            return
        what = f"{counted(len(planned.cases), 'case')} of {counted(len(planned.runs), 'run')}"
        if not (yes or (sys.stdin.isatty() and typer.confirm(f"Remove {what} for good?", err=True))):
            print(f"Nothing was removed; --yes removes {what}")
            return
        if _plan(database, runs or [], before, suite) != planned:
            raise UserError("history changed while the question stood, and nothing was removed; ask again")
        carry_out(database, planned)
    print(f"Removed {what}")


def _plan(database: "Database", names: list[str], before: datetime | None, suite: str | None) -> "Drop":
    from etdrift.history.storage.dropping import plan_drop
    from etdrift.history.storage.runs import find_run, list_runs, unsettled_runs

    if not all(name.strip() for name in names):
        raise UserError("a run's name is empty; give its id, or `latest`")
    runs = list(dict.fromkeys(find_run(database, name, suite) for name in names))
    if before:
        find_run(database, None, suite)  # says so if the suite has none
        runs = [run for run in list_runs(database, suite) if run.started_at < before.replace(tzinfo=UTC)]
    if live := unsettled_runs(database.store) & {run.run_id for run in runs}:
        raise UserError(f"run {min(live)} is still going; stop it, or wait for its end")
    return plan_drop(database, sorted(runs, key=lambda run: run.started_at), keep_latest=bool(before))


def _describe(planned: "Drop") -> list[list[str]]:
    from etdrift.report.wording import counted

    cases, whole = Counter(owner.run_id for owner in planned.cases), planned.whole_runs
    removed = [
        f"  {run.run_id}  {run.started_at:%Y-%m-%d}  {run.suite}: "
        + ("the run, with " if run.run_id in whole else "")
        + counted(cases[run.run_id], "case")
        for run in planned.runs
    ]
    kept = [f"  {owner.run_id}  {owner.key}: {reason}" for owner, reason in planned.kept.items()]
    sections = {"To remove, with their logs and programs": removed, "To keep, for what each holds": kept}
    return [
        [title, *lines[:_LISTED], *([f"  and {len(lines) - _LISTED:,} more"] if len(lines) > _LISTED else [])]
        for title, lines in sections.items()
        if lines
    ]


def prune(
    older_than: Annotated[
        int | None,
        typer.Option(
            "--older-than",
            metavar="DAYS",
            min=0,
            max=_MOST_DAYS,
            help="Use this age in place of each suite's `retention_days`.",
        ),
    ] = None,
    yes: _YesOption = False,
    store: params.StoreOption = params.DEFAULT_STORE,
) -> None:
    """Delete expired programs, logs and tensors. It first lists them, and asks. Rows stay."""
    from etdrift.history.storage.artifacts import delete, expired_artifacts
    from etdrift.history.storage.runs import reading

    opened = Store.open(store)
    with reading(opened) as database:
        expired = expired_artifacts(database, older_than)
        if not expired:
            print("Nothing has expired")
            return
        for each in expired:
            print(f"{decimal(each.size):>10}  {each.path.relative_to(opened.path)}")
        total = decimal(sum(each.size for each in expired))
        if not (yes or (sys.stdin.isatty() and typer.confirm(f"Delete these {total}?", err=True))):
            print(f"Nothing was deleted; --yes frees {total}")
            return
        # A run may have come to need one of them while we waited for the answer.
        agreed = set(expired)
        with opened.writing():
            delete([each for each in expired_artifacts(database, older_than) if each in agreed])
    print(f"Freed {total}")
