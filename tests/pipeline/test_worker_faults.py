"""Whatever a model does to its process, it costs that case alone."""

from pathlib import Path

import pytest

from etdrift.pool.child import KEPT_BYTES_AT_EACH_END
from tests.support import model, run_suite

FINDINGS = {
    "raises": ("error", "load", "no such checkpoint"),
    "names_a_latin_1_file": ("error", "load", "cannot open caf"),
    "exits": ("error", "load", "SystemExit"),
    "segfaults": ("crash", "load", "SIGSEGV"),
    "reads_stdin": ("error", "load", "EOFError"),
    "unexportable": ("error", "export", "data-dependent"),
    "hangs": ("timeout", "load", "raise `timeout`"),
}


@pytest.fixture(scope="module")
def ran(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hostile")
    names = [*(name for name in FINDINGS if name != "hangs"), "floods", "killed_for_memory", "healthy"]
    names.append("trains_after_an_export")
    models = [model(f"hostile.py:{name}", "portable") for name in names]
    models.append(model("hostile.py:hangs", "portable", timeout=1))
    models.append(model("hostile.py:raises_once", "portable", options={"marker": str(folder / "raised")}))
    models.append(model("hostile.py:kills_its_parent_once", "portable", options={"marker": "${env:KILLED}"}))
    with pytest.MonkeyPatch.context() as patch:
        # A case that reads a new variable gets a fork server of its own, so the session's stays warm.
        patch.setenv("KILLED", str(folder / "killed"))
        return run_suite(folder, models=models, targets=["portable"], checks=["outputs"])


@pytest.mark.parametrize("name", FINDINGS)
def test_a_failure_is_a_finding_with_its_stage(ran, name):
    kind, stage, words = FINDINGS[name]
    failure = ran.failure(name)
    assert (failure["kind"], failure["stage"], failure["triage"]) == (kind, stage, "new")
    assert words in failure["message"]
    assert (ran.case(name)["status"], ran.case(name)["runner"]) == ("error", None)


@pytest.mark.parametrize("name", ["healthy", "floods", "kills_its_parent_once", "trains_after_an_export"])
def test_the_rest_goes_on(ran, name):
    ran.assert_healthy(name)


def test_the_log_has_the_traceback(ran):
    assert "in segfaults" in Path(ran.case("segfaults")["log_path"]).read_text()


def test_a_flood_is_cut_in_the_middle(ran):
    log = Path(ran.case("floods")["log_path"]).read_bytes()
    assert len(log) < 2 * KEPT_BYTES_AT_EACH_END + 100 and log.startswith(b"== load")
    assert b"bytes left out]" in log and b"the end" in log
    assert "xxxx" not in ran.stdout + ran.stderr


def test_a_failure_that_does_not_come_again_is_new_and_says_so(ran):
    failure = ran.failure("raises_once")
    assert failure["triage"] == "new" and "A second try did not repeat it" in failure["message"]
    assert "raises_once" in ran.stdout


def test_lack_of_memory_is_no_regression_of_the_model(ran):
    failure = ran.failure("killed_for_memory")
    assert failure["triage"] is None and "lack of memory" in failure["message"]
    assert ran.sql("FROM open_failures WHERE model = 'killed_for_memory'") == []
