import gc
import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from etdrift.pipeline.workers import lasting_workers
from tests.workers import session_workers

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")

# With CI=true, every other skip is a failure.
MAY_SKIP_IN_CI = {
    "test_a_real_fvp_computes_the_quantized_model": "no package registry has Arm's FVP",
    "test_arms_vectors_are_exact": "no package registry has Arm's vectors, so only some machines do",
}
# The files that test how a run compares a case with a plain build. In the others it does not: see `audits`.
AUDITED = {"test_plain_builds.py", "test_schedule.py", "test_sharing.py"}
# These have the longest files. They start first, so that no process idles at the end.
LONGEST = ("test_examples.py", "test_readme.py", "flows", "pipeline", "runners", "repro", "library", "report")


@pytest.fixture(scope="session", autouse=True)
def session_environment(tmp_path_factory):
    """No test reads the user's store or Prefect server, or leaves a password among their files."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        for name in ("ETDRIFT_STORE", "PREFECT_API_URL"):
            patch.delenv(name, raising=False)
        # What the reproducers' tests need in the workers: warm_scripts.py, and a secret that a script reads.
        patch.setenv("PYTHONPATH", str(Path(__file__).with_name("repro")), prepend=os.pathsep)
        patch.setenv("MODEL_PASSWORD", "made-up-for-repro")
        with session_workers():
            yield


@pytest.fixture(autouse=True)
def reopened_pool():
    """A run that raises closes the pool, which must not fail the tests after it."""
    yield
    lasting_workers()


@pytest.fixture(scope="module", autouse=True)
def audits(request):
    """A run builds one case of each backend again without shortcuts, which costs as much as five cases.

    Runs in this process leave that out. A new failure still gets its second try, which is a plain build.
    """
    with pytest.MonkeyPatch.context() as patch:
        if request.path.name not in AUDITED:
            patch.setattr("etdrift.pipeline.schedule._in_rotation", lambda *_: set())
            patch.setattr("etdrift.pipeline.schedule.Schedule._needs_a_plain_build", lambda *_: False)
        yield


@pytest.fixture
def ran(request):
    """Of a file's two runs, `first` serves `make test`, and `further` the tests marked `breadth`."""
    return request.getfixturevalue("further" if request.node.get_closest_marker("journeys") else "first")


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Importing torch makes millions of objects that stay alive, so the garbage collector leaves them out."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: not item.nodeid.removeprefix("tests/").startswith(LONGEST))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    return _failed_if_skipped_in_ci((yield), item.name)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    return _failed_if_skipped_in_ci((yield), collector.name)


def _failed_if_skipped_in_ci(report, name):
    in_ci = os.environ.get("CI", "").lower() == "true"
    if in_ci and report.skipped and not hasattr(report, "wasxfail") and name not in MAY_SKIP_IN_CI:
        report.outcome = "failed"
        report.longrepr = (
            f"{report.longrepr[-1]}. With CI=true no test may skip: have .ci/run install what it needs, "
            "or list it with a reason in MAY_SKIP_IN_CI, in tests/conftest.py"
        )
    return report
