"""A reproducer shows each kind of failure on each backend, and passes once the fault is gone."""

import shutil

import pytest

from etdrift.errors import UserError
from etdrift.findings import Kind
from etdrift.history.queries.case_details import find_case
from etdrift.history.storage.store import Store
from etdrift.repro.drafts import Scope
from etdrift.repro.search import reproduce
from tests.repro.reproducing import FAULTS, Bench, fault, warm_workers
from tests.support import CASES

TOWER = "models.py:tower"
# These take too long for `make test`.
slow = pytest.mark.journeys

SECRET = "made-up-for-repro"


@pytest.fixture(scope="module")
def workers():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MODEL_PASSWORD", SECRET)  # scripts have the environment that the workers began with
        with warm_workers() as workers:
            yield workers


@pytest.fixture
def bench(workers, tmp_path):
    return Bench(workers, tmp_path)


def assert_shown_until_fixed(bench, found):
    assert found.shown, found.run.output
    fixed = bench.run_fixed(found)
    assert fixed.exit_code == 0, fixed.output


@pytest.mark.parametrize(
    ("target", "planted", "layer", "operators"),
    [
        ("xnnpack-fp16", "wrong_kernel", "2.1", ("tanh",)),
        pytest.param("xnnpack-int8", "no_bias", "2.0", ("linear",), marks=slow),
        pytest.param("xnnpack-int8-dynamic", "no_bias", "2.0", ("linear",), marks=slow),
        pytest.param("tosa-fp", "wrong_kernel", "2.1", ("tanh",), marks=slow),
        pytest.param("ethos-u55-128", "wrong_kernel", "2.1", ("tanh",), marks=slow),
        pytest.param("vgf-int", "wrong_kernel", "2.1", ("tanh",), marks=slow),
        pytest.param("cortex-m55", "wrong_kernel", "2.1", ("tanh",), marks=slow),
    ],
)
def test_a_mismatch_is_cut_down_to_its_layer(bench, target, planted, layer, operators):
    found = bench.reproduce(TOWER, target, **fault(planted))

    assert (found.draft.layer, found.draft.operators) == (layer, operators)
    assert_shown_until_fixed(bench, found)


@pytest.mark.thorough
@pytest.mark.parametrize("target", ["portable", pytest.param("xnnpack-int8-dynamic", marks=slow)])
def test_a_fault_that_the_layer_alone_does_not_have_keeps_the_whole_model(bench, target):
    found = bench.reproduce(TOWER, target, **fault("wrong_in_company"))

    assert (found.draft.scope, len(found.draft.operators)) == (Scope.GRAPH, 10)
    assert_shown_until_fixed(bench, found)


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("source", "keys", "kind", "said"),
    [
        ("models.py:square_ffn", fault("swap_outputs"), Kind.OUTPUT_ORDER, "holds what should be output 1"),
        (TOWER, fault("raises"), Kind.ERROR, "no such operator"),
        (TOWER, fault("segfaults"), Kind.CRASH, "Segmentation fault"),
        pytest.param(TOWER, {"quantize": f"{FAULTS}:failing_recipe"}, Kind.ERROR, "no observer", marks=slow),
        ("hostile.py:fan", {"lower": f"{FAULTS}:overlapping"}, Kind.BUFFER_OVERFLOW, "share bytes"),
        (
            "faults.py:one_small_sample",
            {"lower": f"{FAULTS}:planned_for_the_example"},
            Kind.BUFFER_OVERFLOW,
            "resize",
        ),
    ],
)
def test_other_failures_keep_the_whole_graph(bench, source, keys, kind, said):
    found = bench.reproduce(source, "portable", checks=["outputs", "bounds"], kind=kind, **keys)

    assert found.draft.scope is Scope.GRAPH and said in found.run.output
    assert_shown_until_fixed(bench, found)


@slow
@slow
def test_a_script_has_the_equalized_graph_and_corrects_its_biases(bench):
    options = {"equalize": True, "correct_bias": True}
    found = bench.reproduce(TOWER, "xnnpack-int8", quantization=options, **fault("wrong_in_company"))

    assert "correct_biases(prepared" in (found.draft.folder / "repro.py").read_text()
    assert_shown_until_fixed(bench, found)


def test_a_hang_ends_with_its_stack(bench):
    found = bench.reproduce("hostile.py:healthy", "portable", timeout=5, **fault("hangs"))

    assert found.plan.finding.kind is Kind.TIMEOUT and found.shown


@slow
def test_a_build_that_depends_on_the_hash_seed_is_built_again(bench):
    found = bench.reproduce("hostile.py:fan", "portable", checks=["determinism"], **fault("by_hash"))

    assert found.shown and "in a process with hash seed 4" in found.run.output


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("source", "checks", "scope", "said"),
    [
        pytest.param(
            "models.py:noisy",
            ["determinism"],
            Scope.GRAPH,
            "5 runs of one program gave 5 results",
            marks=slow,
        ),
        pytest.param("models.py:cache_of_ones", ["outputs"], Scope.GRAPH, "FAULT: output 0", marks=slow),
        pytest.param("models.py:channels_last_concat", ["outputs"], Scope.GRAPH, "0x12", marks=slow),
        pytest.param("zoo:lstm_cell_dynamic", ["outputs"], Scope.GRAPH, "FAULT: fixed size", marks=slow),
        ("models.py:differs_when_exported", ["outputs"], Scope.SOURCE, "FAULT: output 0"),
        ("hostile.py:unexportable", ["outputs"], Scope.SOURCE, "GuardOnDataDependentSymNode"),
        pytest.param("hostile.py:segfaults", ["outputs"], Scope.SOURCE, "Segmentation fault", marks=slow),
    ],
)
def test_faults_that_need_no_planting(bench, source, checks, scope, said):
    found = bench.reproduce(source, "portable", checks=checks)

    assert found.shown and found.draft.scope is scope and said in found.run.output
    assert (bench.folder / "bug" / source.partition(":")[0]).exists() == (scope is Scope.SOURCE)


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("factory", "cause"),
    [
        ("moves_with_threads", "thread count"),
        pytest.param("moves_with_the_process", "fresh process", marks=slow),
    ],
)
def test_an_unsteady_runtime_is_found_with_its_cause_and_shown(bench, factory, cause):
    found = bench.reproduce(f"faults.py:{factory}", "portable", checks=["determinism"])

    assert (found.plan.finding.kind, found.plan.finding.code) == (Kind.NONDETERMINISTIC_RUN, cause)
    assert_shown_until_fixed(bench, found)


def test_no_secret_goes_into_a_bug_report(bench, monkeypatch):
    stored = bench.fail("hostile.py:refused", "portable", model={"options": {"password": SECRET}})

    found = reproduce(stored, bench.folder / "bug")

    assert found.shown and 'os.environ["MODEL_PASSWORD"]' in (bench.folder / "bug/repro.py").read_text()
    assert not any(SECRET in path.read_text() for path in (bench.folder / "bug").glob("*.*"))
    monkeypatch.delenv("MODEL_PASSWORD")
    with pytest.raises(UserError, match="secret that was not stored"):
        reproduce(find_case(Store.open(bench.folder / "store"), "m", "t"), bench.folder / "again")


@slow
def test_state_keywords_masks_and_control_flow_are_written_out(bench):
    found = bench.reproduce(
        "faults.py:branches", "portable", kind=Kind.OUTPUT_ORDER, **fault("swap_last_outputs")
    )

    assert found.draft.scope is Scope.GRAPH and "cond" in found.draft.operators
    assert_shown_until_fixed(bench, found)


@slow
def test_a_shipped_program_goes_along(bench):
    wrong = bench.fail(TOWER, "portable", **fault("wrong_kernel")).artifacts["program.pte"]
    shutil.copy(wrong, bench.folder / "old.pte")
    found = bench.reproduce(TOWER, "portable", model={"program": "old.pte"})

    assert found.shown and (found.draft.folder / "program.pte").read_bytes() == wrong.read_bytes()


@slow
def test_a_custom_operator_takes_its_models_code_along(bench):
    found = bench.reproduce("faults.py:with_a_custom_operator", "portable")

    assert found.shown and found.draft.scope is Scope.SOURCE and "faults::twice" in found.run.output


def test_a_failure_that_is_gone_is_not_claimed(bench):
    shutil.copy(CASES / "passes.py", bench.folder)
    stored = bench.fail("models.py:square_ffn", "portable", passes=["passes.py:swap_outputs"])
    (bench.folder / "passes.py").write_text("def swap_outputs(graph_module):\n    raise OSError('other')\n")

    found = reproduce(stored, bench.folder / "bug")

    assert found.run.exit_code == 1 and not found.shown and found.draft.scope is Scope.GRAPH
    assert "did not show the failure" in (bench.folder / "bug/report.md").read_text()
