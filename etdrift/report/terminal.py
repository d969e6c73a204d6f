"""A run's summary for the terminal."""

import os
import shlex
from collections.abc import Sequence
from pathlib import Path

from rich.console import Console
from rich.text import Text

from etdrift.history.rows import FindingRow, RunStatus
from etdrift.history.statements import literal, named
from etdrift.history.store import Store
from etdrift.history.summary import CaseSummary, RunSummary
from etdrift.report import wording
from etdrift.report.terminal_grid import OUTCOME_STYLES, grid
from etdrift.report.terminal_text import print_sections, stdout_console, text
from etdrift.vocabulary import Kind, Status, Triage

# Past these a list is cut, so that 600 cases still fit a few screens. `show --all` cuts nothing.
_EXPLAINED_CASES = 10
_LISTED = 12
_MESSAGE_LINES = 8
_INDENT = " " * 6
_GROUP_TITLES = {
    Triage.NEW: "New failures",
    Triage.FLAKY: "Flaky failures",
    None: "Faults of the machine, which say nothing of the models",
    Triage.KNOWN: "Known failures",
    Triage.EXPECTED: "Expected failures",
}


def print_summary(
    summary: RunSummary, store: Store, *, everything: bool = False, console: Console | None = None
) -> None:
    console = console or stdout_console()
    writer = _Writer(summary, store_flag(store), everything)
    print_sections(
        [
            [_title(summary)],
            *grid(summary, console.width if console.is_terminal else None, everything),
            *writer.failures(),
            writer.fixes(),
            writer.expected_passing(),
            *writer.notices(),
            writer.grouped("New series, not compared with earlier runs", wording.new_series(summary)),
            writer.skipped(),
            writer.ending(),
        ],
        console,
    )


class _Writer:
    def __init__(self, summary: RunSummary, store_flag: str, everything: bool) -> None:
        self._summary = summary
        self._store_flag = store_flag
        self._everything = everything
        self._has_cut = False

    def failures(self) -> list[list[Text]]:
        sections = []
        room = len(self._summary.cases) if self._everything else _EXPLAINED_CASES
        for group in wording.failure_groups(self._summary):
            title = f"{_GROUP_TITLES[group.triage]}: {wording.counted(len(group.cases), 'case')}"
            if group.cause and len(group.cases) > 1:
                title += f" with one cause: {wording.explained(group.cause)}"
            brief = group.triage is Triage.EXPECTED and not self._everything
            explained = [] if brief else group.cases[:room]
            room -= len(explained)
            self._has_cut |= not brief and len(explained) < len(group.cases)
            lines = [line for case in explained for line in self._explanation(case)]
            listed = [_one_line(case) for case in group.cases[len(explained) :]]
            sections.append([text(title, "bold"), *lines, *self._cut(listed)])
        return sections

    def fixes(self) -> list[Text]:
        lines = []
        for case in self._summary.cases:
            for fix in case.fixes:
                finding = fix.finding
                where = f" in layer {finding.layer}" if finding.layer else ""
                since = f", failing since {finding.since:%Y-%m-%d}" if finding.since else ""
                cause = f"; changed: {wording.explained(fix.cause)}" if fix.cause else ""
                lines.append(text(f"  {case.key}   {finding.kind}{where}{since}{cause}"))
        return self._section("Fixed", lines, "bold green")

    def expected_passing(self) -> list[Text]:
        lines = [
            text(f"  {case.key}   {each}")
            for case in self._summary.cases
            for each in case.row.expected_passing
        ]
        return self._section("Expected to fail, but did not: take these out of `expected`", lines)

    def notices(self) -> list[list[Text]]:
        groups: dict[str, list[Text]] = {}
        for case in self._summary.cases:
            for notice in case.notices:
                if notice.kind is Kind.UNCHECKED:
                    title = "Not checked"
                else:
                    title = (
                        f"Changes within their limits; cause: {wording.explained(notice.cause or 'unknown')}"
                    )
                first_line = notice.message.partition("\n")[0]
                groups.setdefault(title, []).append(text(f"  {case.key}   {first_line}"))
        return [self._section(title, lines) for title, lines in groups.items()]

    def skipped(self) -> list[Text]:
        reasons: dict[str, list[CaseSummary]] = {}
        for case in self._summary.cases:
            if case.status is Status.SKIPPED:
                reasons.setdefault(case.row.skip_reason or "", []).append(case)
        return self.grouped("Skipped", reasons)

    def grouped(self, title: str, groups: dict[str, list[CaseSummary]]) -> list[Text]:
        lines = []
        for reason, cases in groups.items():
            names = [text(f"    {case.key}") for case in cases]
            lines += [text(f"  {reason}"), *self._cut(names)]
        return [text(title, "bold"), *lines] if lines else []

    def ending(self) -> list[Text]:
        run = self._summary.run
        lines = [
            text(
                wording.tally(self._summary), "bold green" if self._summary.exit_status() == 0 else "bold red"
            )
        ]
        if run.status is RunStatus.INTERRUPTED:
            lines.append(text("The run was interrupted; run its suite with --resume to finish it"))
        if self._has_cut:
            lines.append(text(f"In full: etdrift show {run.run_id} --all{self._store_flag}"))
        if query := _next_query(self._summary):
            lines.append(text(f'Try next: etdrift sql "{query}"{self._store_flag}'))
        return lines

    def _explanation(self, case: CaseSummary) -> list[Text]:
        lines, said = [], set()
        for finding in wording.by_urgency(case.failures):
            lines.append(_head(case, finding))
            message = finding.message.splitlines()
            if len(message) > _MESSAGE_LINES and not self._everything:
                message = [*message[:_MESSAGE_LINES], "..."]
                self._has_cut = True
            reason = finding.expected_reason and f"expected: {finding.expected_reason}"
            cause = wording.cause_line(finding)
            lines += [
                text(_INDENT + line) for line in (*message, reason, cause not in said and cause) if line
            ]
            said.add(cause)
        if case.log_path:
            lines.append(text(f"{_INDENT}log: {_near(case.log_path)}", "dim"))
        if not all(finding.machine_fault for finding in case.failures):
            lines.append(text(f"{_INDENT}reproduce: {wording.repro_command(case)}{self._store_flag}", "dim"))
        return lines

    def _section(self, title: str, lines: Sequence[Text], style: str = "bold") -> list[Text]:
        return [text(title, style), *self._cut(lines)] if lines else []

    def _cut(self, lines: Sequence[Text]) -> list[Text]:
        if self._everything or len(lines) <= _LISTED + 1:
            return list(lines)
        self._has_cut = True
        return [*lines[:_LISTED], text(f"  and {len(lines) - _LISTED} more", "dim")]


def _title(summary: RunSummary) -> Text:
    run = summary.run
    versions = sorted({case.row.executorch_version for case in summary.cases if case.row.executorch_version})
    facts = [
        f"{run.started_at:%Y-%m-%d %H:%M} UTC",
        versions and f"ExecuTorch {', '.join(versions)}",
        run.git_commit
        and f"{run.git_branch or 'commit'} {run.git_commit[:8]}{' with edits' if run.git_dirty else ''}",
        run.against and f"against {_near(Path(run.against))}",
        run.status is not RunStatus.FINISHED and run.status.value,
    ]
    details = ", ".join(fact for fact in facts if isinstance(fact, str))
    return Text.assemble(text(f"Run {run.run_id} of {run.suite}", "bold"), text(f" ({details})"))


def _head(case: CaseSummary, finding: FindingRow) -> Text:
    label = text(f"{case.status.upper():<{len(_INDENT)}}", OUTCOME_STYLES[wording.outcome(case)])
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


def store_flag(store: Store) -> str:
    """Empty when a command would find the store by itself."""
    usual = Path(os.environ.get("ETDRIFT_STORE") or ".etdrift").expanduser().resolve()
    return "" if store.path == usual else f" --store {shlex.quote(str(_near(store.path)))}"


def _near(path: Path) -> Path:
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path
