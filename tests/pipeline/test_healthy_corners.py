"""No false alarm where rounding, masks, state or odd values make a right answer look wrong."""

from importlib.metadata import version

import pytest

from etdrift.support.cores import sums_in_float16
from tests.support import breadth, model, run_suite

XNNPACK = ["xnnpack-fp32", "xnnpack-fp16", "xnnpack-int8", "xnnpack-int8-dynamic"]
# Each with the target on which `make test` runs it. The others are breadth.
NUMERIC = {
    "cancelling_linear": "xnnpack-fp32",
    "gelu_tail": "xnnpack-fp32",
    "long_group_norm": "xnnpack-fp32",
    "infinite_mask": "xnnpack-fp32",
    "minimum_mask": "xnnpack-fp16",
    "outlier_input": "xnnpack-int8-dynamic",
    "in_place_residual": "xnnpack-int8",
    "repeated_value": "xnnpack-int8",
}
STRUCTURAL = {
    "keywords": "portable",
    "channels_last_input": "xnnpack-fp32",
    "dynamic_batch": "portable",
    "state_between_samples": "portable",
    "state_in_sequence": "portable",
    "branches": "portable",
    "two_methods": "xnnpack-int8",
}
FURTHER_NUMERIC = [(name, target) for name in NUMERIC for target in XNNPACK if target != NUMERIC[name]]
FURTHER_STRUCTURAL = [("channels_last_input", "tosa-int"), ("dynamic_batch", "xnnpack-int8")]


def run_corners(folder, numeric, structural):
    targets = {name: [target for other, target in numeric if other == name] for name in NUMERIC}
    models = [
        model(f"corners.py:{name}", *targets[name], checks=["layers"], allow_idle_target=True)
        for name in NUMERIC
    ]
    models += [model(f"corners.py:{name}", target) for name, target in structural]
    return run_suite(folder, models=models, targets=["portable"])


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    return run_corners(tmp_path_factory.mktemp("corners"), NUMERIC.items(), STRUCTURAL.items())


@pytest.fixture(scope="module")
def further(tmp_path_factory):
    ran = run_corners(tmp_path_factory.mktemp("further"), FURTHER_NUMERIC, FURTHER_STRUCTURAL)
    assert ran.returncode == 0, ran.stdout + ran.stderr
    return ran


def of_both_runs(first, others):
    rows = list(first.items())
    rows += [pytest.param(*each, marks=breadth) for each in others]
    return pytest.mark.parametrize(("name", "target"), rows)


@of_both_runs(NUMERIC, FURTHER_NUMERIC)
def test_rounding_is_no_fault(ran, name, target):
    findings = ran.rows("findings", name, target=target)
    remarks = ["no delegate", "nothing quantized"]
    if target == "xnnpack-fp16" and sums_in_float16(None, version("executorch")):
        remarks.append("float16 sums")
    assert [row["message"] for row in findings if row["code"] not in remarks] == []
    case = ran.case(name, target=target)
    assert case["status"] == "pass" and case["layers_matched"] > 0


@of_both_runs(STRUCTURAL, FURTHER_STRUCTURAL)
def test_every_check_passes(ran, name, target):
    ran.assert_healthy(name, target=target)


def test_outputs_are_named_by_their_path(ran):
    outputs = {row["output"]: (row["dtype"], row["sqnr_db"]) for row in ran.rows("outputs", "keywords")}
    assert outputs.keys() == {"best", "details.positive", "details.log"}
    assert outputs["best"] == ("int64", "Infinity")


def test_each_method_has_its_own_layers(ran):
    layers = {(row["method"], row["layer"]) for row in ran.rows("layers", "two_methods")}
    assert {("encode", "encoder.0"), ("decode", "decoder.0")} <= layers


def test_a_sequence_keeps_its_state_and_other_samples_do_not(ran):
    apart, together = (
        [row["digest"] for row in sorted(ran.rows("outputs", name), key=lambda row: row["sample"])]
        for name in ("state_between_samples", "state_in_sequence")
    )
    assert [one == other for one, other in zip(apart, together, strict=True)] == [True, False, False]


def test_quantization_loss_is_kept_apart_from_backend_error(ran):
    rows = ran.rows("outputs", "in_place_residual", target="xnnpack-int8")
    assert rows
    for row in rows:
        assert row["float_sqnr_db"] < 50 < float(row["sqnr_db"])


def test_a_partitioner_that_delegated_nothing_says_so(ran):
    (notice,) = ran.rows("findings", "long_group_norm", target="xnnpack-fp32")
    assert (notice["kind"], notice["severity"], notice["stage"]) == ("unchecked", "notice", "partition")
    assert ran.returncode == 0
