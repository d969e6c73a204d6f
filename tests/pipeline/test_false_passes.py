"""Small faults, state, and checks with nothing to look at, each through the command."""

import json
import shutil

import pytest

from tests.support import CASES, as_breadth, breadth, model, planted, run_suite

LOWERINGS = {
    "one_step_high": "xnnpack-int8",
    "rounds_down": "xnnpack-int8",
    "hides_from_taps": "xnnpack-int8",
    "hides_from_one_tap": "xnnpack-int8",
    "last_channel": "xnnpack-fp16",
    "two_wrong_layers": "xnnpack-fp32",
    "shares_buffers": "portable",
    "plans_for_the_example": "portable",
    "crashes_when_tapped": "portable",
}


def subtle(factory, *targets, name=None, **keys):
    return model(f"subtle.py:{factory}", *targets, name=name or factory, **{"checks": ["layers"], **keys})


def run_models(folder, models, expected):
    targets = [
        {"name": name, "extends": on, "lower": f"{CASES}/subtle.py:{name}"} for name, on in LOWERINGS.items()
    ]
    targets.append({"name": "adds_twice", "extends": "portable", "passes": [f"{CASES}/subtle.py:adds_twice"]})
    return run_suite(folder, models=models, targets=targets, expected=expected)


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    models = [
        subtle("convs", "rounds_down", "crashes_when_tapped"),
        subtle("wide", "last_channel", "xnnpack-fp16"),
        subtle("stores_wrong", "xnnpack-fp32", "portable"),
        subtle("writes_input", "adds_twice", "portable"),
        subtle("writes_input", "adds_twice", name="writes_untapped", checks=["outputs"]),
        subtle("shared_state", "portable"),
        subtle("shared_state", "portable", "shares_buffers", name="called", options={"calls": True}),
        subtle("clipped_branch", "tosa-int"),
        subtle("nan_weight", "portable"),
        subtle("mixed_layouts", "xnnpack-fp32"),
        subtle("raises_in_forward", "portable"),
        subtle("derived_batch", "plans_for_the_example", "portable", checks=["bounds"]),
    ]
    expected = [
        {"model": "clipped_branch", "kind": "mismatch", "stage": "run", "reason": "as 0.1 placed it"},
        planted("mismatch", model=["convs", "wide", "stores_wrong", "writes_*", "called"]),
        planted("buffer_overflow"),
    ]
    return run_models(tmp_path_factory.mktemp("first"), models, expected)


@pytest.fixture(scope="module")
def further(tmp_path_factory):
    in_sequence, offset = {"sequence": True}, {"factor": 1, "offset": 1}
    models = [
        subtle("convs", "one_step_high", "hides_*", "two_wrong_layers"),
        subtle("convs", "rounds_down", name="tolerated", tolerances={"local_steps": 1}),
        subtle("stores_wrong", "xnnpack-fp32", "portable", name="stores_in_sequence", options=in_sequence),
        subtle("clipped_branch", "tosa-int", name="zeros", options={"zeros": True}),
        subtle("lone_sigmoid", "xnnpack-int8"),
        subtle(
            "derived_batch", "plans_for_the_example", name="offset_batch", options=offset, checks=["bounds"]
        ),
    ]
    expected = [
        {"target": "two_wrong_layers", "kind": "mismatch", "layer": "0", "reason": "only the first is known"},
        planted("mismatch", target=["hides_*", "one_step_high", "xnnpack-fp32"]),
        planted("buffer_overflow"),
    ]
    return run_models(tmp_path_factory.mktemp("further"), models, expected)


def outcome(ran, model_name, check, **columns):
    (row,) = ran.rows("checks", model_name, name=check, **columns)
    return row["outcome"]


@pytest.mark.parametrize(
    ("name", "target", "layer", "words"),
    [
        pytest.param("convs", "one_step_high", "2", "and 0 too low", marks=breadth),
        ("convs", "rounds_down", "2", " 0 are too high"),
        pytest.param("convs", "hides_from_taps", None, "Every tap there hides it", marks=breadth),
        pytest.param("convs", "hides_from_one_tap", "3", "lies in layers 2, 3", marks=breadth),
        ("wide", "last_channel", "2", "channel 2048"),
        ("stores_wrong", "xnnpack-fp32", "interpolate_1", "written to previous"),
        pytest.param(
            "stores_in_sequence", "xnnpack-fp32", "interpolate_1", "written to previous", marks=breadth
        ),
        ("writes_input", "adds_twice", "add__1", "written to total"),
        ("writes_untapped", "adds_twice", None, "writes to the input total"),
        ("called", "portable", None, "peek does not see what another method wrote to held"),
        ("clipped_branch", "tosa-int", "hardtanh_1", "a clamp was lost"),
    ],
)
def test_the_fault_is_found_and_placed(ran, name, target, layer, words):
    failure = ran.failure(name, target=target)
    assert (failure["kind"], failure["layer"]) == ("mismatch", layer), failure["message"]
    assert words in failure["message"]


@pytest.mark.parametrize(
    ("name", "target"),
    [
        pytest.param("tolerated", "rounds_down", marks=breadth),
        ("wide", "xnnpack-fp16"),
        ("stores_wrong", "portable"),
        pytest.param("stores_in_sequence", "portable", marks=breadth),
        ("writes_input", "portable"),
        ("mixed_layouts", "xnnpack-fp32"),  # this release's bindings convert the second sample
        ("derived_batch", "portable"),
    ],
)
def test_the_same_model_passes_without_the_fault(ran, name, target):
    ran.assert_healthy(name, target=target)


def test_methods_that_do_share_their_buffers_pass(ran):
    assert outcome(ran, "called", "calls", target="shares_buffers") == "passed"


def test_a_layer_records_the_share_and_the_bias_of_its_error(ran):
    (layer,) = ran.rows("layers", "convs", target="rounds_down", status="fail")
    assert 0.4 < layer["differing_share"] == -layer["bias_steps"] < 0.6
    assert json.loads(ran.failure("convs", target="rounds_down")["details"])["new_in"] == "0.2.0"


@breadth
def test_an_expected_layer_hides_no_other(ran):
    found = ran.rows("findings", "convs", target="two_wrong_layers")
    assert sorted((row["layer"], row["triage"]) for row in found) == [("0", "expected"), ("4", "new")]


def test_wrong_tosa_is_a_fault_of_lowering_and_an_older_entry_still_covers_it(ran):
    failure = ran.failure("clipped_branch")
    assert (failure["stage"], failure["triage"]) == ("lower", "expected")
    assert "would have passed" not in failure["message"]


@pytest.mark.parametrize(
    ("name", "target", "check", "status"),
    [
        ("convs", "crashes_when_tapped", "layers", "fail"),
        ("shared_state", "portable", "calls", "pass"),
        pytest.param("zeros", "tosa-int", "outputs", "pass", marks=breadth),
        pytest.param("zeros", "tosa-int", "layers", "pass", marks=breadth),
        pytest.param("lone_sigmoid", "xnnpack-int8", "quantization", "fail", marks=breadth),
        ("nan_weight", "portable", "outputs", "fail"),
    ],
)
def test_a_check_with_nothing_to_look_at_did_not_run(ran, name, target, check, status):
    assert (outcome(ran, name, check, target=target), ran.case(name, target=target)["status"]) == (
        "not_run",
        status,
    )


@pytest.mark.parametrize("name", ["derived_batch", *as_breadth("offset_batch")])
def test_derived_dimensions_are_probed(ran, name):
    assert ran.failure(name, target="plans_for_the_example")["kind"] == "buffer_overflow"
    assert ran.rows("timings", name, step="probe_bounds")  # released stores have this name


def test_an_error_names_the_innermost_function_and_the_users_line(ran):
    message = ran.failure("raises_in_forward")["message"]
    assert (
        "raised in layer_norm, torch/nn/functional.py:" in message and "from forward, subtle.py:" in message
    )


def test_a_crash_whose_signal_varies_is_a_new_failure(tmp_path):
    shutil.copy(CASES / "subtle.py", tmp_path)  # the pass leaves a mark beside its file
    target = {"name": "crashing", "extends": "portable", "passes": ["subtle.py:crashes_in_two_ways"]}
    ran = run_suite(tmp_path, "--fail-on", "new", models=[subtle("convs", "crashing")], targets=[target])
    assert (ran.returncode, ran.failure("convs")["triage"]) == (1, "new")
    assert "second try" not in ran.failure("convs")["message"]
