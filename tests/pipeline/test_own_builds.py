"""A team's own recipe, lowering, program, int8 interface and budgets."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from etdrift.pte.reader import read_program
from tests.support import CASES, breadth, model, planted, run_suite

pytestmark = pytest.mark.thorough

RECIPES = f"{CASES}/recipes.py"
CLASSIFIER = "recipes.py:classifier"
TARGETS = [
    {"name": "recipe", "extends": "xnnpack-int8", "quantize": f"{RECIPES}:per_tensor"},
    {"name": "four-bit", "extends": "xnnpack-fp32", "quantize": f"{RECIPES}:four_bit_weights"},
    {"name": "idle-recipe", "extends": "xnnpack-int8", "quantize": f"{RECIPES}:nothing"},
    {"name": "per-operator", "extends": "xnnpack-fp32", "lower": f"{RECIPES}:lower_per_operator"},
    {"name": "copying", "extends": "xnnpack-fp32", "lower": f"{RECIPES}:lower_a_copy"},
    {"name": "weights-apart", "extends": "portable", "lower": f"{RECIPES}:lower_with_weights_apart"},
    {"name": "firmware", "extends": "ethos-u55-128", "io": "int8"},
    {"name": "xnnpack-firmware", "extends": "xnnpack-int8", "io": "int8"},
]
TIGHT = {
    "sram_bytes": 10,
    "pte_bytes": 10,
    "cpu_ops": 0,
    "npu_cycles": 10,
    "float_sqnr_db": 90,
    "metric": 1.1,
}
OUTPUTS, LAYERS = {"checks": ["outputs"]}, {"checks": ["layers"]}


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    folder = tmp_path_factory.mktemp("own")
    np.save(folder / "int8.npy", np.random.default_rng(0).integers(-128, 128, (3, 16), dtype=np.int8))
    models = [
        model(CLASSIFIER, "recipe", "idle-recipe", "weights-apart", "firmware", "xnnpack-int8", **LAYERS),
        model(CLASSIFIER, "xnnpack-firmware", name="int8_samples", inputs="int8.npy", **LAYERS),
        model(CLASSIFIER, "xnnpack-int8", name="unquantized", quantize="none", **OUTPUTS),
        model(CLASSIFIER, "ethos-u55-128", name="tight", limits=TIGHT, **LAYERS),
        model(CLASSIFIER, "xnnpack-fp32", name="unmeasurable", limits={"npu_cycles": 10}, **OUTPUTS),
        model("corners.py:dynamic_batch", "per-operator"),
        model("recipes.py:window", "copying", **LAYERS),
        model("recipes.py:four_bit_mlp", "xnnpack-int8", **LAYERS),
    ]
    return run_suite(
        folder,
        models=models,
        targets=TARGETS,
        expected=[planted("error", target="idle-recipe"), planted("error", model="unmeasurable")],
    )


@pytest.fixture(scope="module")
def further(tmp_path_factory):
    models = [
        model("recipes.py:trained_with_quantization", "ethos-u55-128"),
        model("recipes.py:small_llama", "four-bit"),
    ]
    return run_suite(tmp_path_factory.mktemp("further"), models=models, targets=TARGETS, **LAYERS)


@pytest.fixture(scope="module")
def shipped(first, tmp_path_factory):
    folder = tmp_path_factory.mktemp("shipped")
    for target in ("xnnpack-int8", "weights-apart"):
        shutil.copy(first.case("classifier", target=target)["pte_path"], folder / f"{target}.pte")
    shutil.copy(first.case("classifier", target="weights-apart")["ptd_path"], folder / "weights-apart.ptd")
    (folder / "cut.pte").write_bytes((folder / "xnnpack-int8.pte").read_bytes()[:200])
    models = [
        model(CLASSIFIER, "xnnpack-int8", program="xnnpack-int8.pte"),
        model(CLASSIFIER, "portable", name="apart", program="weights-apart.pte"),
        model(CLASSIFIER, "xnnpack-int8", name="cut", program="cut.pte"),
        model(CLASSIFIER, "recipe", name="other_recipe", program="xnnpack-int8.pte"),
        model("recipes.py:retrained_classifier", "xnnpack-int8", program="xnnpack-int8.pte"),
    ]
    return run_suite(folder, models=models, targets=TARGETS, expected=[planted("mismatch", "error")])


def test_a_recipe_takes_the_place_of_the_quantizer(ran):
    ran.assert_healthy("classifier", target="recipe")
    ours, theirs = (ran.case("classifier", target=target) for target in ("xnnpack-int8", "recipe"))
    assert ours["pte_digest"] != theirs["pte_digest"] and theirs["layers_matched"] >= 2


def test_a_recipe_that_quantizes_nothing_is_an_error(ran):
    failure = ran.failure("classifier", target="idle-recipe")
    assert failure["stage"] == "quantize" and "`quantize: none`" in failure["message"]


def test_quantize_none_leaves_a_model_in_float(ran):
    assert min(float(row["float_sqnr_db"]) for row in ran.rows("outputs", "unquantized")) > 100


def test_a_lowering_of_ones_own_gets_every_check(ran):
    ran.assert_healthy("dynamic_batch")
    assert (ran.case("dynamic_batch")["partitions"], ran.case("dynamic_batch")["layers_matched"]) == (3, 3)
    assert {row["attempt"] for row in ran.rows("builds", "dynamic_batch")} == {1, 2}


@pytest.mark.parametrize(
    ("name", "layers"),
    [
        ("four_bit_mlp", 2),
        pytest.param("trained_with_quantization", 3, marks=breadth),
        pytest.param("small_llama", 20, marks=breadth),
    ],
)
def test_qat_and_four_bit_models_have_their_layers_matched(ran, name, layers):
    ran.assert_healthy(name)
    assert ran.case(name)["layers_matched"] >= layers and ran.case(name)["delegated_ops"] > 0
    losses = [row["float_sqnr_db"] for row in ran.rows("outputs", name)]
    assert 0 < min(losses) <= max(losses) < 50


def test_a_position_that_is_read_from_a_tensor_does_not_cost_the_layers(ran):
    ran.assert_healthy("window")
    assert ran.case("window")["layers_matched"] >= 3


@breadth
def test_the_operators_on_the_cpu_are_those_in_the_file(ran):
    case = ran.case("small_llama")
    (method,) = read_program(Path(case["pte_path"])).methods.values()
    kernels = {name: count for name, count in method.kernel_calls.items() if "executorch_prim" not in name}
    assert case["cpu_ops"] == sum(kernels.values()) > 0
    assert not [row for row in ran.rows("operators", "small_llama", op="aten::view_copy") if row["cpu"]]


def test_int8_inputs_and_outputs_are_recorded_and_leave_nothing_on_the_cpu(ran):
    ran.assert_healthy("classifier", target="firmware")
    io = ran.rows("io", "classifier", target="firmware")
    assert sorted((row["direction"], row["dtype"]) for row in io) == [("input", "int8"), ("output", "int8")]
    assert all(row["scale"] > 0 for row in io)
    assert ran.case("classifier", target="firmware")["cpu_ops"] == 0


def test_int8_samples_are_all_run(ran):
    ran.assert_healthy("int8_samples")
    assert len({row["digest"] for row in ran.rows("outputs", "int8_samples", dtype="int8")}) == 3


def test_accuracy_is_given_for_eager_quantized_and_runtime(ran):
    case = ran.case("classifier", target="xnnpack-int8")
    assert case["metric_eager"] == 1 and case["metric_runtime"] == case["metric_quantized"] > 0.7


@pytest.mark.parametrize("limit", TIGHT)
def test_a_budget_gives_the_figure_and_the_largest_contributors(ran, limit):
    failure = ran.failure("tight", code=limit)
    assert failure["kind"] == "over_budget"
    words = {"float_sqnr_db": "etdrift advise", "metric": "eager 1"}.get(limit, "The largest")
    assert words in failure["message"]


def test_a_limit_that_cannot_be_measured_is_an_error(ran):
    assert "cannot be measured" in ran.failure("unmeasurable")["message"]
    assert ran.case("unmeasurable")["status"] == "error"


@pytest.mark.parametrize(("name", "target"), [("classifier", "xnnpack-int8"), ("apart", "weights-apart")])
def test_a_shipped_program_is_run_as_it_is_and_says_what_is_unchecked(ran, shipped, name, target):
    built, case = ran.case("classifier", target=target), shipped.case(name)
    assert case["status"] == "pass"
    assert (case["pte_digest"], case["output_digest"]) == (built["pte_digest"], built["output_digest"])
    assert [(row["kind"], row["code"]) for row in shipped.rows("findings", name)] == [
        ("unchecked", "shipped program")
    ]


def test_a_program_of_another_recipe_says_that_the_reference_is_not_its_own(shipped):
    (notice,) = shipped.rows("findings", "other_recipe", code="other reference")
    assert notice["kind"] == "unchecked" and "the reference is not this program's" in notice["message"]


def test_a_stale_program_does_not_match_its_source(shipped):
    assert shipped.failure("retrained_classifier")["kind"] == "mismatch"


def test_a_cut_program_is_named(shipped):
    assert "cut.pte" in shipped.failure("cut")["message"]
