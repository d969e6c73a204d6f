import ctypes
import gc
import threading
from dataclasses import fields
from pathlib import Path

import psutil
import pytest
import torch
from torch import nn

import etdrift
from tests.cases import models, passes, recipes
from tests.support import CASES, breadth, model, write_suite
from tests.support import etdrift as command

QUICK = {"targets": "portable", "checks": ["layers"]}


@pytest.fixture(scope="module")
def wrong():
    return etdrift.verify(*models.tower(), targets=["xnnpack-fp32", "portable"], passes=[passes.wrong_kernel])


def test_it_blames_the_layer_on_each_target(wrong):
    assert not wrong.ok and not wrong
    assert [(case.target, case.status, case.runner) for case in wrong.cases] == [
        ("xnnpack-fp32", "fail", "host"),
        ("portable", "fail", "host"),
    ]
    for case in wrong.cases:
        assert [(each.kind, each.stage, each.layer) for each in case.findings] == [
            ("mismatch", "lower", "2.1")
        ]
        assert case.findings[0].details["limit"] == 90
        outcomes = {check.name: check.outcome for check in case.checks}
        assert (outcomes["layers"], outcomes["determinism"]) == ("failed", "passed")
    assert {row["layer"] for row in wrong.layers.to_pylist() if row["status"] == "fail"} == {"2.1"}


def test_it_hands_over_the_tensors_of_any_tap(wrong):
    culprit, before = wrong.tensors("2.1", "portable"), wrong.tensors("2.0", "portable")
    assert torch.equal(culprit.inputs[0], before.actual)
    torch.testing.assert_close(culprit.actual, before.actual.sigmoid())
    torch.testing.assert_close(culprit.expected, before.actual.tanh())
    assert torch.equal(wrong.tensors(target="portable").actual, culprit.actual)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(("2.1",), "which target.*portable, xnnpack-fp32"), (("2.7", "portable"), "no tap has the layer '2.7'")],
)
def test_a_tap_that_is_not_clear_is_refused(wrong, arguments, message):
    with pytest.raises(etdrift.EtdriftError, match=message):
        wrong.tensors(*arguments)


def test_the_error_has_the_summary_and_no_command_that_would_not_work(wrong):
    with pytest.raises(AssertionError, match=r"FAIL .*\n +layer 2\.1 \(tanh\): local SQNR") as raised:
        wrong.raise_for_failures()
    assert raised.value.result is wrong
    assert "etdrift " not in str(raised.value)


@pytest.mark.thorough
def test_a_local_class_with_a_factory_s_keys_and_no_history(tmp_path, monkeypatch):
    class Gated(nn.Linear):
        def forward(self, x, *, gate):
            return super().forward(x) * gate

    def sample(rows):
        return (torch.randn(rows, 8),), {"gate": torch.rand(4)}

    monkeypatch.chdir(tmp_path)
    args, kwargs = sample(3)
    shapes = torch.export.ShapesCollection()
    shapes[args[0]] = {0: torch.export.Dim("rows", max=6)}
    result = etdrift.verify(
        Gated(8, 4),
        args,
        kwargs,
        inputs=(sample(rows) for rows in (2, 6)),
        calibration=[sample(5)],
        dynamic_shapes=shapes,
        targets=[{"name": "mine", "extends": "xnnpack-int8", "lower": recipes.lower_per_operator}],
        tolerances={"local_steps": 2},
    )
    result.raise_for_failures()
    assert {row["limit_steps"] for row in result.layers.to_pylist() if row["dtype"] == "int8"} == {2}
    assert {check.name: check.outcome for check in result.cases[0].checks}["bounds"] == "passed"
    assert list(tmp_path.iterdir()) == []


@breadth
def test_a_recipe_and_a_model_that_it_quantized_give_the_same_layers():
    module, args = models.tower()
    quantized = recipes.per_tensor(torch.export.export(module, args).module(), [args])
    options = {"targets": "xnnpack-int8", "checks": "layers"}
    results = [
        etdrift.verify(module, args, quantize=recipes.per_tensor, **options),
        etdrift.verify(quantized, args, reference=module, **options),
    ]
    first, second = (result.layers.select(["layer", "dtype", "digest"]).to_pylist() for result in results)
    assert all(results) and first == second and first[0]["dtype"] == "int8"


def test_an_exported_program_needs_no_arguments():
    assert etdrift.verify(torch.export.export(*models.tower()), **QUICK).cases[0].layers_matched == 10


def test_a_crash_is_a_finding_and_the_workers_stay_warm(wrong):
    def children():
        return {child.pid for child in psutil.Process().children()}

    before = children()
    result = etdrift.verify(*models.tower(), lower=lambda program: ctypes.string_at(0), **QUICK)
    assert [(each.kind, each.code) for each in result.cases[0].findings] == [("crash", "SIGSEGV")]
    assert before and children() == before
    log = Path(result.cases[0].findings[0].log_path)
    assert log.exists()
    del result
    gc.collect()
    assert not log.exists()


@pytest.mark.thorough
def test_with_a_store_an_edit_is_a_new_series_or_a_cause(tmp_path):
    def night(stride=1, scale=1.0, spoil=False):
        class Scaled(nn.Conv1d):
            def forward(self, x):
                return super().forward(x).tanh() * scale

        def spoiling(graph_module):
            for node in graph_module.graph.nodes:
                if spoil and node.target == passes.ops.edge.aten.tanh.default:
                    node.target = passes.ops.edge.aten.sigmoid.default
            return passes.PassResult(graph_module, True)

        torch.manual_seed(0)
        module, x = Scaled(2, 2, 3, stride), torch.randn(1, 2, 9)
        return etdrift.verify(module, x, passes=spoiling, store=tmp_path, **QUICK)

    nights = [night(), night(), night(spoil=True), night(stride=2), night(scale=2.0)]
    edited = "changed model's code"
    assert [each.cases[0].row["new_series"] for each in nights] == ["first run", None, None, edited, edited]
    assert nights[2].cases[0].findings[0].cause.startswith("pass etdrift_in_memory:spoiling ")
    assert "etdrift repro" not in str(nights[2])
    with etdrift.connect(tmp_path) as connection:
        assert connection.sql("SELECT count(*) FROM runs").fetchall() == [(5,)]
        assert connection.sql("FROM findings").columns == [
            each.name for each in fields(etdrift.FindingReport)
        ]


def locked():
    module = nn.Linear(2, 2)
    module.lock = threading.Lock()
    return module


@pytest.mark.parametrize(
    ("module", "options", "message"),
    [
        (nn.ReLU, {}, "takes a torch.nn.Module"),
        (locked(), {}, "cannot send `model`.*lock"),
        (nn.ReLU(), {"tolerance": {}}, "no argument `tolerance`.*tolerances"),
        (nn.ReLU(), {"targets": "xnnpack-fp23"}, "^verify: targets: .*xnnpack-fp32"),
        (nn.ReLU(), {"targets": []}, "has no targets"),
        (nn.ReLU(), {"tolerances": {"local_step": 1}}, "^verify: local_step: unknown key"),
        (nn.ReLU(), {"fail_on": "knew"}, "fail_on has 'knew'.*new"),
    ],
)
def test_bad_arguments_are_refused_before_any_work(module, options, message):
    with pytest.raises(etdrift.EtdriftError, match=message):
        etdrift.verify(module, torch.ones(2), **options)


@pytest.mark.thorough
def test_run_is_the_command(tmp_path):
    target = {"name": "portable", "passes": [f"{CASES}/passes.py:wrong_kernel"]}
    suite = write_suite(
        tmp_path, models=[model("models.py:tower", "portable")], targets=[target], checks="layers"
    )
    store = tmp_path / "store"
    first = etdrift.run(suite, store=store, junit=tmp_path / "junit.xml")
    shown = command("show", "--store", store).stdout
    assert (first.exit_status, f"{first}\n") == (1, shown)
    assert "tensors: " in shown and "layer 2.1" in (tmp_path / "junit.xml").read_text()
    torch.testing.assert_close(first.tensors().actual, first.tensors().inputs[0].sigmoid())
    with pytest.raises(etdrift.EtdriftError, match="tensors=True"):
        first.tensors("0.0")
    assert etdrift.run(suite, store=store, fail_on="new").ok
