"""A run as JUnit XML: one test for each case."""

import io
from pathlib import Path

from junitparser import Error, Failure, JUnitXml, Skipped, TestCase, TestSuite

from etdrift.case import CaseKey
from etdrift.history.queries.summary import CaseSummary, RunSummary
from etdrift.history.storage.rows import FindingRow, RunStatus, UnchangedRow
from etdrift.report import wording
from etdrift.report.files import write_output
from etdrift.report.notes import accepted_how
from etdrift.support.text import printable
from etdrift.vocabulary import Status

_HEADLINE_LENGTH = 300


def write_junit(summary: RunSummary, path: Path) -> None:
    run = summary.run
    suite = TestSuite(printable(run.suite))
    suite.timestamp = f"{run.started_at:%Y-%m-%dT%H:%M:%S}"
    for name, value in (("run_id", run.run_id), ("branch", run.git_branch), ("commit", run.git_commit)):
        if value:
            suite.add_property(name, printable(value))
    tests = [_test(case) for case in summary.cases]
    tests += [_not_run_again(each, run.suite) for each in summary.unchanged]
    if run.status is not RunStatus.FINISHED or summary.missing:
        tests.append(_unfinished(summary))
    suite.add_testcases(tests)
    document = JUnitXml("etdrift")
    document.add_testsuite(suite)
    document.update_statistics()  # type: ignore[no-untyped-call]
    content = io.BytesIO()
    document.write(content)
    write_output(path, content.getvalue())


def _named(key: CaseKey, suite: str, seconds: float = 0) -> TestCase:
    name = key.target if key.toolchain == "current" else f"{key.target} ({key.toolchain})"
    return TestCase(printable(name), printable(f"{suite}.{key.model}"), round(seconds, 3))


def _not_run_again(row: UnchangedRow, suite: str) -> TestCase:
    test, kind = _named(row.key, suite), Failure if row.open_failure else Skipped
    test.result = [kind(printable(f"not run again: {wording.last_result(row)}"), "unchanged")]
    return test


def _test(case: CaseSummary) -> TestCase:
    test = _named(case.key, case.row.suite, case.row.seconds or 0)
    if case.failures:
        test.result = [_result(case)]
    elif case.lost_its_failures:
        test.result = [Error(f"its status is {case.status}, and its findings were in a damaged file", "lost")]
    elif case.accepted:
        test.result = [Skipped(printable(accepted_how(case)), "accepted")]
    elif case.status is Status.SKIPPED:
        test.result = [Skipped(printable(case.row.skip_reason or ""))]
    notes = [_explanation(notice) for notice in case.notices]
    if case.far_from_eager:
        notes.append(f"far from eager: {case.row.float_sqnr_db:z.1f} dB, though the backend is right")
    notes += filter(None, [case.stand_in])
    notes += [f"still open: {wording.headline(each.finding)}" for each in case.unseen]
    notes += [f"fixed: {fix.finding.kind}: {fix.finding.message}" for fix in case.fixes]
    notes += [f"expected to fail, but did not: {each}" for each in case.row.expected_passing]
    if notes:
        test.system_out = printable("\n\n".join(notes))
    return test


def _result(case: CaseSummary) -> Error | Failure | Skipped:
    """One result for all the failures, since many readers show only the first. An expected one is a skip."""
    failures = wording.by_urgency(case.failures)
    first = failures[0]
    kind = Skipped if case.failed_as_expected else Error if case.status is Status.ERROR else Failure
    reason = first.expected_reason or first.first_line[:_HEADLINE_LENGTH]
    result = kind(printable(f"{wording.headline(first)}: {reason}"), first.kind.value)
    commands = [f"{label}: {each}" for label, each in wording.next_commands(case).items() if case.regressions]
    result.text = printable("\n\n".join([*map(_explanation, failures), *commands]))
    return result


def _explanation(finding: FindingRow) -> str:
    return "\n".join([wording.headline(finding), finding.message, *wording.details(finding)])


def _unfinished(summary: RunSummary) -> TestCase:
    """Without it, a run that died after three passes would read as three passes."""
    run = summary.run
    test = TestCase("every case ran", printable(run.suite))
    done = len(summary.cases) + len(summary.unchanged)
    message = f"the run is {run.status}, with {done} of its {run.planned_cases} cases"
    test.result = [Error(message, "unfinished")]
    return test
