"""Healthy and wrong programs on this CPU, on Arm cores, and on another release's runtime."""

import re
from dataclasses import replace
from pathlib import Path

import pytest

from etdrift.case import Target
from etdrift.errors import RunnerUnavailableError
from etdrift.pte.reader import read_program
from etdrift.runners.native.installer import prepare_launch
from etdrift.support.cores import CORES
from etdrift.toolchains.facts import facts_of
from tests.support import CASES, ETDRIFT, as_breadth, breadth, etdrift, model, planted, run_suite, write_suite

pytestmark = pytest.mark.thorough

THREE = ["cortex-a53", "cortex-a76", "cortex-a710"]
LAYERS = {"checks": ["outputs", "layers"]}
BOUNDS = {"checks": ["outputs", "layers", "bounds"]}
FURTHER_CORNERS = ["channels_last_input", "dynamic_batch", "state_in_sequence", "two_methods"]


def on(cpu, name, extends, **keys):
    return {"name": name, "extends": extends, "cpu": cpu, **keys}


def run_models(folder, *models):
    passes, recipes = f"{CASES}/passes.py", f"{CASES}/recipes.py"
    targets = [
        on(["native", "cortex-a76"], "both", "xnnpack-fp32"),
        "xnnpack-fp16",
        on(THREE, "half", "xnnpack-fp16"),
        on("cortex-a76", "nudged", "xnnpack-fp16", lower=f"{CASES}/subtle.py:nudges_a_bias"),
        on(THREE, "int8", "xnnpack-int8"),
        on(THREE, "wrong", "xnnpack-fp16", passes=[f"{passes}:wrong_kernel"]),
        on(THREE[1:], "four-bit", "xnnpack-fp32", quantize=f"{recipes}:four_bit_weights"),
        on("native", "apart", "portable", lower=f"{recipes}:lower_with_weights_apart"),
        on("native", "shares", "portable", lower=f"{CASES}/subtle.py:shares_buffers"),
        {"name": "older", "extends": "xnnpack-fp32", "runtime": "1.5.1"},
        {"name": "older-wrong", "extends": "older", "passes": [f"{passes}:wrong_kernel"]},
    ]
    expected = [planted("mismatch", target=["*wrong", "nudged"])]
    return run_suite(folder, models=list(models), targets=targets, expected=expected)


@pytest.fixture(scope="module")
def first(tmp_path_factory, arm_tools):
    return run_models(
        tmp_path_factory.mktemp("cores"),
        model("corners.py:keywords", "both", **BOUNDS),
        model("corners.py:every_dtype", "both", **LAYERS),
        model("corners.py:long_sums", "half"),
        model("corners.py:long_sums", "int8", name="quantized", **LAYERS),
        model("models.py:tower", "wrong", "apart", "older", "older-wrong", **LAYERS),
        model("subtle.py:shared_state", "shares", options={"calls": True}, checks=["outputs", "bounds"]),
    )


@pytest.fixture(scope="module")
def further(tmp_path_factory, arm_tools):
    return run_models(
        tmp_path_factory.mktemp("further"),
        *(model(f"corners.py:{name}", "both", **BOUNDS) for name in FURTHER_CORNERS),
        model("corners.py:long_sums", "xnnpack-fp16", name="on_this_cpu", **LAYERS),
        model("corners.py:sums_of_one_sign", "half", **LAYERS),
        model("corners.py:sums_that_swell", "half", "nudged", **LAYERS),
        model("corners.py:sums_that_swell", "half", name="untapped", checks=["outputs"]),
        model("corners.py:long_sums", "four-bit", name="four_bit", **LAYERS),
    )


@pytest.mark.parametrize(
    "name",
    ["keywords", "every_dtype", "quantized", *as_breadth(*FURTHER_CORNERS, "four_bit")],
)
def test_what_the_host_runner_takes_passes(ran, name):
    ran.assert_healthy(name)
    assert all(row["outcome"] == "passed" for row in ran.rows("checks", name) if row["requested"])


def test_rows_name_the_runner_and_the_core(ran):
    rows = [(row["runner"], row["cpu"], row["latency_ms"] is None) for row in ran.rows("cases", "keywords")]
    assert sorted(rows) == [("native", None, False), ("qemu", "cortex-a76", True)]
    (cause,) = ran.rows("causes", "keywords", name="QEMU")
    assert cause["target"] == "both@cortex-a76" and re.fullmatch(r"[\d.]+", cause["value"])


def test_methods_share_the_arena_that_was_planned_for_it(ran):
    assert ran.case("shared_state")["status"] == "pass"
    assert ran.rows("checks", "shared_state", name="calls")[0]["outcome"] == "passed"


def test_its_steps_keep_the_names_that_stores_have(ran):
    steps = {row["step"] for row in ran.sql("FROM timings")}
    assert {"watch_memory", "match_calls", "run_on_own_runtime"} <= steps


def test_weights_in_a_ptd_file(ran):
    ran.assert_healthy("tower", target="apart")
    assert ran.case("tower", target="apart")["ptd_path"]


def test_one_build_serves_all_cores(ran):
    assert len(ran.rows("timings", "long_sums", step="lower")) == 1
    cases = ran.rows("cases", "long_sums")
    assert [(case["status"], case["layers_matched"]) for case in cases] == [("pass", 2)] * 3
    assert len({case["pte_path"] for case in cases}) == 1 and len({case["log_path"] for case in cases}) == 3
    assert len(ran.rows("checks", "long_sums", name="determinism", outcome="passed")) == 3


def test_a_sum_in_float16_is_shown_by_layer_and_is_no_fault(ran):
    (first, _) = sorted(
        ran.rows("layers", "long_sums", target="half@cortex-a76"), key=lambda row: row["position"]
    )
    assert (
        first["limit_db"] < first["local_sqnr_db"] < 50
        and first["reason"] == "it sums 2,048 terms in float16"
    )
    assert "cortex-a76 sums in float16, and loses most in 1 (2,048 terms" in ran.stdout
    ran.assert_healthy("long_sums", target="half@cortex-a53")
    assert {row["limit_db"] for row in ran.rows("layers", "long_sums", target="half@cortex-a53")} == {50}


@breadth
def test_this_cpu_gets_the_lower_limit_exactly_when_it_needs_it(ran):
    first = min(ran.rows("layers", "on_this_cpu"), key=lambda row: row["position"])
    assert ran.case("on_this_cpu")["status"] == "pass"
    assert (first["limit_db"] < 50) == (first["local_sqnr_db"] < 50)


@breadth
def test_terms_of_one_sign_lose_far_more_and_are_no_fault_either(ran):
    assert [case["status"] for case in ran.rows("cases", "sums_of_one_sign")] == ["pass"] * 3
    (layer,) = ran.rows("layers", "sums_of_one_sign", target="half@cortex-a76", layer="fc")
    assert layer["local_sqnr_db"] - 10 < layer["limit_db"] < layer["local_sqnr_db"] < 30


@breadth
def test_a_sum_that_swells_passes_since_it_is_its_replay(ran):
    assert ran.case("sums_that_swell", target="half@cortex-a76")["status"] == "pass"
    lossy = ran.rows("layers", "sums_that_swell", target="half@cortex-a76", layer="fc")[0]
    assert lossy["limit_db"] < lossy["local_sqnr_db"] < 40


@breadth
def test_a_fault_smaller_than_such_a_sum_s_loss_is_still_found(ran):
    assert ran.failure("sums_that_swell", target="nudged")["layer"] == "fc"


@breadth
def test_without_taps_that_loss_is_no_fault_either(ran):
    case = ran.case("untapped", target="half@cortex-a76")
    assert case["status"] == "pass" and case["layers_matched"] == 0 and case["sqnr_db"] < 35


def test_cores_that_disagree_are_told_with_the_first_layer(ran):
    rows = ran.rows("core_differences", "long_sums", cpu="cortex-a53")
    assert {(row["other_cpu"], row["same_outputs"], row["layer"]) for row in rows} == {
        (cpu, False, "1") for cpu in THREE[1:]
    }
    assert "long_sums / half@cortex-a76   differs from cortex-a53 from layer 1 on" in ran.stdout
    static = ran.rows("core_differences", "quantized", target="int8@cortex-a53")
    assert [(row["same_outputs"], row["layer"]) for row in static] == [(True, None)] * 2


@pytest.mark.parametrize("cpu", THREE)
def test_a_wrong_kernel_is_blamed_on_each_core(ran, cpu):
    failure = ran.failure("tower", target=f"wrong@{cpu}")
    assert (failure["layer"], failure["stage"], failure["triage"]) == ("2.1", "lower", "expected")


def test_another_runtime(ran):
    ran.assert_healthy("tower", target="older")
    assert ran.case("tower", target="older")["runner"] == "native"
    assert ran.rows("causes", "tower", target="older", name="runtime")[0]["value"] == "1.5.1"
    failure = ran.failure("tower", target="older-wrong")
    assert failure["layer"] == "2.1"
    assert re.search(r"runtime of 1\.5\.1; that of 1\.\S+ gives the same outputs$", failure["message"])


def test_a_program_that_an_older_runtime_cannot_load_names_both_releases(ran, tmp_path):
    """An operator's name is changed to one that no release has, as a new operator looks to an old runtime."""
    shipped = tmp_path / "shipped.pte"
    built = Path(ran.case("tower", target="apart")["pte_path"]).read_bytes()
    shipped.write_bytes(built.replace(b"aten::tanh", b"aten::tanq"))
    data = ran.case("tower", target="apart")["ptd_path"]
    again = run_suite(
        tmp_path,
        models=[model("models.py:tower", "older", program=str(shipped), program_data=data)],
        targets=[{"name": "older", "extends": "portable", "runtime": "1.5.1"}],
    )
    message = again.failure("tower")["message"]
    assert "failed to load the method forward" in message and "aten::tanq" in message
    assert re.search(r"ExecuTorch 1\.\S+ built the program, and it ran on the runtime of 1\.5\.1", message)


@pytest.mark.parametrize(
    ("name", "target", "cpu", "present", "absent"),
    [
        ("quantized", "int8", "cortex-a53", "smlal", "sdot|smmla"),
        ("quantized", "int8", "cortex-a76", "sdot", "smmla"),
        ("quantized", "int8", "cortex-a710", "smmla", "sdot"),
        ("long_sums", "half", "cortex-a53", r"fmla +v\d+\.4s", r"fmla +v\d+\.8h"),
        ("long_sums", "half", "cortex-a76", r"fmla +v\d+\.8h", r"fmla +v\d+\.4s"),
    ],
)
def test_each_core_takes_kernels_of_its_own(ran, tmp_path, monkeypatch, name, target, cpu, present, absent):
    trace = translated(ran.case(name, target=f"{target}@{cpu}"), cpu, tmp_path, monkeypatch)
    assert re.search(present, trace) and not re.search(absent, trace)


def test_cores_with_the_same_features_take_their_tuned_kernels(ran, tmp_path, monkeypatch):
    """Only the core's name tells these apart."""
    case = ran.case("long_sums", target="half@cortex-a53")
    traces = (translated(case, cpu, tmp_path, monkeypatch) for cpu in ("cortex-a53", "cortex-a72"))
    a53, a72 = (re.findall(r"fmla +v\d+\.4s.*", trace) for trace in traces)
    assert a53 and a72 and set(a53) != set(a72)


@pytest.mark.parametrize("cpu", CORES)
def test_cpuinfo_finds_each_core_and_only_that(arm_tools, monkeypatch, cpu):
    facts, target = facts_of("current", None), Target("t", "xnnpack", cpu=cpu)
    assert re.fullmatch(r"[\d.]+", prepare_launch(facts, target).causes["QEMU"])
    other = "cortex-a72" if cpu == "cortex-a53" else "cortex-a53"
    monkeypatch.setitem(CORES, cpu, replace(CORES[cpu], qemu_cpu=other))
    with pytest.raises(RunnerUnavailableError, match=f"not take the kernels of {cpu}: it finds {other} "):
        prepare_launch(facts, target)


def translated(case, cpu, folder, monkeypatch):
    """The instructions that QEMU translates for the case's program."""
    import torch

    from etdrift.runners.base import Build
    from etdrift.runners.native.runner import NativeRunner

    path, on_core = Path(case["pte_path"]), Target("t", "xnnpack", cpu=cpu)
    on_core = replace(on_core, launch=prepare_launch(facts_of("current", None), on_core))
    monkeypatch.setenv("QEMU_LOG", "in_asm")
    monkeypatch.setenv("QEMU_LOG_FILENAME", str(folder / "trace"))
    runner = NativeRunner(Build(path, read_program(path)), on_core, folder)
    runner.call(
        "forward", [torch.ones(8, 2048, dtype=torch.half if "half" in case["target"] else torch.float)]
    )
    runner.close()
    return (folder / "trace").read_text()


def test_without_its_tools_a_core_is_skipped_with_the_remedy(tmp_path, monkeypatch):
    targets = [on("cortex-a76", "core", "portable")]
    suite = write_suite(tmp_path, models=[model("models.py:tower", "core")], targets=targets)
    monkeypatch.setenv("PATH", str(Path(ETDRIFT).parent))
    done = etdrift("run", suite, "--direct", "--store", tmp_path / "store")
    assert done.returncode == 3 and "1 skipped" in done.stdout
    install = etdrift("runners", "install")
    assert install.returncode == 1
    for output in (done.stdout, install.stdout):
        assert "qemu-user" in output and "g++-aarch64-linux-gnu" in output
