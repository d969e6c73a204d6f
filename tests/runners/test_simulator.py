"""The simulation as the runner of Ethos-U targets, through the command."""

import json
import re
import shutil

import numpy as np
import pytest

from tests.support import etdrift, model, planted, run_suite

U55, SMALL_U55 = "ethos-u55-128", "ethos-u55-64"
ON_TOSA = {"name": "on-tosa", "extends": U55, "runner": "tosa-reference"}


@pytest.fixture(scope="module")
def ran(tmp_path_factory):
    models = [
        model("npu.py:interrupted", U55, "on-tosa"),
        model("npu.py:table_after_transpose", SMALL_U55),
        model("npu.py:maximum_of_a_slice", U55),
        model("npu.py:dynamic_on_the_cpu", U55),
        model("subtle.py:clipped_branch", U55),
    ]
    expected = [planted("mismatch", "error", "buffer_overflow")]
    folder = tmp_path_factory.mktemp("simulated")
    return run_suite(folder, models=models, targets=[ON_TOSA], checks=["layers"], expected=expected)


def outcomes(ran, name, target=U55):
    return {row["name"]: row["outcome"] for row in ran.rows("checks", name, target=target)}


def test_a_program_with_kernels_between_its_partitions_is_simulated_and_equals_its_tosa(ran):
    ran.assert_healthy("interrupted")
    simulated, on_tosa = (ran.case("interrupted", target=each) for each in (U55, "on-tosa"))
    assert (simulated["runner"], simulated["partitions"], simulated["npu_cycles"]) == ("ethos-u-sim", 2, None)
    assert (on_tosa["runner"], on_tosa["output_digest"]) == ("tosa-reference", simulated["output_digest"])
    assert [outcomes(ran, "interrupted")[each] for each in ("simulation", "tosa", "layers")] == ["passed"] * 3
    assert "Vela's command stream did not run" in ran.stdout and "Ethos-U in simulation" in ran.stdout


def test_an_operator_on_the_cpu_has_its_reason(ran):
    (row,) = ran.rows("fallbacks", "interrupted", target=U55)
    assert (row["op"], row["calls"]) == ("fmod", 1) and row["reason"] in ran.stdout


def test_a_bad_access_is_an_overflow_and_velas_own_complaint_a_failure(ran):
    overflow = ran.failure("table_after_transpose", kind="buffer_overflow")
    assert (overflow["code"], overflow["layer"]) == ("out_of_shram", "1") and "16384" in overflow["message"]
    assert "Address out of bounds" in ran.failure("table_after_transpose", kind="error")["message"]


def test_check_finds_it_in_the_file(ran):
    done = etdrift("check", ran.case("table_after_transpose")["pte_path"])
    assert done.returncode == 1 and "out_of_shram" in done.stdout
    assert etdrift("check", ran.case("interrupted", target=U55)["pte_path"]).returncode == 0


@pytest.mark.parametrize(
    ("name", "fault_of", "tosa"),
    [("maximum_of_a_slice", "command stream", "failed"), ("clipped_branch", None, "passed")],
)
def test_a_fault_is_placed_before_the_tosa_or_after_it(ran, name, fault_of, tosa):
    failure = ran.failure(name)
    assert (failure["kind"], failure["stage"]) == ("mismatch", "lower")
    assert (json.loads(failure["details"]).get("fault_of"), outcomes(ran, name)["tosa"]) == (fault_of, tosa)
    assert "Vela's" not in failure["message"]


def test_what_is_not_simulated_runs_its_tosa_and_says_so(ran):
    assert (ran.case("dynamic_on_the_cpu")["runner"], outcomes(ran, "dynamic_on_the_cpu")["simulation"]) == (
        "tosa-reference",
        "not_run",
    )
    assert "the simulation lacks dynamic shapes" in ran.stdout


def test_a_shipped_program_runs_with_no_fvp(ran, tmp_path):
    shutil.copy(ran.case("interrupted", target=U55)["pte_path"], tmp_path / "shipped.pte")
    other_build = {"name": "other", "extends": U55, "vela_flags": ["--optimise=Size"]}
    entry = model("npu.py:interrupted", "other", program="shipped.pte")
    shipped = run_suite(tmp_path, models=[entry], targets=[other_build], checks=["outputs"])
    case = shipped.case("interrupted")
    assert (case["status"], case["runner"]) == ("pass", "ethos-u-sim")
    assert case["output_digest"] == ran.case("interrupted", target=U55)["output_digest"]


def test_repro_writes_a_report_for_velas_maintainers(ran, tmp_path):
    done = etdrift("repro", "maximum_of_a_slice", U55, "--output", tmp_path / "bug", "--store", ran.store)
    assert done.returncode == 0, done.stdout + done.stderr
    assert f"vela partition.tosa --accelerator-config={U55}" in (tmp_path / "bug/report.md").read_text()
    reference, simulated = (np.load(tmp_path / f"bug/{name}_0.npy") for name in ("reference", "simulated"))
    assert (reference.ravel() != simulated.ravel()).any() and (tmp_path / "bug/input_0.npy").exists()


@pytest.fixture(scope="module")
def settled(tmp_path_factory):
    """The cause of each failure is in docs/faults.md."""
    models = [
        model("npu.py:dilated_depthwise", U55),
        model("npu.py:padded_table", U55, "ethos-u85-256"),
        model("npu.py:recurrent", U55),
    ]
    folder, expected = tmp_path_factory.mktemp("settled"), [planted("mismatch", "error")]
    return run_suite(folder, models=models, checks=["layers"], expected=expected)


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("name", "target", "kind", "layer", "words"),
    [
        ("dilated_depthwise", U55, "mismatch", "0", "the command stream differs from its TOSA"),
        ("padded_table", U55, "mismatch", "2", "the command stream differs from its TOSA"),
        ("padded_table", "ethos-u85-256", "error", "0", "(CONV)"),
    ],
)
def test_faults_that_were_traced_to_vela(settled, name, target, kind, layer, words):
    failure = settled.failure(name, target=target)
    assert (failure["kind"], failure["stage"], failure["layer"]) == (kind, "lower", layer)
    assert words in failure["message"]


@pytest.mark.thorough
def test_a_cell_that_stays_in_float_passes_and_is_named(settled):
    settled.assert_healthy("recurrent")
    assert {row["layer"] for row in settled.rows("fallbacks", "recurrent")} == {"gru"}
    assert re.search(r"layer gru \(.*addmm.*\): the quantizer left it in float", settled.stdout)
    largest = max(
        settled.rows("planned_tensors", "recurrent"), key=lambda row: (row["at_peak"], row["bytes"])
    )
    assert largest["layer"] == "gru"
