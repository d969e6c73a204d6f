"""A suite's cases as pytest's items."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest

from etdrift.case import Case
from etdrift.errors import EtdriftError
from etdrift.history.storage.store import Store
from etdrift.library.result import CallFolder, Result
from etdrift.pipeline.suite_run import RunOptions, run_cases
from etdrift.report import notes, wording
from etdrift.suite.loading import Suite, load_suite
from etdrift.vocabulary import FailOn, Verdict


class CaseWarning(UserWarning):
    """What a summary would say beside a pass, such as a check that did not run."""


class SuitePlugin:
    def __init__(self, config: pytest.Config) -> None:
        against = config.getoption("etdrift_against")
        try:
            suites = {suite.path: suite for suite in map(load_suite, config.getoption("etdrift"))}
            self._suites = [(suite, suite.cases()) for suite in suites.values()]
            self._against = Store.open(Path(against), read_only=True).path if against else None
        except EtdriftError as error:
            raise pytest.UsageError(f"--etdrift: {error}") from None

    @pytest.hookimpl(tryfirst=True)  # before -k and -m select
    def pytest_collection_modifyitems(self, session: pytest.Session, items: list[pytest.Item]) -> None:
        for suite, cases in self._suites:
            inside = suite.path.is_relative_to(session.config.rootpath)
            nodeid = suite.path.relative_to(session.config.rootpath).as_posix() if inside else suite.path.name
            file = SuiteCollector.from_parent(session, path=suite.path, nodeid=nodeid)
            file.suite, file.cases, file.against = suite, cases, self._against
            items.extend(session.genitems(file))


class SuiteCollector(pytest.File):
    suite: Suite
    cases: list[Case]
    against: Path | None

    def collect(self) -> Iterator["CaseItem"]:
        for case in self.cases:
            model, target, toolchain = case.key
            name = f"{model}[{target}]" if toolchain == "current" else f"{model}[{target}-{toolchain}]"
            yield CaseItem.from_parent(self, name=name, case=case, file=self)


class CaseItem(pytest.Item):
    def __init__(self, *, case: Case, file: SuiteCollector, **node: Any) -> None:
        super().__init__(**node)
        self._case, self._file = case, file
        self.add_marker("etdrift")
        self.extra_keyword_matches.update(case.model.tags)

    def runtest(self) -> None:
        suite, folder = self._file.suite, CallFolder()
        options = RunOptions(suite.name, folder.store, jobs=1, against=self._file.against)
        summary = run_cases(suite, [self._case], options)
        (case,) = summary.cases
        if case.failures and case.log_path:
            self.add_report_section("call", "etdrift log", case.log_path.read_text("utf-8", "replace"))
        verdict = case.verdict(list(map(FailOn, self.config.getoption("etdrift_fail_on") or [FailOn.ANY])))
        if verdict is Verdict.SKIPPED:
            raise pytest.skip.Exception(case.row.skip_reason or "", _use_item_location=True)
        if verdict in (Verdict.FAILED, Verdict.INCONCLUSIVE):
            pytest.fail(str(Result(summary, options, [FailOn.ANY], folder)), pytrace=False)
        for section in notes.gaps(summary):
            for remark in section.notes:
                self.warn(
                    CaseWarning(": ".join(filter(None, (section.title, remark.text or section.reason))))
                )
        if verdict is Verdict.EXCUSED:
            reasons = (each.expected_reason or wording.headline(each) for each in case.failures)
            pytest.xfail("; ".join(dict.fromkeys(reasons)))
        if case.row.expected_passing:
            self.add_marker(pytest.mark.xfail(reason="; ".join(case.row.expected_passing)))

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, str(self._case.key)
