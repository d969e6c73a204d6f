"""A run's summary for the terminal."""

import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from rich.console import Console
from rich.text import Text

from etdrift.compare.wording import listing
from etdrift.findings import Kind
from etdrift.history.queries.figures import case_moves
from etdrift.history.queries.summary import CaseSummary, RunSummary
from etdrift.history.storage.rows import FindingRow, RunStatus
from etdrift.history.storage.store import Store
from etdrift.history.storage.views import literal, named
from etdrift.report import notes, wording
from etdrift.report.tables import NPU_COSTS, generation_figures, legend, matrices
from etdrift.report.terminal.text import (
    GAP,
    OUTCOME_STYLES,
    Cell,
    columns,
    print_sections,
    stdout_console,
    text,
)
from etdrift.vocabulary import Triage

# Past these a list is cut, so that 600 cases still fit a few screens. `show --all` cuts nothing.
_EXPLAINED_CASES = 10
_FINDINGS_OF_A_CASE = 3
_LISTED = 12
_MODELS_SHOWN = 30  # with more, the grid has only those that fail
_MESSAGE_LINES = 8
_INDENT = " " * 6
_SIDES = ("eager", "quantized", "runtime")


def print_summary(
    summary: RunSummary, store: Store | None, *, everything: bool = False, console: Console | None = None
) -> None:
    """With no `store`, the run is not kept, so the summary names no file and offers no command."""
    console = console or stdout_console()
    writer = _SummaryWriter(summary, wording.store_flag(store) if store else None, everything or not store)
    print_sections(
        [
            [_title(summary)],
            *_grid(summary, console.width if console.is_terminal else None, everything),
            *writer.figure_tables(),
            writer.gate_figures(),
            *writer.failures(),
            *map(writer.topic, (*notes.news(summary), *notes.gaps(summary))),
            writer.ending(),
        ],
        console,
    )


class _SummaryWriter:
    def __init__(self, summary: RunSummary, store_flag: str | None, everything: bool) -> None:
        self._summary = summary
        self._store_flag = store_flag
        self._everything = everything
        self._has_cut = False

    def figure_tables(self) -> Iterator[list[Text]]:
        """Tasks' metrics, language models' figures and NPUs' costs, for the cases that have them."""
        metrics, prompts, costs = [], [], []
        for case in self._summary.cases:
            name, figures = {"case": str(case.key)}, vars(case.figures)
            if metric := case.figures.metric_name:
                scores = {side: _number(figures[f"metric_{side}"], ".4g") for side in _SIDES}
                metrics.append(name | {"metric": metric} | scores)
            for row in self._summary.generations.get(case.owner.case_id, ()):
                prompts.append(name | {"prompt": str(row.prompt)} | generation_figures(row))
            if case.figures.npu_cycles_estimated is not None and case.figures.runner:
                counts = {label: _number(figures[cost], ",") for cost, label in NPU_COSTS.items()}
                costs.append(name | {"accuracy": wording.accuracy(case)} | counts)
        for rows, text_columns in ((metrics, 2), (prompts, 1), (costs, 2)):
            if rows:
                header, cells = list(rows[0]), [list(row.values()) for row in rows]
                yield self._cut(columns(header, cells, right=range(text_columns, len(header))))

    def gate_figures(self) -> list[Text]:
        """A change is weighed by what it gains too, and failures name only what it loses."""
        rows: list[list[Cell]] = [
            [
                str(case.key),
                move.figure.label,
                *map(move.figure.text, (move.before, move.after)),
                move.difference,
                text("better", "green") if move.improved else text("worse", "red"),
            ]
            for case in sorted(self._summary.cases, key=lambda case: not case.regressions)
            for move in case_moves(case.row)
            if move.visible and self._summary.run.against
        ]
        header = ["case", "figure", "baseline", "now", "change", ""]
        return self._cut(columns(header, rows, right=(2, 3, 4))) if rows else []

    def failures(self) -> list[list[Text]]:
        sections = []
        room = len(self._summary.cases) if self._everything else _EXPLAINED_CASES
        for group in wording.failure_groups(self._summary):
            title = group.title
            if group.cause and len(group.cases) > 1:
                title += f"{';' if group.further else ' with one'} cause: {wording.explained(group.cause)}"
            brief = group.triage is Triage.EXPECTED and not self._everything
            explained = [] if brief else group.cases[:room]
            room -= len(explained)
            self._has_cut |= not brief and len(explained) < len(group.cases)
            lines = [line for case in explained for line in self._explanation(case)]
            listed = [_one_line(case) for case in group.cases[len(explained) :]]
            sections.append([text(title, "bold"), *lines, *self._cut(listed)])
        return sections

    def topic(self, topic: notes.Topic) -> list[Text]:
        title = topic.title + (f"; cause: {topic.cause}" if topic.cause else "")
        reason = [text(f"  {line}") for line in (topic.reason or "").splitlines()]
        indent = "    " if reason else "  "
        lines = [text(f"{indent}{each.key}   {each.text}".rstrip()) for each in topic.notes]
        return [text(title, "bold green" if topic.good else "bold"), *reason, *self._cut(lines)]

    def ending(self) -> list[Text]:
        run = self._summary.run
        style = "bold red" if self._summary.exit_status() else "bold green"
        lines = [text(wording.tally(self._summary), style)]
        if run.status is RunStatus.INTERRUPTED:
            lines.append(text("The run was interrupted; run its suite with --resume to finish it"))
        if self._store_flag is None:
            return lines
        if self._has_cut:
            lines.append(text(f"In full: etdrift show {run.run_id} --all{self._store_flag}"))
        if query := _next_query(self._summary):
            lines.append(text(f'Try next: etdrift sql "{query}"{self._store_flag}'))
        return lines

    def _explanation(self, case: CaseSummary) -> list[Text]:
        lines = []
        said: set[str | None] = set()
        failures = wording.by_urgency(case.failures)
        shown = failures if self._everything else failures[:_FINDINGS_OF_A_CASE]
        for finding in shown:
            lines.append(_head(case, finding))
            message = finding.message.splitlines()
            if len(message) > _MESSAGE_LINES and not self._everything:
                message = [*message[:_MESSAGE_LINES], "..."]
                self._has_cut = True
            details = [line for line in wording.details(finding) if line not in said]
            lines += [text(_INDENT + line) for line in (*message, *details) if line]
            said.add(wording.cause_line(finding))
            if finding in case.regressions and (entry := wording.entry_to_paste(case, finding)):
                lines += _hints("to excuse it, add to `expected`:", f"  {entry}")
        if rest := [each.layer or each.kind for each in failures[len(shown) :]]:
            self._has_cut = True
            lines.append(text(f"{_INDENT}and {len(rest):,} more: {listing(rest)}"))
        if self._store_flag is None:
            return lines
        files = {"log": case.log_path, "tensors": case.tensors_path}
        lines += _hints(*(f"{label}: {wording.near(path)}" for label, path in files.items() if path))
        if not all(finding.machine_fault for finding in case.failures):
            commands = wording.next_commands(case).items()
            lines += _hints(*(f"{label}: {each}{self._store_flag}" for label, each in commands))
        return lines

    def _cut(self, lines: Sequence[Text]) -> list[Text]:
        if self._everything or len(lines) <= _LISTED + 1:
            return list(lines)
        self._has_cut = True
        return [*lines[:_LISTED], text(f"  and {len(lines) - _LISTED} more", "dim")]


def _grid(summary: RunSummary, width: int | None, everything: bool) -> list[list[Text]]:
    """Model by target: a section for each toolchain, or several where the targets do not fit `width`."""
    sections = []
    for matrix in matrices(summary):
        cases = [case for row in matrix.rows.values() for case in row.values()]
        cells = {(case.key.model, case.key.target): _cell(case) for case in cases}
        models = list(matrix.rows)
        shown = models if everything or len(models) <= _MODELS_SHOWN else _worth_a_look(cases)
        for part in _fitting(matrix.corner, shown, matrix.targets, cells, width) if shown else ():
            rows = [
                [text(model), *(cells.get((model, each), text("-", "dim")) for each in part)]
                for model in shown
            ]
            sections.append(columns([matrix.corner, *part], rows))
        if len(shown) < len(models):
            note = f"{wording.counted(len(models) - len(shown), 'model')} on {matrix.toolchain} not shown"
            sections.append([text(f"{note}; `etdrift show --all` has every row", "dim")])
    if sections and any(case.row.float_sqnr_db is not None for case in summary.cases):
        sections[-1].append(text(legend(summary), "dim"))
    return sections


def _worth_a_look(cases: Sequence[CaseSummary]) -> list[str]:
    failing = [case for case in cases if case.failures and not case.failed_as_expected]
    failing.sort(key=lambda case: not case.has_new_failure)
    return list(dict.fromkeys(case.key.model for case in failing))[:_MODELS_SHOWN]


def _cell(case: CaseSummary) -> Text:
    outcome, sqnr = wording.outcome(case), case.row.float_sqnr_db
    caveat = wording.caveat(case)
    style = "yellow" if caveat else OUTCOME_STYLES[outcome]
    label = text((outcome.upper() if outcome in ("fail", "error") else outcome) + caveat, style)
    if sqnr is None or outcome == "expected":
        return label
    return Text.assemble(label, " exact" if sqnr == math.inf else f" {sqnr:z3.0f} dB", wording.median(case))


def _fitting(
    corner: str,
    models: Sequence[str],
    targets: Sequence[str],
    cells: Mapping[tuple[str, str], Text],
    width: int | None,
) -> Iterator[list[str]]:
    margin = max(map(len, [corner, *models]))
    part: list[str] = []
    used = margin
    for target in targets:
        needed = len(GAP) + max(len(target), *(len(cells.get((model, target), "")) for model in models))
        if part and width and used + needed > width:
            yield part
            part, used = [], margin
        part.append(target)
        used += needed
    yield part


def _hints(*lines: str) -> list[Text]:
    return [text(_INDENT + line, "dim") for line in lines]


def _number(value: float | None, style: str) -> str:
    return "" if value is None else format(value, style)


def _title(summary: RunSummary) -> Text:
    run = summary.run
    against = [f"against {wording.near(Path(run.against))}"] if run.against else []
    details = ", ".join([*wording.run_facts(summary), *against])
    return Text.assemble(text(f"Run {run.run_id} of {run.suite}", "bold"), text(f" ({details})"))


def _head(case: CaseSummary, finding: FindingRow) -> Text:
    label = text(f"{case.status.upper() + ' ':<{len(_INDENT)}}", OUTCOME_STYLES[wording.outcome(case)])
    return Text.assemble(label, text(str(case.key), "bold"), text(f"   {wording.headline(finding)}"))


def _one_line(case: CaseSummary) -> Text:
    finding = wording.most_urgent(case)
    if finding.expected_reason:
        return text(f"  {case.key}   {finding.kind}: {finding.expected_reason}")
    return Text.assemble(_head(case, finding), text(f", layer {finding.layer}" if finding.layer else ""))


def _next_query(summary: RunSummary) -> str | None:
    if any(case.regressions for case in summary.cases):
        name = "failures"
    elif any(notice.kind is Kind.DRIFT for case in summary.cases for notice in case.notices):
        name = "drift"
    else:
        name = "layers" if any(case.figures.layers_matched for case in summary.cases) else "cases"
    query = " ".join(named("suggestions")[name].split()).rstrip(";")
    return query.replace("$run_id", literal(summary.run_id)) if summary.cases else None
