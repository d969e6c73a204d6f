"""Real builds with and without the shortcuts, and whose fault a difference is."""

import pytest

from etdrift.pipeline.job import Job, run_job
from etdrift.pipeline.sharing import plan_shares
from etdrift.pipeline.workers import lasting_workers
from etdrift.suite.loading import load_suite
from tests.support import CASES, breadth, model, run_suite, write_suite

pytestmark = pytest.mark.thorough


def target(name, **keys):
    keys = keys or {"passes": [f"{CASES}/moody.py:{name}"]}
    return {"name": name, "extends": "portable", **keys}


@pytest.fixture(scope="module")
def workers():
    return lasting_workers()


def cases_of(folder, factory, *targets, checks=("outputs",), **options):
    models = [{"source": f"{CASES}/moody.py:{factory}", "options": options}]
    suite = write_suite(folder, models=models, targets=list(targets or ["portable"]), checks=list(checks))
    return load_suite(str(suite)).cases()


def verdict(result):
    return result.status, result.figures.shortcuts


@pytest.mark.parametrize("checks", [["outputs"], ["outputs", "determinism"]])
def test_an_audit_is_one_plain_build_which_the_determinism_check_shares(workers, tmp_path, checks):
    (case,) = cases_of(tmp_path, "net", checks=checks, log=str(tmp_path / "log"))
    assert verdict(run_job(Job(case, audited=True), workers)) == ("pass", "confirmed")
    assert (tmp_path / "log").read_text().split() == ["patched", "plain"]


@breadth
def test_a_pass_that_the_shortcuts_gave_does_not_count(workers, tmp_path):
    (case,) = cases_of(tmp_path, "net", target("wrong_when_plain"), checks=["outputs", "determinism"])
    result = run_job(Job(case, audited=True), workers)
    assert verdict(result) == ("fail", "differed") and not result.flaky
    assert [each.kind for each in result.failures] == ["mismatch"]


@breadth
def test_a_failure_that_sharing_caused_does_not_count(workers, tmp_path):
    lower = f"{CASES}/moody.py:wrong_in_a_fork_of_a_worker"
    cases = cases_of(tmp_path, "net", target("one", lower=lower), target("other", lower=lower))
    result = run_job(Job(cases[0], shares=plan_shares(cases, "run")[cases[0].key]), workers)
    assert verdict(result) == ("pass", "differed")


@pytest.mark.parametrize("factory", ["unseeded", "other_the_first_time"])
def test_a_model_that_differs_anyway_is_not_blamed_on_them(workers, tmp_path, factory):
    options = {} if factory == "unseeded" else {"marker": str(tmp_path / "marker")}
    (case,) = cases_of(tmp_path, factory, **options)
    assert verdict(run_job(Job(case, audited=True), workers)) == ("pass", "on")


def test_a_forgotten_recompile_gives_what_a_plain_script_gives(workers, tmp_path):
    (case,) = cases_of(tmp_path, "forgets_to_recompile")
    result = run_job(Job(case), workers)
    assert [each.op for each in result.operators] == ["aten::tanh"]
    again = run_job(Job(case, confirms=result.build_digest), workers)
    assert again.figures.shortcuts == "confirmed"


def test_a_run_goes_on_without_them_and_says_so(tmp_path):
    ran = run_suite(
        tmp_path,
        "--jobs=1",
        models=[
            *(model("moody.py:net", "portable", name=name) for name in ("a", "b")),
            model("moody.py:net", "wrong_when_patched", name="c"),
            model("moody.py:net", "portable", name="d"),
        ],
        targets=["portable", target("wrong_when_patched")],
        checks=["outputs"],
    )
    assert ran.returncode == 0, ran.stdout + ran.stderr
    assert "Shortcuts turned off" in ran.stdout and "    c / wrong_when_patched" in ran.stdout
    built = {each["model"]: each["shortcuts"] for each in ran.sql("FROM cases")}
    assert len(ran.sql("FROM cases")) == 4 and built.pop("c") == "differed"
    assert {"off"} <= set(built.values()) <= {"off", "confirmed"}
