"""Runs beside each other, for the terminal: a backfill, a bisection, a diff and a trend."""

from collections.abc import Iterator, Sequence

from rich.text import Text

from etdrift.case import CaseKey
from etdrift.findings import Kind
from etdrift.history.queries.differences import CaseDifference, RunDifference
from etdrift.history.queries.figures import FIGURES, Figure, sparkline
from etdrift.history.queries.summary import CaseSummary
from etdrift.history.queries.sweeps import Backfill, BackfillStep, Bisection, BisectionVerdict
from etdrift.history.queries.trends import Point, Trend
from etdrift.history.storage.redaction import redact
from etdrift.history.storage.store import Store
from etdrift.report import wording
from etdrift.report.notes import fixed_what
from etdrift.report.terminal.rows import RowFormat, print_rows
from etdrift.report.terminal.text import OUTCOME_STYLES, Cell, columns, print_sections, text
from etdrift.report.wording import counted, explained
from etdrift.vocabulary import Triage

_STYLES = {BisectionVerdict.GOOD: "green", BisectionVerdict.BAD: "red", BisectionVerdict.UNTESTABLE: "yellow"}
_CHANGES_SHOWN = 40
_NOT_SHOWN = "not shown; --all lists every run"
_FIGURES = {
    **FIGURES,
    "local_sqnr_db": Figure("local_sqnr_db", "this layer alone", "dB", 1),
    "local_steps": Figure("local_steps", "this layer alone", "steps"),
}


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


def print_diff(difference: RunDifference) -> None:
    runs = []
    for side, run in (("before", difference.before), ("after", difference.after)):
        checkout = run.git_branch or "", (run.git_commit or "")[:8]
        runs.append([side, run.run_id, run.suite, f"{run.started_at:%Y-%m-%d %H:%M}", *checkout])
    tally = f"{counted(len(difference.differing), 'case')} changed, {difference.same} did not"
    if not (difference.differing or difference.same):
        tally = "The runs have no case in common. To compare two of their cases, give each as MODEL/TARGET"
    by_cause: dict[str, list[Text]] = {}
    for case in difference.differing:
        by_cause.setdefault(case.changes.cause, []).extend(_case_lines(case))
    print_sections(
        [
            columns(["", "run", "suite", "started (UTC)", "branch", "commit"], runs),
            *([text(f"Changed: {explained(cause)}", "bold"), *lines] for cause, lines in by_cause.items()),
            _only("Only before", difference.only_before),
            _only("Only after", difference.only_after),
            [text(tally, "bold")],
        ]
    )


def _case_lines(case: CaseDifference) -> list[Text]:
    statuses = dict.fromkeys((case.before.row.status, case.after.row.status))
    head = Text.assemble(
        text(f"  {case.after.owner.key}   "),
        Text(" -> ").join(text(each, OUTCOME_STYLES[each]) for each in statuses),
    )
    stage = [f"the build first differs at {case.changes.first_stage}"] if case.changes.first_stage else []
    return [head, *(text(f"      {detail}") for detail in (*case.details, *stage))]


def _only(title: str, keys: Sequence[CaseKey]) -> list[Text]:
    return [text(title, "bold"), *(text(f"  {key}") for key in keys)] if keys else []


def print_trend_rows(trend: Trend, chosen: Sequence[str], row_format: RowFormat) -> None:
    """If no figure is chosen it prints them all, so that a program gets the same columns for any case."""
    figures = chosen or list(trend.points[0].figures)
    own = {"suite": trend.suite, "model": trend.key.model, "target": trend.key.target}
    own |= {} if trend.layer is None else {"layer": trend.layer}
    first, last = ("run_id", "started_at", "toolchain", "executorch_version", "status"), ("delta_db", "cause")
    rows = (
        [
            *(getattr(point, name) for name in first),
            *own.values(),
            *(point.figures[name] for name in figures),
            *(getattr(point, name) for name in last),
        ]
        for point in trend.points
    )
    print_rows([*first, *own, *figures, *last], rows, row_format)


def print_trend(trend: Trend, chosen: Sequence[str] = (), *, everything: bool = False) -> None:
    what = "" if trend.layer is None else f", layer {trend.layer}"
    title = text(f"{trend.key} in {trend.suite}{what}: {counted(len(trend.points), 'run')}", "bold")
    rows = [_overview(trend, _FIGURES[name]) for name in chosen or trend.measured]
    lines = columns(["figure", "", "first", "worst", "last"], rows, right=(2, 3, 4)) if rows else []
    listed = chosen or [
        name for name in trend.measured if trend.layer or name in ("float_sqnr_db", "sqnr_db")
    ]
    shown = trend.points if everything else _turning_points(trend.points)
    hidden = 0 if everything else max(0, len(shown) - _CHANGES_SHOWN)
    note = [text(f"{counted(hidden, 'earlier change')} {_NOT_SHOWN}", "dim")] if hidden else []
    if len(trend.points) > 1 and not any(point.change for point in trend.points):
        note.append(text("Its values never changed"))
    elif not hidden and (quiet := len(trend.points) - len(shown)):
        note.append(text(f"{counted(quiet, 'run')} with no change {_NOT_SHOWN}", "dim"))
    print_sections([[title], lines, _table(shown[hidden:], listed), note])


def _overview(trend: Trend, figure: Figure) -> list[str]:
    values = [point.figures[figure.name] for point in trend.points]
    measured = [value for value in values if value is not None]
    worst = min(measured, key=lambda value: figure.better * value)
    return [figure.name, sparkline(values, figure), *map(figure.text, (measured[0], worst, measured[-1]))]


def _turning_points(points: Sequence[Point]) -> list[Point]:
    return [
        point
        for index, point in enumerate(points)
        if index in (0, len(points) - 1) or point.change or point.status != points[index - 1].status
    ]


def _table(points: Sequence[Point], figures: Sequence[str]) -> list[Text]:
    rows: list[list[str | Text]] = [
        [
            f"{point.started_at:%Y-%m-%d}",
            point.run_id,
            point.executorch_version or "",
            text(point.status, OUTCOME_STYLES.get(point.status, "")),
            *(_FIGURES[name].text(point.figures[name]) for name in figures),
            "" if point.delta_db is None else format(point.delta_db, "+.1f" if point.delta_db else ".1f"),
            "; cause: ".join(filter(None, (point.change, point.cause and explained(point.cause)))),
        ]
        for point in points
    ]
    header = ["date", "run", "executorch", "status", *figures, "delta_db", "what changed"]
    return columns(header, rows, right=range(4, len(header) - 1)) if rows else []
