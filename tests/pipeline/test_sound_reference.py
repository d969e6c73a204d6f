"""The reference is beyond doubt, and the program is the one that the user would build."""

import json
import subprocess
import sys

import pytest

from tests.support import CASES, breadth, etdrift, model, planted, run_suite

OWN_CODE = {
    "clamps_weights": ("portable", "lower"),
    "folds_the_scale": ("portable", "lower"),
    "folds_a_wrong_scale": ("portable", "lower"),
    "equalizes": ("xnnpack-int8", "quantize"),
    "forgets_the_bias": ("xnnpack-int8", "quantize"),
    "trains_first": ("xnnpack-int8", "quantize"),
}
UNTAPPED = {"checks": ["outputs"]}


def run_models(folder, models):
    targets = [
        {"name": name, "extends": base, key: f"{CASES}/seams.py:{name}"}
        for name, (base, key) in OWN_CODE.items()
    ]
    targets.append(
        {"name": "stock", "extends": "xnnpack-int8", "quantize": f"{CASES}/recipes.py:per_channel"}
    )
    targets.append({"name": "unchecked-ir", "extends": "xnnpack-fp32", "check_ir_validity": False})
    keys = {"checks": ["layers"], "expected": [planted("mismatch", "error")]}
    return run_suite(folder, models=models, targets=targets, **keys)


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    models = [
        model("seams.py:linear_tanh", "clamps_weights"),
        model("seams.py:scaled_linear", "folds_the_scale", "folds_a_wrong_scale"),
        model("seams.py:offset_group_norm", "portable"),
        model("seams.py:offset_group_norm", "portable", name="far_off", options={"mean": 700}),
        model("seams.py:offset_group_norm", "portable", name="untapped_norm", **UNTAPPED),
        model("seams.py:half_warp", "portable"),
        model("seams.py:reused_conv", "tosa-int", "xnnpack-int8-dynamic", "stock"),
        model("seams.py:two_linears", "equalizes", "forgets_the_bias"),
        model("seams.py:add_then_sub", "tosa-int"),
        model("seams.py:windowed_batch", "xnnpack-fp32", "unchecked-ir"),
        model("seams.py:dynamic_cell", "portable"),
    ]
    return run_models(tmp_path_factory.mktemp("first"), models)


@pytest.fixture(scope="module")
def further(tmp_path_factory):
    """With the cases whose reproducers are tested."""
    models = [
        model("seams.py:offset_group_norm", "portable"),
        model("seams.py:half_warp", "portable", name="untapped_warp", **UNTAPPED),
        model("seams.py:reused_conv", "tosa-int"),
        model("seams.py:two_linears", "forgets_the_bias", "trains_first"),
        model("seams.py:add_then_sub", "ethos-u55-128"),
        model("seams.py:chained_sums", "tosa-int"),
        model("seams.py:windowed_batch", "xnnpack-fp32"),
        model("seams.py:conv_softmax", "xnnpack-fp32"),
        model("seams.py:two_norms", "xnnpack-int8"),
        model("seams.py:two_norms", "xnnpack-int8", name="inner_norms", options={"followed": True}),
        model("seams.py:twice_read_conv", "tosa-int"),
        model("seams.py:linear_token_norm", "xnnpack-int8"),
    ]
    return run_models(tmp_path_factory.mktemp("further"), models)


@pytest.mark.parametrize(
    ("name", "target"),
    [
        ("scaled_linear", "folds_the_scale"),
        ("half_warp", "portable"),
        pytest.param("untapped_warp", "portable", marks=breadth),
        ("two_linears", "equalizes"),
        pytest.param("two_linears", "trains_first", marks=breadth),
        ("add_then_sub", "tosa-int"),
        pytest.param("add_then_sub", "ethos-u55-128", marks=breadth),
        pytest.param("chained_sums", "tosa-int", marks=breadth),
        ("windowed_batch", "unchecked-ir"),
    ],
)
def test_what_is_right_passes(ran, name, target):
    ran.assert_healthy(name, target=target)


@pytest.mark.parametrize(
    ("name", "target", "verdict"),
    [
        ("linear_tanh", "clamps_weights", ("mismatch", "lower", "0")),
        ("offset_group_norm", "portable", ("mismatch", "run", "0")),
        ("far_off", "portable", ("mismatch", "run", "0")),
        ("untapped_norm", "portable", ("mismatch", "run", None)),
        ("reused_conv", "tosa-int", ("mismatch", "quantize", "conv")),
        ("reused_conv", "xnnpack-int8-dynamic", ("mismatch", "quantize", "conv")),
        ("two_linears", "forgets_the_bias", ("mismatch", "quantize", "2")),
        ("windowed_batch", "xnnpack-fp32", ("error", "lower", None)),
        ("dynamic_cell", "portable", ("error", "lower", None)),
        pytest.param("two_norms", "xnnpack-int8", ("mismatch", "quantize", "2"), marks=breadth),
        pytest.param("inner_norms", "xnnpack-int8", ("mismatch", "quantize", "2"), marks=breadth),
        pytest.param("twice_read_conv", "tosa-int", ("mismatch", "quantize", "conv"), marks=breadth),
        pytest.param("conv_softmax", "xnnpack-fp32", ("mismatch", "run", "1"), marks=breadth),
    ],
)
def test_what_is_wrong_fails_at_its_stage_and_layer(ran, name, target, verdict):
    failure = ran.failure(name, target=target)
    assert (failure["kind"], failure["stage"], failure["layer"]) == verdict


def test_a_fold_whose_errors_do_not_cancel_fails(ran):
    findings = ran.rows("findings", "scaled_linear", target="folds_a_wrong_scale", severity="failure")
    assert {row["layer"] for row in findings} == {"fc", "mul_1"}


def test_a_wrong_rewrite_is_reported_beside_the_error_that_it_leads_to(ran):
    found = {(r["kind"], r["stage"], r["layer"]) for r in ran.rows("findings", "reused_conv", target="stock")}
    assert found == {("mismatch", "quantize", "conv"), ("error", "run", "conv")}


@pytest.mark.parametrize(("name", "decibels"), [("offset_group_norm", 43), ("far_off", 15)])
def test_a_gross_fault_has_its_real_figure_and_no_offer(ran, name, decibels):
    failure = ran.failure(name)
    assert json.loads(failure["details"])["value"] == pytest.approx(decibels, abs=1)
    assert "against float64, where eager has" in failure["message"]
    assert "would have passed" not in failure["message"]


def test_a_kernel_that_is_better_than_eager_has_its_figure_against_float64(ran):
    (layer,) = ran.rows("layers", "half_warp")
    assert layer["sqnr_db"] < 40 and layer["local_sqnr_db"] > 70


def test_an_error_says_what_is_known_of_it(ran):
    fixed = ran.failure("dynamic_cell")["message"]
    assert "axis 0 of the input `input` at 3" in fixed and "_check_ir_validity=False" in fixed
    assert (
        "builds with `EdgeCompileConfig(_check_ir_validity=False)`"
        in ran.failure("windowed_batch")["message"]
    )


@breadth
def test_an_error_names_its_layer_and_what_the_quantizer_had_warned_of(ran):
    failure = ran.failure("linear_token_norm")
    assert (failure["kind"], failure["stage"], failure["layer"]) == ("error", "lower", "1")
    assert "Not fusing linear+bn" in failure["message"] and "_check_ir_validity" not in failure["message"]


@pytest.mark.parametrize("name", ["offset_group_norm", "reused_conv", "windowed_batch", "dynamic_cell"])
def test_what_the_last_release_passed_says_that_the_check_is_new(ran, name):
    rows = [row for row in ran.rows("findings", name) if row["target"] != "stock"]
    assert {json.loads(row["details"])["new_in"] for row in rows} == {"0.3.0"}


@pytest.mark.journeys
@pytest.mark.parametrize(
    ("name", "target"),
    [
        ("reused_conv", "tosa-int"),
        ("two_linears", "forgets_the_bias"),
        ("windowed_batch", "xnnpack-fp32"),
        ("offset_group_norm", "portable"),
    ],
)
def test_a_reproducer_shows_it(ran, name, target, tmp_path):
    done = etdrift("repro", name, target, "--store", ran.store, "--output", tmp_path / "bug")
    assert done.returncode == 0, done.stdout + done.stderr
    script = subprocess.run([sys.executable, tmp_path / "bug/repro.py"], capture_output=True, text=True)
    assert script.returncode == 1 and ("FAULT" in script.stdout or "_ViewSpec" in script.stderr)
