"""A run as Markdown, for a pull request's comment, a CI job's summary and Prefect's artifacts.

Names and messages go only into code spans and fences, where no renderer finds markup, a link or a mention.
"""

import re
import textwrap
from collections.abc import Iterable, Iterator, Sequence

from etdrift.history.queries.summary import CaseSummary, RunSummary
from etdrift.report import remarks, wording
from etdrift.report.figures import figures_of
from etdrift.report.matrix import legend, matrices
from etdrift.report.printable import printable
from etdrift.vocabulary import Triage

# GitHub takes 65,536 characters in a comment. The rest is for whatever a workflow adds.
COMMENT_BYTES = 60_000
_NAME_LENGTH = 300
_MESSAGE_LINES = 18
# A fence does not wrap, and this is what fits the page of an artifact in Prefect.
_WIDTH = 64
_EXPLAINED_CASES = 10
_FINDINGS_OF_A_CASE = 3
_LISTED = 25
_MARKS = {"pass": "✅", "fail": "❌", "error": "❌", "skipped": "⏭️", "expected": "☑️"}
_EXIT_MARKS = {0: "✅", 1: "❌", 3: "⚠️"}


def summary_markdown(summary: RunSummary, store_flag: str = "") -> str:
    """New failures first, by cause; then fixes and changes. It always fits a comment on GitHub."""
    head = _head(summary)
    ending = f"In full: {_code(f'etdrift show {summary.run_id} --all{store_flag}')}"
    blocks: list[str] = []
    room = COMMENT_BYTES - len(f"{head}{ending}".encode()) - 100
    for block in _blocks(summary, store_flag):
        room -= len(block.encode()) + 2
        if room < 0:
            blocks.append("The rest does not fit here.")
            break
        blocks.append(block)
    return "\n\n".join([head, *blocks, ending]) + "\n"


def matrix_markdown(summary: RunSummary) -> str:
    tables = [
        _table(
            ["model" if matrix.corner == "model" else _code(matrix.corner), *map(_code, matrix.targets)],
            (
                [_code(model), *(_cell(row[target]) if target in row else "" for target in matrix.targets)]
                for model, row in matrix.rows.items()
            ),
        )
        for matrix in matrices(summary)
    ]
    return "\n\n".join([*tables, f"{legend(summary)}."] if tables else ["No case was recorded."]) + "\n"


def _head(summary: RunSummary) -> str:
    facts = ", ".join(map(_code, [f"run {summary.run_id}", *wording.run_facts(summary)]))
    mark = _EXIT_MARKS[summary.exit_status()]
    title = f"## {mark} etdrift {_code(summary.run.suite)}: {wording.verdict(summary)}"
    compared = {case.row.previous_run_id for case in summary.cases} - {None} if summary.run.against else set()
    against = ""
    if compared:
        runs = f"run {_code(str(*compared))}" if len(compared) == 1 else f"{len(compared)} runs"
        against = f" Compared with {runs} of another store."
    return f"{title}\n\n**{wording.tally(summary)}.**{against}\n\n{facts}"


def _blocks(summary: RunSummary, store_flag: str) -> Iterator[str]:
    """Each is whole by itself, so the summary can end after any."""
    groups = wording.failure_groups(summary)
    room = _EXPLAINED_CASES
    for group in (group for group in groups if group.is_news):
        yield f"### {group.title}"
        if group.cause:
            yield f"What changed: {_code(wording.explained(group.cause))}"
        explained, listed = group.cases[:room], group.cases[room:]
        room -= len(explained)
        for case in explained:
            yield from _explanation(case, group.cause, store_flag)
        if listed:
            yield _list(list(map(_one_line, listed)))
    news = remarks.news(summary)
    yield from (_section(section, folded=False) for section in news if section.good)
    yield from _changed_figures(summary)
    yield from (_section(section, folded=not summary.run.against) for section in news if not section.good)
    for triage in (Triage.KNOWN, Triage.EXPECTED):
        if cases := [case for group in groups if group.triage is triage for case in group.cases]:
            yield _folded(wording.FailureGroup(triage, None, cases).title, _list(list(map(_one_line, cases))))
    yield from (_section(section, folded=True) for section in remarks.gaps(summary))


def _explanation(case: CaseSummary, said_cause: str | None, store_flag: str) -> Iterator[str]:
    for finding in wording.by_urgency(case.failures)[:_FINDINGS_OF_A_CASE]:
        stage = [f"the build first differs at {finding.first_stage}"] if finding.first_stage else []
        details = (
            stage if finding.cause == said_cause and not finding.expected_reason else wording.details(finding)
        )
        lines = _wrapped(finding.message)
        lines = [*lines[:_MESSAGE_LINES], "..."] if len(lines) > _MESSAGE_LINES + 1 else lines
        lines += [line for each in details for line in _wrapped(each)[:_MESSAGE_LINES]]
        yield f"**{_code(str(case.key))}**: {wording.headline(finding)}\n\n{_fence(lines)}"
    if len(case.failures) > _FINDINGS_OF_A_CASE:
        yield f"And {len(case.failures) - _FINDINGS_OF_A_CASE:,} more in this case."
    if case.regressions:
        for label, command in wording.next_commands(case).items():
            yield f"{label.capitalize()}: {_code(command + store_flag)}"


def _one_line(case: CaseSummary) -> str:
    finding = wording.by_urgency(case.failures)[0]
    line = f"{_code(str(case.key))}: {wording.headline(finding)}"
    if finding.expected_reason:
        return f"{line}: {_code(finding.expected_reason)}"
    return f"{line}, layer {_code(finding.layer)}" if finding.layer else line


def _changed_figures(summary: RunSummary) -> Iterator[str]:
    moved = [(case, each) for case in summary.cases for each in figures_of(case) if each.before is not None]
    if not moved:
        if summary.run.against and any(
            case.row.previous_run_id and case.figures.runner for case in summary.cases
        ):
            yield "Accuracy and cost did not change in the cases that were compared."
        return
    moved.sort(key=lambda pair: not pair[0].regressions)
    rows = [
        [
            _code(str(case.key)),
            _code(each.label) if each.label == case.figures.metric_name else each.label,
            each.before or "",
            each.now,
            f"{each.change} {'**worse**' if each.worse else 'better'}",
        ]
        for case, each in moved[: 2 * _LISTED]
    ]
    table = _table(["case", "figure", "before", "now", "change"], rows, right=(2, 3))
    more = f"\n\nAnd {len(moved) - len(rows):,} more." if len(moved) > len(rows) else ""
    yield f"### Accuracy and cost\n\n{table}{more}"


def _section(section: remarks.Section, *, folded: bool) -> str:
    title = f"{section.title.replace('`', '')} ({len(section.remarks):,})"
    cause = f"What changed: {_code(section.cause)}\n\n" if section.cause else ""
    reason = f"{_code(section.reason)}\n\n" if section.reason else ""
    items = [
        ": ".join(_code(str(part)) for part in (case.key, text) if part) for case, text in section.remarks
    ]
    body = cause + reason + _list(items)
    return _folded(title, body) if folded else f"### {title}\n\n{body}"


def _cell(case: CaseSummary) -> str:
    outcome = wording.outcome(case)
    if any(each.triage is Triage.NEW for each in case.failures):
        return f"{_MARKS[outcome]} **new {outcome}** {wording.accuracy(case)}".rstrip()
    mark = _EXIT_MARKS[3] if wording.caveat(case) else _MARKS[outcome]
    return f"{mark} {outcome} {wording.accuracy(case)}".rstrip()


def _folded(title: str, body: str) -> str:
    return f"<details>\n<summary>{title}</summary>\n\n{body}\n\n</details>"


def _list(items: Sequence[str]) -> str:
    more = [f"and {len(items) - _LISTED:,} more"] if len(items) > _LISTED else []
    return "\n".join(f"- {item}" for item in (*items[:_LISTED], *more))


def _table(header: Sequence[str], rows: Iterable[Sequence[str]], right: Sequence[int] = ()) -> str:
    rule = ["--:" if index in right else "---" for index in range(len(header))]
    # A pipe ends a cell even inside a code span, unless an odd number of backslashes comes before it.
    escaped = ([re.sub(r"(\\*)\|", r"\1\1\\|", cell) for cell in row] for row in (header, rule, *rows))
    return "\n".join(f"| {' | '.join(row)} |" for row in escaped)


def _code(text: str) -> str:
    line = " ".join(printable(text[: 2 * _NAME_LENGTH]).split())
    line = f"{line[:_NAME_LENGTH]}..." if len(line) > _NAME_LENGTH else line
    ticks = "`" * (_longest_ticks(line) + 1)
    return f"{ticks} {line} {ticks}" if "`" in line or not line else f"`{line}`"


def _wrapped(text: str) -> list[str]:
    lines = printable(text[: 2 * _MESSAGE_LINES * _WIDTH]).split("\n")
    return [part for line in lines for part in textwrap.wrap(line, _WIDTH, break_on_hyphens=False)]


def _fence(lines: Sequence[str]) -> str:
    body = "\n".join(lines)
    ticks = "`" * max(3, _longest_ticks(body) + 1)
    return f"{ticks}text\n{body}\n{ticks}"


def _longest_ticks(text: str) -> int:
    return max(map(len, re.findall("`+", text)), default=0)
