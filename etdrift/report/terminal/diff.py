"""Two runs side by side, for the terminal."""

from collections.abc import Sequence

from rich.text import Text

from etdrift.case import CaseKey
from etdrift.history.queries.differences import CaseDifference, RunDifference
from etdrift.report.terminal.text import OUTCOME_STYLES, columns, print_sections, text
from etdrift.report.wording import counted, explained


def print_diff(difference: RunDifference) -> None:
    runs = []
    for side, run in (("before", difference.before), ("after", difference.after)):
        checkout = run.git_branch or "", (run.git_commit or "")[:8]
        runs.append([side, run.run_id, run.suite, f"{run.started_at:%Y-%m-%d %H:%M}", *checkout])
    tally = f"{counted(len(difference.differing), 'case')} changed, {difference.same} did not"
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
