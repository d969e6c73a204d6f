"""No false alarm where rounding, masks, state or odd values make a right answer look wrong."""

from importlib.metadata import version

import pytest

from etdrift.support.cores import sums_in_float16
from tests.support import model, run_suite

XNNPACK = ["xnnpack-fp32", "xnnpack-fp16", "xnnpack-int8", "xnnpack-int8-dynamic"]
NUMERIC = [
    "cancelling_linear",
    "gelu_tail",
    "long_group_norm",
    "infinite_mask",
    "minimum_mask",
    "outlier_input",
    "in_place_residual",
    "repeated_value",
]
STRUCTURAL = {
    "keywords": ["portable"],
    "channels_last_input": ["xnnpack-fp32", "tosa-int"],
    "dynamic_batch": ["portable", "xnnpack-int8"],
    "state_between_samples": ["portable"],
    "state_in_sequence": ["portable"],
    "branches": ["portable"],
    "two_methods": ["xnnpack-int8"],
}


@pytest.fixture(scope="module")
def ran(tmp_path_factory):
    models = [
        model(f"corners.py:{name}", *XNNPACK, checks=["layers"], allow_idle_target=True) for name in NUMERIC
    ]
    models += [model(f"corners.py:{name}", *targets) for name, targets in STRUCTURAL.items()]
    return run_suite(tmp_path_factory.mktemp("corners"), models=models, targets=["portable"])


@pytest.mark.parametrize("target", XNNPACK)
@pytest.mark.parametrize("name", NUMERIC)
def test_rounding_is_no_fault(ran, name, target):
    findings = ran.rows("findings", name, target=target)
    remarks = ["no delegate", "nothing quantized"]
    if target == "xnnpack-fp16" and sums_in_float16(None, version("executorch")):
        remarks.append("float16 sums")
    assert [row["message"] for row in findings if row["code"] not in remarks] == []
    case = ran.case(name, target=target)
    assert case["status"] == "pass" and case["layers_matched"] > 0


@pytest.mark.parametrize("name", STRUCTURAL)
def test_every_check_passes(ran, name):
    ran.assert_healthy(name)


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
