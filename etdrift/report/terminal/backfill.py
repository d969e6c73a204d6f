"""A backfill, for the terminal."""

from collections.abc import Iterator

from rich.text import Text

from etdrift.findings import Kind
from etdrift.history.queries.summary import CaseSummary
from etdrift.history.queries.sweeps import Backfill, BackfillStep
from etdrift.history.storage.redaction import redact
from etdrift.history.storage.store import Store
from etdrift.report import wording
from etdrift.report.terminal.grid import OUTCOME_STYLES
from etdrift.report.terminal.text import Cell, columns, print_sections, text
from etdrift.vocabulary import Triage


def print_backfill(backfill: Backfill, store: Store) -> None:
    flag = wording.store_flag(store)
    print_sections(
        [
            _outcomes(backfill),
            *(_news(step) for step in backfill.steps),
            [
                text(f"One run in full: etdrift show RUN{flag}", "dim"),
                text(f'Every change: etdrift sql "SELECT * FROM drift"{flag}', "dim"),
            ],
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
        where = f" in layer {fix.finding.layer}" if fix.finding.layer else ""
        yield fix.cause, "fixed", f"{fix.finding.kind}{where}"
    for notice in case.notices:
        if notice.kind is not Kind.UNCHECKED:
            yield notice.cause, "notice", f"{notice.kind}: {notice.message}"
    if case.row.skip_reason:
        yield None, "skipped", case.row.skip_reason
