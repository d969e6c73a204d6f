"""A run as Markdown, for a pull request's comment, a CI job's summary and Prefect's artifacts."""

from collections.abc import Iterator, Sequence

from etdrift.history.queries.summary import CaseSummary, RunSummary
from etdrift.report import remarks, wording
from etdrift.report.figures import figures_of
from etdrift.report.links import SiteLinks
from etdrift.report.markup import LISTED, MESSAGE_LINES, bullets, code, fence, folded, table, wrapped
from etdrift.report.matrix import legend, matrices
from etdrift.report.printable import printable
from etdrift.vocabulary import Triage

# GitHub takes 65,536 characters in a comment. The rest is for whatever a workflow adds.
COMMENT_BYTES = 60_000
_EXPLAINED_CASES = 10
_FINDINGS_OF_A_CASE = 3
_MARKS = {"pass": "✅", "fail": "❌", "error": "❌", "skipped": "⏭️", "expected": "☑️"}
_EXIT_MARKS = {0: "✅", 1: "❌", 3: "⚠️"}


def summary_markdown(summary: RunSummary, store_flag: str = "", site: SiteLinks | None = None) -> str:
    """New failures first, by cause; then fixes and changes. It always fits a comment on GitHub."""
    head = _head(summary)
    if site:
        head += f"\n\n[The report]({site.run(summary.run_id)}) · [All nights]({site.index})"
    ending = f"In full: {code(f'etdrift show {summary.run_id} --all{store_flag}')}"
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
        table(
            ["model" if matrix.corner == "model" else code(matrix.corner), *map(code, matrix.targets)],
            (
                [code(model), *(_cell(row[target]) if target in row else "" for target in matrix.targets)]
                for model, row in matrix.rows.items()
            ),
        )
        for matrix in matrices(summary)
    ]
    return "\n\n".join([*tables, f"{legend(summary)}."] if tables else ["No case was recorded."]) + "\n"


def _head(summary: RunSummary) -> str:
    facts = ", ".join(map(code, [f"run {summary.run_id}", *wording.run_facts(summary)]))
    mark = _EXIT_MARKS[summary.exit_status() or (3 if summary.open_elsewhere else 0)]
    title = f"## {mark} etdrift {code(summary.run.suite)}: {wording.verdict(summary)}"
    compared = {case.row.previous_run_id for case in summary.cases} - {None} if summary.run.against else set()
    against = ""
    if compared:
        runs = f"run {code(str(*compared))}" if len(compared) == 1 else f"{len(compared)} runs"
        against = f" Compared with {runs} of another store."
    return f"{title}\n\n**{wording.tally(summary)}.**{against}\n\n{facts}"


def _blocks(summary: RunSummary, store_flag: str, site: SiteLinks | None) -> Iterator[str]:
    """Each is whole by itself, so the summary can end after any."""
    groups = wording.failure_groups(summary)
    yield from _failures([group for group in groups if group.is_news], store_flag, site)
    news = remarks.news(summary)
    yield from (_section(section, fold=False) for section in news if section.good)
    yield from _changed_figures(summary)
    yield from (_section(section, fold=not summary.run.against) for section in news if not section.good)
    # In a comment the known failures are beside the point, and get a line each.
    if site:
        yield from _failures([group for group in groups if group.triage is Triage.KNOWN], store_flag, site)
    for triage in (Triage.EXPECTED,) if site else (Triage.KNOWN, Triage.EXPECTED):
        if cases := [case for group in groups if group.triage is triage for case in group.cases]:
            yield folded(
                wording.FailureGroup(triage, None, cases).title, bullets(list(map(_one_line, cases)))
            )
    yield from (_section(section, fold=not section.urgent) for section in remarks.gaps(summary))


def _failures(
    groups: Sequence[wording.FailureGroup], store_flag: str, site: SiteLinks | None
) -> Iterator[str]:
    room = _EXPLAINED_CASES
    for group in groups:
        yield f"### {group.title}"
        if group.cause:
            when = "" if group.is_news else " when it began"
            yield f"What changed{when}: {code(wording.explained(group.cause))}"
        explained, listed = group.cases[:room], group.cases[room:]
        room -= len(explained)
        for case in explained:
            yield from _explanation(case, group.cause, store_flag, site)
        if listed:
            yield bullets(list(map(_one_line, listed)))


def _explanation(
    case: CaseSummary, said_cause: str | None, store_flag: str, site: SiteLinks | None
) -> Iterator[str]:
    for finding in wording.by_urgency(case.failures)[:_FINDINGS_OF_A_CASE]:
        stage = [f"the build first differs at {finding.first_stage}"] if finding.first_stage else []
        details = (
            stage if finding.cause == said_cause and not finding.expected_reason else wording.details(finding)
        )
        lines = wrapped(finding.message)
        lines = [*lines[:MESSAGE_LINES], "..."] if len(lines) > MESSAGE_LINES + 1 else lines
        lines += [line for each in details for line in wrapped(each)[:MESSAGE_LINES]]
        yield f"**{code(str(case.key))}**: {wording.headline(finding)}\n\n{fence(lines)}"
        if finding in case.regressions and (entry := wording.entry_to_paste(case, finding)):
            yield f"To excuse it, add to `expected`:\n\n{fence([printable(entry)])}"
    if len(case.failures) > _FINDINGS_OF_A_CASE:
        yield f"And {len(case.failures) - _FINDINGS_OF_A_CASE:,} more in this case."
    if site:
        yield _case_links(case, site)
    if case.regressions:
        for label, command in wording.next_commands(case).items():
            yield f"{label.capitalize()}: {code(command + store_flag)}"


def _case_links(case: CaseSummary, site: SiteLinks) -> str:
    first, run_id = wording.by_urgency(case.failures)[0], case.owner.run_id
    links = {
        "In the report": site.run(run_id, case.key, first.layer),
        "Its trend": site.series(case.row.suite, case.key, run_id),
    }
    if first.since_run_id not in (None, run_id):
        links["Its first run"] = site.series(case.row.suite, case.key, first.since_run_id)
    return " · ".join(f"[{text}]({url})" for text, url in links.items())


def _one_line(case: CaseSummary) -> str:
    finding = wording.by_urgency(case.failures)[0]
    line = f"{code(str(case.key))}: {wording.headline(finding)}"
    if finding.expected_reason:
        return f"{line}: {code(finding.expected_reason)}"
    said = (finding.message.partition("\n")[0], wording.cause_line(finding))
    where = f", layer {code(finding.layer)}" if finding.layer else ""
    return f"{line}{where}: {'; '.join(code(each) for each in said if each)}"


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
            code(str(case.key)),
            code(each.label) if each.label == case.figures.metric_name else each.label,
            each.before or "",
            each.now,
            f"{each.change} {'**worse**' if each.worse else 'better'}",
        ]
        for case, each in moved[: 2 * LISTED]
    ]
    figures = table(["case", "figure", "before", "now", "change"], rows, right=(2, 3))
    more = f"\n\nAnd {len(moved) - len(rows):,} more." if len(moved) > len(rows) else ""
    yield f"### Accuracy and cost\n\n{figures}{more}"


def _section(section: remarks.Section, *, fold: bool) -> str:
    title = f"{section.title.replace('`', '')} ({len(section.remarks):,})"
    cause = f"What changed: {code(section.cause)}\n\n" if section.cause else ""
    reason = f"{code(section.reason)}\n\n" if section.reason else ""
    items = [": ".join(code(str(part)) for part in (key, text) if part) for key, text in section.remarks]
    body = cause + reason + bullets(items)
    return folded(title, body) if fold else f"### {title}\n\n{body}"


def _cell(case: CaseSummary) -> str:
    outcome = wording.outcome(case)
    if any(each.triage is Triage.NEW for each in case.failures):
        return f"{_MARKS[outcome]} **new {outcome}** {wording.accuracy(case)}".rstrip()
    mark = _EXIT_MARKS[3] if wording.caveat(case) else _MARKS[outcome]
    return f"{mark} {outcome} {wording.accuracy(case)}".rstrip()
