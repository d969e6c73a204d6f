"""Each check can fail, and says what kind of wrong it found."""

import pytest

from tests.support import CASES, as_breadth, model, planted, run_suite, with_pass

FORMS = {
    "scaled": "it is scaled by 1.001",
    "zeroed": "all zeros",
    "clipped": "it saturates at [-0.1, 0.1]",
    "not_a_number": "are NaN",
    "transposed": "layout is permuted",
}
FURTHER_FORMS = [name for name in FORMS if name != "scaled"]
FURTHER_ORDERS = ["by_address", "by_folder"]
LAYERS = {"checks": ["layers"]}


def run_models(folder, models, *expected):
    targets = [
        with_pass(name, "portable") for name in (*FORMS, "by_hash", *FURTHER_ORDERS, "reverse_outputs")
    ]
    targets += [with_pass(name, "xnnpack-fp32") for name in ("exact_gelu", "duplicate_output")]
    targets += [
        with_pass("wrong_scale", "xnnpack-int8"),
        {"name": "initialized", "extends": "portable", "initialize_buffers": True},
        {"name": "overlapping", "extends": "portable", "lower": f"{CASES}/recipes.py:lower_with_overlap"},
    ]
    expected = [planted("mismatch", "output_order", "buffer_overflow"), *expected]
    return run_suite(folder, models=models, targets=targets, expected=expected)


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    tolerant = {"layers": {"1": {"local_sqnr_db": 60}}}
    models = [
        model("models.py:tower", "scaled-portable", "wrong_scale-*", **LAYERS),
        model("models.py:tower", "scaled-portable", name="untapped", checks=["outputs"]),
        model("models.py:tower", "wrong_scale-*", name="split", tap_budget_bytes=400, **LAYERS),
        model("models.py:tanh_gelu", "exact_gelu-*", **LAYERS),
        model("models.py:tanh_gelu", "exact_gelu-*", name="tolerated", tolerances=tolerant, **LAYERS),
        model("models.py:square_ffn", "duplicate_output-*", "reverse_outputs-*", **LAYERS),
        model("models.py:cache_of_ones", "initialized", **LAYERS),
        model("hostile.py:fan", "by_hash-portable", checks=["determinism"]),
        model("hostile.py:fan", "overlapping", name="overlap", checks=["bounds"]),
        model("hostile.py:unseeded_weights", "portable", checks=["determinism"]),
    ]
    return run_models(
        tmp_path_factory.mktemp("first"), models, planted("nondeterministic_build", model="unseeded_weights")
    )


@pytest.fixture(scope="module")
def further(tmp_path_factory):
    models = [
        model("models.py:tower", *(f"{name}-portable" for name in FURTHER_FORMS), **LAYERS),
        model("hostile.py:fan", *(f"{name}-portable" for name in FURTHER_ORDERS), checks=["determinism"]),
    ]
    return run_models(tmp_path_factory.mktemp("further"), models)


@pytest.mark.parametrize("name", ["scaled", *as_breadth(*FURTHER_FORMS)])
def test_the_form_of_an_error_is_named(ran, name):
    failure = ran.failure("tower", target=f"{name}-portable")
    assert (failure["kind"], failure["stage"], failure["layer"]) == ("mismatch", "lower", "2.1")
    assert FORMS[name] in failure["message"]


def test_without_taps_the_outputs_decide(ran):
    failure = ran.failure("untapped")
    assert (failure["kind"], failure["layer"]) == ("mismatch", None)
    assert ran.case("untapped")["layers_matched"] == 0


def test_an_error_that_allclose_accepts_is_caught_with_the_limit_that_would_pass(ran):
    failure = ran.failure("tanh_gelu")
    (layer,) = ran.rows("layers", "tanh_gelu", status="fail")
    assert failure["layer"] == "1" and 65 < layer["local_sqnr_db"] < 85
    assert f"`local_sqnr_db: {int(layer['local_sqnr_db'])}` would have passed" in failure["message"]


def test_a_layer_can_have_its_own_limit(ran):
    ran.assert_healthy("tolerated")


def test_a_wrong_scale_shows_at_its_layer_alone(ran):
    (layer,) = ran.rows("layers", "tower", target="wrong_scale-xnnpack-int8", status="fail")
    assert layer["layer"] == "2.0" and layer["local_steps"] > 1


def test_taps_split_over_several_builds_give_the_same_table(ran):
    whole, split = (
        sorted(
            (row["position"], row["digest"], row["local_steps"], row["status"])
            for row in ran.rows("layers", name, target="wrong_scale-xnnpack-int8")
        )
        for name in ("tower", "split")
    )
    assert len(whole) > 5 and whole == split


def test_a_duplicated_output_is_a_fault_of_order(ran):
    failure = ran.failure("square_ffn", target="duplicate_output-xnnpack-fp32")
    assert failure["kind"] == "output_order"
    assert "output 1 holds what should be output 0" in failure["message"]


def test_permuted_taps_are_put_back(ran):
    assert ran.failure("square_ffn", target="reverse_outputs-portable")["kind"] == "output_order"
    layers = ran.rows("layers", "square_ffn", target="reverse_outputs-portable")
    assert len(layers) > 3 and {row["status"] for row in layers} == {"pass"}


def test_the_remedy_for_a_lost_initial_value_works(ran):
    ran.assert_healthy("cache_of_ones")


@pytest.mark.parametrize("name", ["by_hash", *as_breadth(*FURTHER_ORDERS)])
def test_a_build_that_depends_on_its_process_is_nondeterministic(ran, name):
    failure = ran.failure("fan", target=f"{name}-portable")
    assert (failure["kind"], failure["triage"]) == ("nondeterministic_build", "new")
    assert "The numbers did not move" in failure["message"]


def test_unseeded_weights_are_blamed_on_the_factory(ran):
    failure = ran.failure("unseeded_weights")
    assert (failure["kind"], failure["stage"]) == ("nondeterministic_build", "load")
    assert "The numbers moved" in failure["message"]


def test_an_overlapping_memory_plan_is_found_before_it_runs(ran):
    failure = ran.failure("overlap", kind="buffer_overflow")
    assert (failure["stage"], failure["code"]) == ("lower", "overlap")
