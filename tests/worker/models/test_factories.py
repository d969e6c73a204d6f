from pathlib import Path

import pytest
import torch
from torch.export import Dim

from etdrift.case import ModelSpec, Source
from etdrift.errors import UserError
from etdrift.worker.models.loading import load_model
from etdrift.worker.models.model import Model
from etdrift.worker.reference.eager import flat_inputs
from etdrift.worker.tensors import values_digest
from tests.worker.models.project import Project

X = "torch.ones(2)"


def calls(model: Model) -> dict[str, list[tuple[int, list[str]]]]:
    return {m.name: [(len(s.args), list(s.kwargs)) for s in m.samples] for m in model.methods}


@pytest.mark.parametrize(
    ("result", "expected"),
    [
        (f"Pair(), ({X}, {X})", [(2, [])]),
        (f"Pair(), {X}", [(1, [])]),
        (f"Pair(), [{X}, {X}]", [(2, [])]),
        (f"Pair(), ({X},), dict(y={X})", [(1, ["y"])]),
        (f"Pair(), dict(x={X})", [(0, ["x"])]),
        (f"dict(module=Pair(), inputs=[({X},), ({X},)])", [(1, [])] * 2),
        (f"dict(module=Pair(), inputs=[{X}, {X}.numpy()])", [(1, [])] * 2),
        (f"dict(module=Pair(), inputs=({X}, {X}))", [(2, [])]),
        (f"dict(module=Pair(), inputs=(({X},) for _ in range(3)))", [(1, [])] * 3),
        (f"dict(module=Pair(), inputs=[(({X},), dict(y={X}))])", [(1, ["y"])]),
        (f"dict(module=Pair(), inputs=[dict(x={X}, y={X}), dict(y={X}, x={X})])", [(0, ["x", "y"])] * 2),
    ],
)
def test_forms_of_a_result(project: Project, result: str, expected: list[tuple[int, list[str]]]) -> None:
    model = project.returning(result)
    assert calls(model) == {"forward": expected}
    assert not model.module.training
    assert len(model.methods[0].calibration) == len(expected)


@pytest.mark.parametrize(
    "keys",
    [
        f"methods=dict(forward=[({X},)], double=[({X},)])",
        f"methods=dict(forward=dict(inputs=[({X},)]), double=dict(inputs=[({X},)], calibration=[({X},)]))",
        f"inputs=[({X},)], methods=dict(double=[({X},)])",
        f"inputs=[({X},)], methods=['forward', 'double']",
        f"inputs=dict(forward=[({X},)], double=[({X},)]), methods=('forward', 'double')",
    ],
)
def test_forms_of_methods(project: Project, keys: str) -> None:
    assert calls(project.returning(f"dict(module=Pair(), {keys})")) == {
        "forward": [(1, [])],
        "double": [(1, [])],
    }


@pytest.mark.parametrize(
    ("result", "message"),
    [
        ("None", r"gave None\. Return \(module, args\)"),
        (f"{X}, Pair()", r"float32\[2\] as its `module`"),
        ("Pair()", "has no inputs"),
        (f"dict(module=Pair(), input=[{X}])", "Did you mean `inputs`"),
        (f"Pair(), dict(z={X})", r"do not fit forward\(x, y, scale\)"),
        (f"dict(module=Pair(), methods=dict(duble=[{X}]))", "Did you mean `double`"),
        (f"dict(module=Pair(), inputs=[{X}, torch.ones(3)])", r"float32\[3\] as `x`.* x: float32\[2\]"),
        (f"dict(module=Pair(), inputs=[{X}], calibration=[{X}.half()])", r"Calibration sample 0 .*float16"),
        (f"dict(module=Pair(), inputs=[({X},), ({X}, {X})])", "the first sample has"),
        (f"dict(module=Pair(), inputs=[dict(x={X}, scale=1), dict(x={X}, scale=2)])", "fixes a Python value"),
        (
            "dict(module=Pair(), inputs=[torch.ones(2, 3), torch.ones(4, 4)],"
            " dynamic_shapes=({0: torch.export.Dim('n')},))",
            r"takes x: float32\[\*, 3\]",
        ),
    ],
)
def test_wrong_results_are_explained(project: Project, result: str, message: str) -> None:
    with pytest.raises(UserError, match=message):
        project.returning(result)


@pytest.mark.parametrize("shapes", ["({0: n},)", "dict(x=(n, None))", "dict(x={0: torch.export.Dim.AUTO})"])
def test_dynamic_axes_may_differ(project: Project, shapes: str) -> None:
    model = project.load(f"""
        def make():
            n = torch.export.Dim("n")
            return dict(module=Pair(), inputs=[torch.ones(2, 3), torch.ones(4, 3)], dynamic_shapes={shapes})
    """)
    assert [len(sample.args[0]) for sample in model.methods[0].samples] == [2, 4]


def test_the_factorys_own_error_passes(project: Project) -> None:
    with pytest.raises(ZeroDivisionError):
        project.returning("1 / 0")


def test_every_generator_is_seeded(project: Project) -> None:
    code = """
        import random, numpy
        torch.rand(5)
        def make():
            return Pair(), (torch.randn(2) + random.random() + numpy.random.rand(),)
    """
    first, second = (project.load(code).methods[0].samples[0].args for _ in range(2))
    assert values_digest(first) == values_digest(second)


def test_options_reach_the_factory_and_the_identity(project: Project) -> None:
    code = "def make(slope):\n    return nn.LeakyReLU(slope), torch.ones(2)"
    gentle, steep = (project.load(code, options={"slope": slope}) for slope in (0.1, 0.5))
    assert steep.module.negative_slope == 0.5
    assert gentle.code_digest != steep.code_digest
    with pytest.raises(UserError, match="it takes: slope"):
        project.load(code, options={"slop": 1})


def test_exported_graph_with_its_float_reference(project: Project) -> None:
    model = project.load("""
        def make():
            net, args = nn.Linear(2, 2), (torch.ones(2),)
            return dict(module=torch.export.export(net, args).module(), inputs=[args], reference=net)
    """)
    assert isinstance(model.module, torch.fx.GraphModule)
    assert isinstance(model.reference, torch.nn.Linear)
    assert not model.reference.training


def test_model_under_test(project: Project) -> None:
    model = project.load(f"ModelUnderTest = Pair()\nModelInputs = ({X}, {X})", name="")
    assert calls(model) == {"forward": [(2, [])]}


def test_eager_model_base(project: Project) -> None:
    code = """
        class Net:
            def get_eager_model(self): return Pair()
            def get_example_inputs(self): return (torch.ones(2),)
            def get_example_kwarg_inputs(self): return {"y": torch.ones(2)}
            def get_dynamic_shapes(self): return {"x": None, "y": None}
    """
    model = project.load(code, name="Net")
    assert calls(model) == {"forward": [(1, ["y"])]}
    assert model.methods[0].dynamic_shapes == {"x": None, "y": None}


def load_pt2(path: Path, inputs: Path | None = None) -> Model:
    return load_model(ModelSpec("saved", Source("pt2", str(path)), inputs=inputs), path.parent)


def test_pt2_keeps_its_example_and_its_dynamic_shapes(tmp_path: Path) -> None:
    example = torch.randn(3, 4)
    program = torch.export.export(torch.nn.Linear(4, 2), (example,), dynamic_shapes=({0: Dim("n", max=8)},))
    torch.export.save(program, tmp_path / "a.pt2")
    model = load_pt2(tmp_path / "a.pt2")
    method = model.methods[0]
    assert model.exported is not None
    assert torch.equal(model.module(*flat_inputs(method.samples[0])), program.module()(example))
    again = torch.export.export(model.module, (example,), dynamic_shapes=method.dynamic_shapes)
    assert [bounds.upper for bounds in again.range_constraints.values()] == [8]

    torch.save([torch.ones(5, 4), torch.ones(2, 4)], tmp_path / "rows.pt")
    samples = load_pt2(tmp_path / "a.pt2", tmp_path / "rows.pt").methods[0].samples
    assert [len(sample.args[0]) for sample in samples] == [5, 2]


def test_pt2_identity_is_its_graph(tmp_path: Path) -> None:
    for name, slope in (("a", 0.1), ("b", 0.1), ("c", 0.2)):
        program = torch.export.export(torch.nn.LeakyReLU(slope), (torch.ones(2),))
        torch.export.save(program, tmp_path / f"{name}.pt2")
    a, b, c = (load_pt2(tmp_path / f"{name}.pt2").code_digest for name in "abc")
    assert a == b != c


def test_damaged_pt2(tmp_path: Path) -> None:
    (tmp_path / "a.pt2").write_text("text")
    with pytest.raises(UserError, match=r"not a \.pt2 archive"):
        load_pt2(tmp_path / "a.pt2")


@pytest.mark.parametrize("unused", ['"calibration": [X]', '"dynamic_shapes": ({0: torch.export.Dim.AUTO},)'])
def test_a_key_that_no_method_would_take_is_refused(project, unused):
    result = f'{{"module": Pair(), "methods": {{"forward": [X]}}, {unused}}}'.replace("X", "torch.ones(2, 3)")
    with pytest.raises(UserError, match="none of which takes it"):
        project.returning(result)
