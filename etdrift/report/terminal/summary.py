"""A run's summary for the terminal."""

from collections.abc import Sequence
from pathlib import Path

from rich.console import Console
from rich.text import Text

from etdrift.compare.wording import listing
from etdrift.findings import Kind
from etdrift.history.queries.summary import CaseSummary, RunSummary
from etdrift.history.storage.rows import FindingRow, RunStatus
from etdrift.history.storage.statements import literal, named
from etdrift.history.storage.store import Store
from etdrift.report import remarks, wording
from etdrift.report.figures import GENERATION_FIGURES, NPU_COSTS, generation_figures
from etdrift.report.terminal.grid import OUTCOME_STYLES, grid
from etdrift.report.terminal.text import columns, print_sections, stdout_console, text
from etdrift.vocabulary import Triage

# Past these a list is cut, so that 600 cases still fit a few screens. `show --all` cuts nothing.
_EXPLAINED_CASES = 10
_FINDINGS_OF_A_CASE = 3
_LISTED = 12
_MESSAGE_LINES = 8
_INDENT = " " * 6


def print_summary(
    summary: RunSummary, store: Store | None, *, everything: bool = False, console: Console | None = None
) -> None:
    """With no `store`, the run is not kept, so the summary names no file and offers no command."""
    console = console or stdout_console()
    writer = _Writer(summary, wording.store_flag(store) if store else None, everything or not store)
    print_sections(
        [
            [_title(summary)],
            *grid(summary, console.width if console.is_terminal else None, everything),
            writer.metrics(),
            writer.generations(),
            writer.npu_costs(),
            *writer.failures(),
            *map(writer.section, (*remarks.news(summary), *remarks.gaps(summary))),
            writer.ending(),
        ],
        console,
    )


class _Writer:
    def __init__(self, summary: RunSummary, store_flag: str | None, everything: bool) -> None:
        self._summary = summary
        self._store_flag = store_flag
        self._everything = everything
        self._has_cut = False

    def metrics(self) -> list[Text]:
        rows = []
        for case in self._summary.cases:
            figures = case.figures
            scores = (figures.metric_eager, figures.metric_quantized, figures.metric_runtime)
            if figures.metric_name:
                shown = ["" if score is None else f"{score:.4g}" for score in scores]
                rows.append([str(case.key), figures.metric_name, *shown])
        header = ["case", "metric", "eager", "quantized", "runtime"]
        return self._cut(columns(header, rows, right=(2, 3, 4))) if rows else []

    def generations(self) -> list[Text]:
        rows = [
            [str(case.key), str(row.prompt), *generation_figures(row)]
            for case in self._summary.cases
            for row in self._summary.generations.get(case.owner.case_id, ())
        ]
        header = ["case", "prompt", *GENERATION_FIGURES]
        return self._cut(columns(header, rows, right=range(1, len(header)))) if rows else []

    def npu_costs(self) -> list[Text]:
        rows = []
        for case in self._summary.cases:
            figures = case.figures
            if figures.npu_cycles_estimated is not None and figures.runner:
                costs = (getattr(figures, name) for name in NPU_COSTS)
                rows.append(
                    [
                        str(case.key),
                        wording.accuracy(case),
                        *("" if each is None else f"{each:,}" for each in costs),
                    ]
                )
        header = ["case", "accuracy", *NPU_COSTS.values()]
        return self._cut(columns(header, rows, right=range(2, len(header)))) if rows else []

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

    def section(self, section: remarks.Section) -> list[Text]:
        title = section.title + (f"; cause: {section.cause}" if section.cause else "")
        reason = [text(f"  {line}") for line in (section.reason or "").splitlines()]
        indent = "    " if reason else "  "
        lines = [text(f"{indent}{each.key}   {each.text}".rstrip()) for each in section.remarks]
        return [text(title, "bold green" if section.good else "bold"), *reason, *self._cut(lines)]

    def ending(self) -> list[Text]:
        run = self._summary.run
        lines = [
            text(
                wording.tally(self._summary), "bold green" if self._summary.exit_status() == 0 else "bold red"
            )
        ]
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
                lines += [
                    text(_INDENT + each, "dim") for each in ("to excuse it, add to `expected`:", f"  {entry}")
                ]
        if rest := failures[len(shown) :]:
            self._has_cut = True
            lines.append(
                text(
                    f"{_INDENT}and {len(rest):,} more: {listing([each.layer or each.kind for each in rest])}"
                )
            )
        if self._store_flag is None:
            return lines
        if case.log_path:
            lines.append(text(f"{_INDENT}log: {wording.near(case.log_path)}", "dim"))
        if case.tensors_path:
            lines.append(text(f"{_INDENT}tensors: {wording.near(case.tensors_path)}", "dim"))
        if not all(finding.machine_fault for finding in case.failures):
            commands = wording.next_commands(case).items()
            lines += [text(f"{_INDENT}{label}: {each}{self._store_flag}", "dim") for label, each in commands]
        return lines

    def _cut(self, lines: Sequence[Text]) -> list[Text]:
        if self._everything or len(lines) <= _LISTED + 1:
            return list(lines)
        self._has_cut = True
        return [*lines[:_LISTED], text(f"  and {len(lines) - _LISTED} more", "dim")]


def _title(summary: RunSummary) -> Text:
    run = summary.run
    against = [f"against {wording.near(Path(run.against))}"] if run.against else []
    details = ", ".join([*wording.run_facts(summary), *against])
    return Text.assemble(text(f"Run {run.run_id} of {run.suite}", "bold"), text(f" ({details})"))


def _head(case: CaseSummary, finding: FindingRow) -> Text:
    label = text(f"{case.status.upper() + ' ':<{len(_INDENT)}}", OUTCOME_STYLES[wording.outcome(case)])
    return Text.assemble(label, text(str(case.key), "bold"), text(f"   {wording.headline(finding)}"))


def _one_line(case: CaseSummary) -> Text:
    finding = wording.by_urgency(case.failures)[0]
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
