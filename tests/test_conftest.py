"""No test skips in CI unnoticed, and no test's variables reach the workers of another."""

import os
import re
import subprocess
import sys

import psutil
import pytest

from etdrift.case import ToolchainSpec
from etdrift.pipeline.workers import lasting_workers
from tests.conftest import MAY_SKIP_IN_CI
from tests.support import ROOT

SKIPPING = f"""
import pytest

@pytest.fixture
def tool():
    pytest.skip("no such tool")

def test_in_its_body():
    pytest.skip("no such tool")

def test_in_a_fixture(tool): ...

@pytest.mark.skipif(True, reason="no such tool")
def test_by_a_mark(): ...

def {next(iter(MAY_SKIP_IN_CI))}(tool): ...
"""


@pytest.mark.parametrize(
    ("ci", "status", "counts"), [("true", 1, "1 failed, 1 skipped, 3 errors"), ("", 0, "5 skipped")]
)
def test_in_ci_a_skip_fails_unless_it_is_listed(tmp_path, ci, status, counts):
    (tmp_path / "test_tests.py").write_text(SKIPPING)
    (tmp_path / "test_module.py").write_text("import pytest\npytest.importorskip('no_such_package')")
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "-p",
        "tests.conftest",
        "--continue-on-collection-errors",
    ]
    variables = {
        **os.environ,
        "CI": ci,
        "PYTEST_ADDOPTS": "",
        "PYTHONPATH": str(ROOT),
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
    }
    done = subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, text=True)
    assert (done.returncode, done.stdout.splitlines()[-1].partition(" in ")[0]) == (status, counts), (
        done.stdout
    )
    assert ("no such tool. With CI=true no test may skip" in done.stdout) == bool(ci)


def test_each_test_that_may_skip_exists():
    text = "".join(path.read_text() for path in (ROOT / "tests").rglob("test_*.py"))
    assert MAY_SKIP_IN_CI.keys() <= set(re.findall(r"^def (test_\w+)", text, re.MULTILINE))


def test_a_fork_server_that_a_test_starts_lacks_that_tests_variables(monkeypatch):
    monkeypatch.setenv("ONLY_IN_THIS_TEST", "1")
    workers = lasting_workers()
    # No other test has this hash seed, so the fork server starts now.
    server = workers.pool.server(workers.toolchain(ToolchainSpec()), 99, {})
    variables = psutil.Process(server._process.pid).environ()
    server.stop()
    assert variables["PYTHONHASHSEED"] == "99" and "ONLY_IN_THIS_TEST" not in variables
