"""`pytest --etdrift suite.yaml`. pytest imports this in every project, so the rest waits for the flag."""

import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("etdrift")
    group.addoption(
        "--etdrift",
        action="append",
        default=[],
        metavar="SUITE",
        help="Make a test of each case of this suite.",
    )
    group.addoption("--etdrift-against", metavar="STORE", help="Take baselines from this store, read-only.")
    group.addoption(
        "--etdrift-fail-on",
        action="append",
        choices=["any", "new", "skipped", "unchecked"],
        help="What fails a case's test, as `etdrift run --fail-on` takes it.",
    )


def pytest_configure(config: pytest.Config) -> None:
    if config.getoption("etdrift"):
        from etdrift.library.pytest_cases import SuitePlugin

        config.addinivalue_line("markers", "etdrift: a case of a suite that --etdrift names")
        config.pluginmanager.register(SuitePlugin(config))
