"""Whole cases on Cortex-M targets. Each verdict was measured on CMSIS-NN, or is from its source."""

import shutil

import pytest

from etdrift.registry.checks import CHECKS
from tests.support import CASES, etdrift, model, planted, run_suite

M55 = "cortex-m55"
TARGETS = [
    M55,
    {"name": "m4", "extends": M55, "core": "cortex-m4"},
    {"name": "fixed", "extends": M55, "cmsis_nn": "8.0.0"},
    {"name": "null-bias", "extends": M55, "lower": f"{CASES}/cortex_m.py:without_zero_bias"},
    {"name": "m55-on-m4", "extends": "m4", "lower": f"{CASES}/cortex_m.py:for_an_m55"},
]
# A model's factory, options and target, and the layer, kernel and rule of its finding.
MEASURED = [
    ("upsampler", {}, M55, ("0", "arm_transpose_conv_s8", "transposed_padding")),
    ("padded_row", {}, M55, ("0", "arm_convolve_1_x_n_s8", "row_refused")),
    ("odd_row", {}, M55, ("1", "arm_convolve_1_x_n_s8", "row_end")),
    ("grouped", {}, "null-bias", ("0", "arm_depthwise_conv_s8_opt", "depthwise_null_bias")),
]
# Further faults, their right neighbours and their remedies.
FURTHER = [
    ("odd_row", {}, "m4", None),
    ("linear", {}, "m55-on-m4", ("0", "arm_fully_connected_s8", "linear_layout")),
    ("upsampler", {"stride": 3, "kernel": 4}, M55, ("0", "arm_transpose_conv_s8", "transposed_padding")),
    ("upsampler", {"channels": 32}, M55, None),
    ("upsampler", {}, "fixed", None),
    ("upsampler_cropped", {}, M55, None),
    ("sparse_upsampler", {}, M55, ("0", "arm_transpose_conv_s8", "transposed_overrun")),
    ("sparse_upsampler_cropped", {}, M55, None),
    ("padded_row_by_hand", {}, M55, None),
    ("odd_row_padded", {}, M55, None),
    ("pooled", {}, M55, ("3", "arm_avgpool_s8", "arguments")),
    ("pooled", {"channels_last": True}, M55, None),
    ("grayscale", {}, M55, None),
    ("row_padded_all_round", {}, M55, ("0", "arm_convolve_1_x_n_s8", "row_padded_above")),
    ("row_padded_all_round_by_hand", {}, M55, None),
    ("grouped", {"groups": 2}, "null-bias", ("0", "arm_convolve_s8", "grouped_null_bias")),
    ("grouped", {"bias": True}, "null-bias", None),
    ("grouped", {}, M55, None),
    ("linear", {"bias": False}, "m55-on-m4", None),
    ("linear", {}, "m4", None),
    ("permuted", {}, M55, ("1", "arm_transpose_s8", "arguments")),
    ("permuted", {"contiguous": True}, M55, None),
    ("linear_on_an_image", {}, M55, ("1", "arm_fully_connected_s8", "arguments")),
    ("linear_on_an_image", {"contiguous": True}, M55, None),
    ("mixed_sum", {}, M55, ("1", "arm_elementwise_add_s8", "arguments")),
    ("mixed_sum", {"alike": True}, M55, None),
]


def run(folder, *models, flags=(), targets=(M55,), **keys):
    return run_suite(folder, *flags, models=list(models), targets=list(targets), checks=["outputs"], **keys)


def outcomes(ran, name):
    rows = ran.rows("checks", name)
    return {row["name"]: (row["outcome"], row["reason"]) for row in rows if "cmsis" in row["name"]}


@pytest.mark.parametrize(
    ("factory", "options", "target", "fault"),
    [*MEASURED, *(pytest.param(*each, marks=pytest.mark.thorough) for each in FURTHER)],
)
def test_verdicts(tmp_path, factory, options, target, fault):
    entry = model(f"cortex_m.py:{factory}", target, options=options)
    ran = run(tmp_path, entry, targets=TARGETS, expected=[planted("check_failed")] if fault else [])

    if fault:
        found, (layer, kernel, rule) = ran.failure(factory), fault
        assert (found["layer"], found["code"]) == (layer, f"cmsis_nn_calls/{rule}")
        assert kernel in found["message"]
    else:
        ran.assert_healthy(factory)
    assert outcomes(ran, factory) == {
        "cmsis_nn_calls": ("failed" if fault else "passed", None),
        "cmsis_nn_kernels": (
            "not_run",
            "CMSIS-NN's kernels did not run: the backend's Python versions stood in for them",
        ),
    }


@pytest.mark.thorough
def test_the_portable_kernels_can_crop_as_the_remedy_says(tmp_path):
    ran = run(tmp_path, model("cortex_m.py:upsampler_cropped", "portable"), targets=["portable"])
    ran.assert_healthy("upsampler_cropped")


@pytest.mark.thorough
def test_a_board_runs_the_kernels_and_shows_for_itself_whether_it_has_a_fix(tmp_path):
    board = {"name": "board", "extends": M55, "command": ["sh", "-c", "head -c 1936 /dev/zero > out-0.bin"]}
    ran = run(
        tmp_path, model("cortex_m.py:upsampler", "board"), targets=[board], expected=[planted("mismatch")]
    )

    assert ran.failure("upsampler")["kind"] == "mismatch"
    assert set(outcomes(ran, "upsampler").values()) == {("passed", None)}


@pytest.mark.thorough
def test_a_shipped_program_is_held_to_the_targets_core(tmp_path):
    built = run(tmp_path, model("cortex_m.py:linear", "m4"), targets=TARGETS)
    shutil.copy(built.case("linear")["pte_path"], tmp_path / "m4.pte")
    ran = run(tmp_path, model("cortex_m.py:linear", M55, program="m4.pte"))

    assert ran.returncode == 1
    assert ran.failure("linear")["message"].startswith("instruction 1 of forward: on a cortex-m55")
    assert outcomes(ran, "linear")["cmsis_nn_kernels"][1].startswith(
        "CMSIS-NN's kernels did not run: the case"
    )


@pytest.mark.thorough
def test_an_upgrade_says_that_the_check_is_new_and_repro_declines(tmp_path, tmp_path_factory, monkeypatch):
    entry = model("cortex_m.py:odd_row", M55)
    run(tmp_path_factory.mktemp("warm"), entry)  # a worker keeps the specs that it was started with
    with monkeypatch.context() as older:
        older.setattr(
            CHECKS, "specs", {name: each for name, each in CHECKS.specs.items() if "cmsis" not in name}
        )
        before = run(tmp_path, entry)
    before.assert_healthy("odd_row")
    series = before.case("odd_row")["series"]
    ran = run(tmp_path, entry)

    assert ran.case("odd_row")["series"] == series
    assert ran.failure("odd_row")["cause"].startswith("the check is new")
    refused = etdrift("repro", "odd_row", M55, "--store", ran.store, "--output", tmp_path / "bug")
    assert refused.returncode == 2
    assert "cannot run the `cmsis_nn_calls` check" in " ".join(refused.stderr.split())
