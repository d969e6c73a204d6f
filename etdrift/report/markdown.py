"""A run as Markdown, for a pull request's comment, a CI job's summary and Prefect's artifacts.

Names and messages go only into code spans and fences, where no renderer finds markup, a link or a mention.
"""

import re
import textwrap
from collections.abc import Iterable, Iterator, Sequence

from etdrift.history.queries.figures import FIGURES, case_moves, sparkline
from etdrift.history.queries.summary import CaseSummary, RunSummary
from etdrift.history.queries.timelines import Timeline
from etdrift.report import notes, wording
from etdrift.report.links import SiteLinks
from etdrift.report.tables import legend, matrices
from etdrift.support.text import printable
from etdrift.vocabulary import Triage

# GitHub takes 65,536 characters in a comment. The rest is for whatever a workflow adds.
COMMENT_BYTES = 60_000
_EXPLAINED_CASES = 10
_FINDINGS_OF_A_CASE = 3
_MARKS = {"pass": "✅", "fail": "❌", "error": "❌", "skipped": "⏭️", "expected": "☑️", "accepted": "☑️"}
_EXIT_MARKS = {0: "✅", 1: "❌", 3: "⚠️"}
_TREND_NIGHTS = 20
_TREND_FIGURES = ("float_sqnr_db", "metric_runtime", "pte_bytes", "npu_cycles_estimated")
_MESSAGE_LINES = 18
_LISTED = 25
_NAME_LENGTH = 300
# A fence does not wrap, and this is what fits the page of an artifact in Prefect.
_WIDTH = 64


def summary_markdown(summary: RunSummary, store_flag: str | None = "", site: SiteLinks | None = None) -> str:
    """New failures first, by cause; then fixes and changes. It always fits a comment on GitHub.

    `store_flag` ends each command that is offered. It is None if the run is in no store, and none would work.
    """
    head = _head(summary)
    if site:
        head += f"\n\n[The report]({site.run(summary.run_id)}) · [All nights]({site.index})"
    show = f"etdrift show {summary.run_id} --all"
    ending = "This run was not recorded." if store_flag is None else f"In full: {_code(show + store_flag)}"
    blocks: list[str] = []
    room = COMMENT_BYTES - len(f"{head}{ending}".encode()) - 100
    for block in _blocks(summary, store_flag, site):
        room -= len(block.encode()) + 2
        if room < 0:
            blocks.append("The rest does not fit here.")
            break
        blocks.append(block)
    return "\n\n".join([head, *blocks, ending]) + "\n"


def case_markdown(case: CaseSummary, store_flag: str, site: SiteLinks | None) -> str:
    return "\n\n".join(_explanation(case, None, store_flag, site))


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


def trend_table(lines: Sequence[Timeline], site: SiteLinks | None) -> str:
    """The latest nights of some cases, for where no script can draw a chart."""
    figures = [FIGURES[name] for name in _TREND_FIGURES if any(name in line.figures for line in lines)]
    rows = []
    for line in lines:
        name = _code(str(line.key))
        rows.append([f"[{name}]({site.series(line.suite, line.key)})" if site else name])
        for figure in figures:
            values = line.figures.get(figure.name, ())[-_TREND_NIGHTS:]
            bars = sparkline(values, figure).replace(" ", "·")
            label = line.figure(figure.name).label
            named = f" {_code(label)}" if label != figure.label else ""  # cases may have different metrics
            rows[-1].append(f"{bars} {figure.text(values[-1])}{named}" if values else "")
    heading = f"Each figure over its last {_TREND_NIGHTS} runs, and its latest value."
    return f"{heading}\n\n{_table(['case', *(figure.label for figure in figures)], rows)}\n"


def text_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Whatever its cells hold stays text."""
    return _table(header, ([_code(cell) for cell in row] for row in rows))


def _head(summary: RunSummary) -> str:
    facts = ", ".join(map(_code, [f"run {summary.run_id}", *wording.run_facts(summary)]))
    mark = _EXIT_MARKS[summary.exit_status() or (3 if summary.open_elsewhere else 0)]
    title = f"## {mark} etdrift {_code(summary.run.suite)}: {wording.verdict(summary)}"
    compared = {case.row.previous_run_id for case in summary.cases} - {None} if summary.run.against else set()
    against = ""
    if compared:
        runs = f"run {_code(str(*compared))}" if len(compared) == 1 else f"{len(compared)} runs"
        against = f" Compared with {runs} of another store."
    return f"{title}\n\n**{wording.tally(summary)}.**{against}\n\n{facts}"


def _blocks(summary: RunSummary, store_flag: str | None, site: SiteLinks | None) -> Iterator[str]:
    """Each block is complete in itself, so the summary can be cut after any of them."""
    groups = wording.failure_groups(summary)
    yield from _failures([group for group in groups if group.is_news], store_flag, site)
    news = notes.news(summary)
    yield from (_topic(topic, fold=False) for topic in news if topic.good)
    yield from _changed_figures(summary)
    yield from (_topic(topic, fold=not summary.run.against) for topic in news if not topic.good)
    # In a comment the known failures are beside the point, and get a line each.
    if site:
        yield from _failures([group for group in groups if group.triage is Triage.KNOWN], store_flag, site)
    for triage in (Triage.EXPECTED,) if site else (Triage.KNOWN, Triage.EXPECTED):
        if (group := wording.group_of(summary, triage)).cases:
            yield _folded(group.title, _bullets(list(map(_one_line, group.cases))))
    yield from (_topic(topic, fold=not topic.urgent) for topic in notes.gaps(summary))


def _failures(
    groups: Sequence[wording.FailureGroup], store_flag: str | None, site: SiteLinks | None
) -> Iterator[str]:
    room = _EXPLAINED_CASES
    for group in groups:
        yield f"### {group.title}"
        if group.cause:
            when = "" if group.is_news else " when it began"
            yield f"What changed{when}: {_code(wording.explained(group.cause))}"
        explained, listed = group.cases[:room], group.cases[room:]
        room -= len(explained)
        for case in explained:
            yield from _explanation(case, group.cause, store_flag, site)
        if listed:
            yield _bullets(list(map(_one_line, listed)))


def _explanation(
    case: CaseSummary, said_cause: str | None, store_flag: str | None, site: SiteLinks | None
) -> Iterator[str]:
    for finding in wording.by_urgency(case.failures)[:_FINDINGS_OF_A_CASE]:
        lines = _wrapped(finding.message)
        lines = [*lines[:_MESSAGE_LINES], "..."] if len(lines) > _MESSAGE_LINES + 1 else lines
        lines += [
            line for each in wording.details(finding, said_cause) for line in _wrapped(each)[:_MESSAGE_LINES]
        ]
        yield f"**{_code(str(case.key))}**: {wording.headline(finding)}\n\n{_fence(lines)}"
        if finding in case.regressions and (entry := wording.entry_to_paste(case, finding)):
            yield f"To excuse it, add to `expected`:\n\n{_fence([printable(entry)])}"
    if len(case.failures) > _FINDINGS_OF_A_CASE:
        yield f"And {len(case.failures) - _FINDINGS_OF_A_CASE:,} more in this case."
    if site:
        yield _case_links(case, site)
    if case.regressions and store_flag is not None:
        for label, command in wording.next_commands(case).items():
            yield f"{label.capitalize()}: {_code(command + store_flag)}"


def _case_links(case: CaseSummary, site: SiteLinks) -> str:
    first, run_id = wording.most_urgent(case), case.owner.run_id
    links = {
        "In the report": site.run(run_id, case.key, first.layer),
        "Its trend": site.series(case.row.suite, case.key, run_id),
    }
    if first.since_run_id not in (None, run_id):
        links["Its first run"] = site.series(case.row.suite, case.key, first.since_run_id)
    return " · ".join(f"[{text}]({url})" for text, url in links.items())


def _one_line(case: CaseSummary) -> str:
    finding = wording.most_urgent(case)
    line = f"{_code(str(case.key))}: {wording.headline(finding)}"
    if finding.expected_reason:
        return f"{line}: {_code(finding.expected_reason)}"
    said = (finding.first_line, wording.cause_line(finding))
    where = f", layer {_code(finding.layer)}" if finding.layer else ""
    return f"{line}{where}: {'; '.join(_code(each) for each in said if each)}"


def _changed_figures(summary: RunSummary) -> Iterator[str]:
    moved = [(case, each) for case in summary.cases for each in case_moves(case.row) if each.visible]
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
            _code(each.figure.label) if each.figure.label == case.figures.metric_name else each.figure.label,
            *map(each.figure.text, (each.before, each.after)),
            f"{each.difference} {'better' if each.improved else '**worse**'}",
        ]
        for case, each in moved[: 2 * _LISTED]
    ]
    figures = _table(["case", "figure", "before", "now", "change"], rows, right=(2, 3))
    more = f"\n\nAnd {len(moved) - len(rows):,} more." if len(moved) > len(rows) else ""
    yield f"### Accuracy and cost\n\n{figures}{more}"


def _topic(topic: notes.Topic, *, fold: bool) -> str:
    title = f"{topic.title.replace('`', '')} ({len(topic.notes):,})"
    cause = f"What changed: {_code(topic.cause)}\n\n" if topic.cause else ""
    reason = f"{_code(topic.reason)}\n\n" if topic.reason else ""
    items = [": ".join(_code(str(part)) for part in (key, text) if part) for key, text in topic.notes]
    body = cause + reason + _bullets(items)
    return _folded(title, body) if fold else f"### {title}\n\n{body}"


def _cell(case: CaseSummary) -> str:
    outcome = wording.outcome(case)
    if case.has_new_failure:
        return f"{_MARKS[outcome]} **new {outcome}** {wording.accuracy(case)}".rstrip()
    mark = _EXIT_MARKS[3] if wording.caveat(case) else _MARKS[outcome]
    return f"{mark} {outcome} {wording.accuracy(case)}".rstrip()


def _folded(title: str, body: str) -> str:
    return f"<details>\n<summary>{title}</summary>\n\n{body}\n\n</details>"


def _bullets(items: Sequence[str]) -> str:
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
