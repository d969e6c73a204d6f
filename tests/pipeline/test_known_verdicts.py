"""The faults that published releases have, and the healthy models beside them (docs/faults.md)."""

from dataclasses import dataclass

import pytest

from tests.support import breadth, model, planted, run_suite, with_pass

PLANTED = [
    with_pass("swap_outputs", "xnnpack-fp32"),
    with_pass("wrong_kernel", "xnnpack-fp32"),
    with_pass("wrong_kernel", "tosa-fp"),
]

# What `make test` runs, each with one check. `make test-journeys` runs every row in full.
FIRST = {
    ("square_ffn", "swap_outputs-xnnpack-fp32"): "layers",
    ("three_results", "tosa-fp"): "layers",
    ("early_escape", "xnnpack-fp32"): "layers",
    ("tower", "wrong_kernel-xnnpack-fp32"): "layers",
    ("skip_connection", "tosa-fp"): "determinism",
    ("noisy", "portable"): "determinism",
    ("differs_when_exported", "portable"): "outputs",
    ("channels_last_concat", "portable"): "outputs",
    ("transposed_input", "xnnpack-fp32"): "layers",
    ("cache_of_ones", "portable"): "layers",
    ("running_total", "tosa-int"): "layers",
}


@dataclass
class Row:
    model: str
    target: str
    toolchain: str = "current"
    kind: str | None = None  # it passes
    stage: str | None = None
    layer: str | None = None
    says: str = ""

    def __str__(self):
        return f"{self.model}-{self.target}-{self.toolchain}"


ROWS = [
    *(Row("gated_ffn", target) for target in ("xnnpack-fp32", "xnnpack-int8", "tosa-int")),
    Row(
        "square_ffn",
        "swap_outputs-xnnpack-fp32",
        kind="output_order",
        says="output 0 holds what should be output 1",
    ),
    Row("three_results", "tosa-fp", "1.1.0", "output_order", says="output 0 holds what should be output 1"),
    Row("three_results", "tosa-fp", "1.2.0"),
    Row("three_results", "tosa-fp"),
    Row("early_escape", "xnnpack-fp32", "1.5.1"),
    Row("early_escape", "xnnpack-fp32"),
    Row("tower", "wrong_kernel-xnnpack-fp32", kind="mismatch", layer="2.1"),
    Row("tower", "wrong_kernel-tosa-fp", kind="mismatch", layer="2.1"),
    *(
        Row("skip_connection", target, toolchain, "nondeterministic_build", "partition", says="did not move")
        for target in ("tosa-fp", "tosa-int")
        for toolchain in ("1.1.0", "1.2.0", "1.3.1", "1.4.1", "1.5.1", "current")
    ),
    Row("noisy", "portable", kind="nondeterministic_run", says="repeat"),
    Row("outer_sum", "xnnpack-fp32", "1.2.0", "buffer_overflow", says="past the bounds"),
    Row("outer_sum", "xnnpack-fp32", "1.3.1"),
    Row("outer_sum", "xnnpack-fp32"),
    Row("differs_when_exported", "portable", kind="mismatch", stage="export"),
    Row("tanh_gelu", "xnnpack-fp32", "1.2.0", "mismatch", layer="1"),
    Row("tanh_gelu", "xnnpack-fp32"),
    Row("conv1d_even_same", "xnnpack-int8", "1.2.0", "mismatch"),
    Row("conv1d_even_same", "xnnpack-int8"),
    Row("prelu", "xnnpack-fp32", "1.2.0", "crash", "run", says="SIGSEGV"),
    Row("prelu", "xnnpack-fp32"),
    Row("rank_raising_add", "portable", "1.2.0", "error", "run", says="0x12 is InvalidArgument"),
    Row("rank_raising_add", "portable"),
    Row("channels_last_concat", "portable", "1.2.0", "mismatch"),
    Row("channels_last_concat", "portable", kind="error", stage="run", says="0x12"),
    Row("transposed_input", "xnnpack-fp32", kind="mismatch", stage="run", says="is not contiguous"),
    Row("cache_of_ones", "portable", "1.2.0", "mismatch", says="buffer rows lost its initial value"),
    Row("cache_of_ones", "portable", kind="mismatch", says="buffer rows lost its initial value"),
    Row("running_total", "tosa-int", kind="mismatch", stage="quantize", says="buffer total"),
    Row("pooled_concat", "tosa-int", "1.2.0"),
    Row("pooled_concat", "tosa-int", "1.3.1", "error", "lower"),
    Row("pooled_concat", "tosa-int", kind="error", stage="lower"),
]


@pytest.fixture(scope="module")
def run_on(tmp_path_factory):
    runs = {}

    def run(toolchain):
        if toolchain not in runs:
            targets = {}
            for row in ROWS:
                if row.toolchain == toolchain:
                    targets.setdefault(row.model, []).append(row.target)
            runs[toolchain] = run_suite(
                tmp_path_factory.mktemp("verdicts"),
                models=[model(f"models.py:{name}", *names) for name, names in targets.items()],
                targets=PLANTED,
                toolchains=[toolchain],
            )
        return runs[toolchain]

    return run


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    models = [model(f"models.py:{name}", target, checks=[check]) for (name, target), check in FIRST.items()]
    expected = [
        planted(*sorted({row.kind for row in ROWS if row.kind}), target="*-*")
    ]  # a second try is cheap only on `portable`
    return run_suite(tmp_path_factory.mktemp("first"), models=models, targets=PLANTED, expected=expected)


@pytest.fixture(scope="module")
def further(run_on):
    return run_on("current")


def assert_verdict(ran, row, triage):
    if row.kind is None:
        ran.assert_healthy(row.model, target=row.target)
        assert ran.case(row.model, target=row.target)["layers_matched"] > 0
        return
    failure = ran.failure(row.model, target=row.target)
    assert (failure["kind"], failure["triage"]) == (row.kind, triage)
    assert row.stage in (None, failure["stage"])
    assert row.layer in (None, failure["layer"])
    assert row.says in failure["message"]


@pytest.mark.parametrize(
    "row", [row for row in ROWS if row.toolchain == "current" and (row.model, row.target) in FIRST], ids=str
)
def test_verdict(first, row):
    assert_verdict(first, row, "new" if row.target == "portable" else "expected")


@pytest.mark.parametrize(
    "row",
    [
        pytest.param(row, marks=breadth if row.toolchain == "current" else pytest.mark.releases)
        for row in ROWS
    ],
    ids=str,
)
def test_verdict_with_every_check(run_on, row):
    assert_verdict(run_on(row.toolchain), row, "new")


@pytest.mark.parametrize("target", ["xnnpack-fp32", pytest.param("tosa-fp", marks=breadth)])
def test_a_wrong_kernel_is_blamed_alone_though_every_later_layer_is_off(ran, target):
    layers = sorted(
        ran.rows("layers", "tower", target=f"wrong_kernel-{target}"), key=lambda row: row["position"]
    )
    assert [row["layer"] for row in layers if row["status"] != "pass"] == ["2.1"]
    assert len(layers) == 10
    assert all(row["sqnr_db"] < 30 for row in layers[5:])


def test_swapped_outputs_blame_no_layer(first):
    layers = first.rows("layers", "square_ffn")
    assert layers and {row["status"] for row in layers} == {"pass"}


@breadth
def test_a_row_names_the_runner_that_executed_it(ran):
    runners = {row["target"]: row["runner"] for row in ran.rows("cases", "gated_ffn")}
    assert runners == {"xnnpack-fp32": "host", "xnnpack-int8": "host", "tosa-int": "tosa-reference"}
    assert (ran.case("pooled_concat")["runner"], ran.case("pooled_concat")["status"]) == (None, "error")


def test_failures_exit_1_and_are_explained(first):
    assert first.returncode == 1
    assert "initialize_buffers: true" in " ".join(first.stdout.split())
