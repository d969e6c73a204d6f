"""A model's cases share its export and its program, and each still gives what it gives alone."""

from dataclasses import replace

import psutil
import pytest

from etdrift.case import ToolchainSpec
from etdrift.pipeline.attempt import CaseStoppedError
from etdrift.pipeline.job import Job, Steps, run_job
from etdrift.pipeline.sharing import plan_shares
from etdrift.pipeline.workers import lasting_workers
from etdrift.suite.loading import load_suite
from tests.flows.harness import all_ended
from tests.support import CASES, model, run_suite, with_pass, write_suite

ARM = ["ethos-u55-128", "ethos-u55-32"]
TWIN = {"name": "twin", "extends": "xnnpack-fp32"}
RECIPE = {"quantize": f"{CASES}/shared.py:drawn_gain"}


@pytest.mark.parametrize(
    ("targets", "steps"),
    [
        (["xnnpack-fp32", "tosa-int"], ["export"]),
        (["ethos-u55-128", "ethos-u85-256"], ["export"]),
        (ARM, ["export"]),
        ([ARM[0], {"name": "spec", "extends": ARM[0], "runner": "tosa-reference"}], ["export", "lower"]),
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
    assert [list(each.steps) for each in plan_shares(cases, "run").values()] == [steps] * 2


@pytest.fixture(scope="module")
def ran(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sharing")
    drawn = [{"name": f"drawn-{each}", "extends": "xnnpack-fp32", **RECIPE} for each in "ab"]
    options, both = {"log": str(folder / "loads")}, ["outputs", "layers", "determinism"]
    return run_suite(
        folder,
        "--jobs=2",
        models=[
            model("shared.py:counted", *ARM, "xnnpack-fp32", "twin", options=options, checks=both),
            model("shared.py:counted", ARM[1], "xnnpack-fp32", name="alone", shortcuts=False, checks=both),
            model("shared.py:counted", "drawn-*", name="drawn", checks=["determinism"]),
            model("shared.py:unseeded", "portable", "xnnpack-fp32", checks=["determinism"]),
            model("shared.py:pooled", "portable", "xnnpack-fp32", checks=["outputs"]),
        ],
        targets=["portable", TWIN, *drawn],
        expected=[{"model": "unseeded", "kind": "nondeterministic_build", "reason": "planted"}],
        timeout=120,
    )


@pytest.mark.thorough
def test_a_model_is_loaded_once_for_each_build(ran):
    ran.assert_healthy("counted")
    # And once more for each backend, if its plain build fell to this model.
    plain = len(ran.rows("cases", "counted", shortcuts="confirmed"))
    assert sorted((ran.store.parent / "loads").read_text().split()) == ["1", *["4"] * (1 + plain)]
    assert len(ran.rows("timings", "counted", step="quantize")) == 3


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("target", "alone"), [(ARM[1],) * 2, ("xnnpack-fp32",) * 2, ("twin", "xnnpack-fp32")]
)
def test_a_target_gets_the_results_that_it_gets_alone(ran, target, alone):
    def rows(view, name, target):
        return [row | {"model": None, "target": None} for row in ran.rows(view, name, target=target)]

    assert len(ran.rows("timings", "alone", step="load")) == 2
    for view in ("builds", "layers", "outputs", "checks", *(["npu_layers"] if target in ARM else [])):
        assert rows(view, "counted", target) == rows(view, "alone", alone) != []


@pytest.mark.thorough
def test_every_target_of_an_unseeded_model_fails(ran):
    failures = ran.rows("findings", "unseeded", kind="nondeterministic_build", severity="failure")
    assert {each["target"] for each in failures} == {"portable", "xnnpack-fp32"}


@pytest.mark.thorough
def test_a_fork_draws_what_its_parent_would_have(ran):
    ran.assert_healthy("drawn")


@pytest.mark.thorough
def test_a_model_with_a_thread_is_not_shared(ran):
    assert [each["status"] for each in ran.rows("cases", "pooled")] == ["pass", "pass"]
    assert len(ran.rows("timings", "pooled", step="load")) == 2


@pytest.fixture
def workers():
    workers = lasting_workers()
    with workers.pool.child(workers.toolchain(ToolchainSpec())):
        pass  # the fork server has its twin now
    yield workers
    workers.shared.close()


def jobs_of(folder, targets):
    suite = write_suite(folder, models=["zoo:relu_plain"], targets=targets, checks=["outputs"])
    cases = load_suite(str(suite)).cases()
    shares = plan_shares(cases, str(folder))
    return [Job(case, shares=shares[case.key]) for case in cases]


@pytest.fixture
def jobs(tmp_path):
    return jobs_of(tmp_path, ["portable", "xnnpack-fp32"])


def forks():
    living = [each for each in psutil.Process().children() if each.status() != psutil.STATUS_ZOMBIE]
    servers = [each for each in living if "boot.py" in " ".join(each.cmdline())]
    return [each for server in servers for each in server.children() if each.status() != psutil.STATUS_ZOMBIE]


def test_a_shared_build_that_is_killed_costs_no_case(workers, jobs):
    before = set(forks())
    run_job(jobs[0], workers)
    (waiting,) = set(forks()) - before
    waiting.kill()
    result = run_job(jobs[1], workers)
    assert (result.status, "load" in result.seconds) == ("pass", True)


def test_nothing_is_kept_when_memory_is_short(workers, jobs, monkeypatch):
    monkeypatch.setattr("etdrift.pipeline.sharing.free_memory", lambda: 2**20)
    assert all("load" in run_job(job, workers).seconds for job in jobs)


def test_a_run_leaves_no_worker_waiting(workers, jobs):
    before = set(forks())
    assert ["load" in run_job(job, workers).seconds for job in jobs] == [True, False]
    workers.shared.close()
    assert all_ended(set(forks()) - before)


def test_the_next_case_takes_a_step_that_the_first_never_reached(workers, tmp_path):
    twins = [{**TWIN, "name": name} for name in "abc"]
    first, *others = jobs_of(tmp_path, twins)
    assert run_job(first, workers, Steps(lower=stop)).build_digest is None
    assert ["lower" in run_job(job, workers).seconds for job in others] == [True, False]


def stop(_):
    raise CaseStoppedError


@pytest.mark.parametrize("plain", [False, True])
def test_cores_run_one_program_even_if_no_two_builds_agree(workers, tmp_path, monkeypatch, plain):
    """Neither a lack of memory nor turning the shortcuts off may part them."""
    monkeypatch.setattr("etdrift.pipeline.sharing.free_memory", lambda: 2**20)
    cores = [{**TWIN, "name": name} for name in "ab"]
    cases = load_suite(
        str(
            write_suite(
                tmp_path, models=[model("shared.py:unseeded", "a", "b")], targets=cores, checks=["outputs"]
            )
        )
    ).cases()
    # On the host runner, which needs no compiler.
    cases = [replace(case, target=replace(case.target, group="cores")) for case in cases]
    shares = plan_shares(cases, str(tmp_path))
    results = [run_job(Job(case, shares=shares[case.key], plain=plain), workers) for case in cases]
    assert [each.status for each in results] == ["pass"] * 2
    assert results[0].figures.pte_digest == results[1].figures.pte_digest
    assert len({each.artifacts["program.pte"].read_bytes() for each in results}) == 1
