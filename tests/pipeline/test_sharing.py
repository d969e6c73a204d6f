"""A model's cases share its loading, export and TOSA, and each still gives what it gives alone."""

from contextlib import closing

import psutil
import pytest

from etdrift.case import ToolchainSpec
from etdrift.pipeline.job import Job, run_job
from etdrift.pipeline.sharing import plan_shares
from etdrift.pipeline.workers import Workers
from etdrift.suite.loading import load_suite
from tests.flows.harness import all_ended
from tests.support import CASES, model, run_suite, with_pass, write_suite

FAMILY = ["ethos-u55-128", "ethos-u55-32"]
RECIPE = {"quantize": f"{CASES}/shared.py:drawn_gain"}


@pytest.mark.parametrize(
    ("targets", "steps"),
    [
        (["xnnpack-fp32", "tosa-int"], ["export"]),
        (["ethos-u55-128", "ethos-u85-256"], ["export"]),
        (FAMILY, ["export", "lower"]),
        (
            ["xnnpack-int8", {"name": "arm", "extends": "xnnpack-int8", "cpu": "cortex-a53"}],
            ["export", "lower"],
        ),
        (["ethos-u55-128", "ethos-u55-128-a16w8"], ["export"]),
        (["xnnpack-fp32", "xnnpack-fp16"], []),
        (["xnnpack-int8", "cortex-m55"], []),
        (["ethos-u55-128", {"name": "raw", "extends": "ethos-u55-128", "io": "int8"}], []),
        (["xnnpack-fp32", with_pass("anything", "xnnpack-fp32")], []),
    ],
)
def test_what_two_targets_share(tmp_path, targets, steps):
    cases = load_suite(str(write_suite(tmp_path, models=["zoo:attention"], targets=targets))).cases()
    assert [list(each.steps) for each in plan_shares(cases, "run").values()] == [steps] * 2 * bool(steps)


@pytest.fixture(scope="module")
def ran(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sharing")
    drawn = [{"name": f"drawn-{each}", "extends": "xnnpack-fp32", **RECIPE} for each in "ab"]
    options = {"log": str(folder / "loads")}
    return run_suite(
        folder,
        "--jobs=2",
        models=[
            model("shared.py:counted", *FAMILY, "tosa-int", "xnnpack-fp32", options=options),
            model("shared.py:counted", FAMILY[1], name="alone", options={"log": "/dev/null"}),
            model("shared.py:counted", "drawn-*", name="drawn", options={"log": "/dev/null"}),
            model("shared.py:unseeded", "portable", "xnnpack-fp32"),
            model("shared.py:pooled", "portable", "xnnpack-fp32"),
        ],
        targets=["portable", *drawn],
        timeout=120,
    )


def test_a_model_is_loaded_once_for_each_build(ran):
    ran.assert_healthy("counted")
    # And once more for each backend, if its plain build fell to this model.
    plain = len(ran.rows("cases", "counted", shortcuts="confirmed"))
    assert sorted((ran.store.parent / "loads").read_text().split()) == ["1", *["4"] * (1 + plain)]
    assert len(ran.rows("timings", "counted", step="quantize")) == 3


def test_an_accelerator_gets_the_results_that_it_gets_alone(ran):
    def rows(view, name):
        return [row | {"model": None} for row in ran.rows(view, name, target=FAMILY[1])]

    assert not ran.rows("timings", "counted", target=FAMILY[1], step="quantize")
    for view in ("builds", "layers", "npu_layers", "outputs", "checks"):
        assert rows(view, "counted") == rows(view, "alone") != []
    assert len({ran.case("counted", target=each)["pte_digest"] for each in FAMILY}) == 2


def test_every_target_of_an_unseeded_model_fails(ran):
    failures = ran.rows("findings", "unseeded", kind="nondeterministic_build", severity="failure")
    assert {each["target"] for each in failures} == {"portable", "xnnpack-fp32"}


def test_a_fork_draws_what_its_origin_would_have(ran):
    ran.assert_healthy("drawn")


def test_a_model_with_a_thread_is_not_shared(ran):
    assert [each["status"] for each in ran.rows("cases", "pooled")] == ["pass", "pass"]
    assert len(ran.rows("timings", "pooled", step="load")) == 2


@pytest.fixture(scope="module")
def workers():
    with closing(Workers()) as workers:
        with workers.pool.child(workers.toolchain(ToolchainSpec())):
            pass  # the fork server has its twin now
        yield workers


@pytest.fixture
def jobs(tmp_path):
    suite = write_suite(
        tmp_path, models=["zoo:relu_plain"], targets=["portable", "xnnpack-fp32"], checks=["outputs"]
    )
    cases = load_suite(str(suite)).cases()
    shares = plan_shares(cases, str(tmp_path))
    return [Job(case, shares=shares[case.key]) for case in cases]


def forks():
    servers = [each for each in psutil.Process().children() if "boot.py" in " ".join(each.cmdline())]
    return [each for server in servers for each in server.children() if each.status() != psutil.STATUS_ZOMBIE]


def test_an_origin_that_is_killed_costs_no_case(workers, jobs):
    before = set(forks())
    run_job(jobs[0], workers)
    (origin,) = set(forks()) - before
    origin.kill()
    result = run_job(jobs[1], workers)
    assert (result.status, "load" in result.seconds) == ("pass", True)


def test_nothing_is_kept_when_memory_is_short(workers, jobs, monkeypatch):
    monkeypatch.setattr("etdrift.pool.origin.free_memory", lambda: 2**20)
    assert all("load" in run_job(job, workers).seconds for job in jobs)


def test_a_run_leaves_no_origin(workers, jobs):
    before = set(forks())
    assert ["load" in run_job(job, workers).seconds for job in jobs] == [True, False]
    workers.shared.close()
    assert all_ended(set(forks()) - before)
