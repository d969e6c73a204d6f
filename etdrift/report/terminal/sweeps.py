"""A backfill and a bisection, for the terminal."""

from collections.abc import Iterator

from rich.text import Text

from etdrift.findings import Kind
from etdrift.history.queries.summary import CaseSummary
from etdrift.history.queries.sweeps import Backfill, BackfillStep, Bisection, BisectionVerdict
from etdrift.history.storage.redaction import redact
from etdrift.history.storage.store import Store
from etdrift.report import wording
from etdrift.report.notes import fixed_what
from etdrift.report.terminal.text import OUTCOME_STYLES, Cell, columns, print_sections, text
from etdrift.vocabulary import Triage

_STYLES = {BisectionVerdict.GOOD: "green", BisectionVerdict.BAD: "red", BisectionVerdict.UNTESTABLE: "yellow"}


def print_backfill(backfill: Backfill, store: Store) -> None:
    flag = wording.store_flag(store)
    hints = ("One run in full: etdrift show RUN", 'Every change: etdrift sql "SELECT * FROM drift"')
    ending = [text(each + flag, "dim") for each in hints]
    print_sections([_outcomes(backfill), *map(_news, backfill.steps), ending])


def print_bisection(bisection: Bisection, store: Store, *, of_commits: bool = False) -> None:
    """A bisection of commits offers no reproducer, since the commits' files are gone by now."""
    good, bad, flag = bisection.last_good, bisection.first_bad, wording.store_flag(store)
    rows: list[list[str | Text]] = [
        [step.name, text(step.verdict, _STYLES[step.verdict]), redact(step.note).partition("\n")[0]]
        for step in bisection.steps
    ]
    lines: list[Text] = [text(f"From {bisection.span[0]} to {bisection.span[-1]}", "bold")]
    for finding in bisection.failures:
        lines += [text(f"  {line}") for line in f"{finding.kind}: {finding.message}".splitlines()]
        if finding.triage is Triage.FLAKY:
            lines.append(text("  this failure comes and goes, so a good one may only have been lucky"))
    lines.append(text(f"  changed: {bisection.changes}"))
    lines.append(text(f"  compare: etdrift diff {good.owner.run_id} {bad.owner.run_id}{flag}", "dim"))
    if not of_commits and (command := wording.next_commands(bad).get("reproduce")):
        lines.append(text(f"  reproduce: {command}{flag}", "dim"))
    print_sections(
        [
            [text(f"Bisection of {bad.key.model} / {bad.key.target}", "bold")],
            columns(["commit" if of_commits else "toolchain", "verdict", ""], rows),
            lines,
            [text(bisection.conclusion, "bold")],
        ]
    )


def _outcomes(backfill: Backfill) -> list[Text]:
    rows: dict[tuple[str, str], list[Cell]] = {}
    for column, step in enumerate(backfill.steps):
        for case in step.summary.cases if step.summary else ():
            cells = rows.setdefault(case.key[:2], ["-"] * len(backfill.steps))
            cells[column] = text(wording.outcome(case), OUTCOME_STYLES[wording.outcome(case)])
    header = ["model", "target", *(step.toolchain for step in backfill.steps)]
    return columns(header, [[*pair, *cells] for pair, cells in rows.items()])


def _news(step: BackfillStep) -> list[Text]:
    if step.summary is None:
        return [text(f"{step.toolchain}: not run", "bold red"), text(redact(f"  {step.problem}"))]
    by_cause: dict[str | None, list[Text]] = {}
    for case in step.summary.cases:
        for cause, label, what in _changes(case):
            line = f"  {label:<7} {case.key.model} / {case.key.target}   {what}"
            by_cause.setdefault(cause, []).append(text(line.partition("\n")[0]))
    title = text(f"{step.toolchain}: {wording.tally(step.summary)}", "bold")
    lines = [Text.assemble(title, text(f"   run {step.summary.run_id}", "dim")), *by_cause.pop(None, [])]
    for cause, group in by_cause.items():
        lines += [text(f"  changed: {wording.explained(str(cause))}"), *(Text("  ") + each for each in group)]
    return lines


def _changes(case: CaseSummary) -> Iterator[tuple[str | None, str, str]]:
    """The cause, a label and the text of each thing that the toolchain before did not have."""
    for finding in case.failures:
        if finding.triage is not Triage.KNOWN and finding.since_run_id in (None, case.owner.run_id):
            yield finding.cause, "fails", f"{finding.kind}: {finding.message}"
    for fix in case.fixes:
        yield fix.fixed_by, "fixed", fixed_what(fix)
    for notice in case.notices:
        if notice.kind is not Kind.UNCHECKED:
            yield notice.cause, "notice", f"{notice.kind}: {notice.message}"
    if case.row.skip_reason:
        yield None, "skipped", case.row.skip_reason
