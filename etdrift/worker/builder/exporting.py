"""The export step, and the check that the graph is the model."""

from typing import Any

import torch
from torch.export import Dim, ExportedProgram, ShapesCollection
from torch.fx import Node

from etdrift.case import Tolerances
from etdrift.compare.limits import OUTPUT_SQNR_DB, FloatRule
from etdrift.compare.measurements import Comparison
from etdrift.errors import WorkerError
from etdrift.worker.comparison import compare
from etdrift.worker.graphs import tensor_of, user_inputs
from etdrift.worker.models.exported_method import EagerMethod, ExportedMethod
from etdrift.worker.models.model import Sample
from etdrift.worker.reference.eager import copied, flat_inputs, preserved_buffers
from etdrift.worker.reference.interpreter import Interpreter
from etdrift.worker.tensors import dtype_name, values_digest


def export(
    module: torch.nn.Module, example: Sample, dynamic_shapes: Any = None, strict: bool = False
) -> ExportedProgram:
    with torch.no_grad(), preserved_buffers(module):
        return torch.export.export(
            module, example.args, dict(example.kwargs), dynamic_shapes=dynamic_shapes, strict=strict
        )


def export_like(
    module: torch.nn.Module, example: Sample, original: ExportedProgram, strict: bool = False
) -> ExportedProgram:
    """Exports a module that was made from `original`, with the same dynamic dimensions."""
    example = copied(example)
    shapes = ShapesCollection()  # type: ignore[no-untyped-call,unused-ignore]
    for value, node in zip(flat_inputs(example), user_inputs(original), strict=True):
        if axes := dynamic_axes(node, original):
            shapes[value] = {axis: Dim.AUTO(min=low, max=high) for axis, (low, high) in axes.items()}
    return export(module, example, shapes or None, strict)


def size_range(size: torch.SymInt, program: ExportedProgram) -> tuple[int, int | None]:
    """The least and the largest value of a dynamic size. It may have no largest."""
    symbolic: Any = size.node
    bounds = program.range_constraints.get(symbolic.expr) or symbolic.shape_env.bound_sympy(symbolic.expr)
    return int(bounds.lower), int(bounds.upper) if bounds.upper.is_Integer else None


def dynamic_axes(node: Node, program: ExportedProgram) -> dict[int, tuple[int, int | None]]:
    sizes = enumerate(getattr(tensor_of(node), "shape", ()))
    return {axis: size_range(size, program) for axis, size in sizes if isinstance(size, torch.SymInt)}


def export_source(
    source: EagerMethod, given: ExportedProgram | None, tolerances: Tolerances
) -> tuple[ExportedMethod, list[Comparison]]:
    """`given` is a .pt2 file's program. The comparisons are of the graph against eager."""
    samples = source.samples
    eager = source.eager(samples)  # first, since it makes the outputs' containers known to export
    example = copied(source.fitted(samples[0]))
    exported = given or export(source.module, example, source.dynamic_shapes, source.strict)
    interpreter = Interpreter(exported, sequence=source.sequence)
    comparisons = []
    for index, (sample, expected) in enumerate(zip(samples, eager, strict=True)):
        torch.manual_seed(0)  # as for eager, so that random operators agree
        actual = interpreter.run(flat_inputs(source.fitted(sample)))
        if len(actual) != len(expected):
            raise WorkerError(f"the exported graph has {len(actual)} outputs, and the model {len(expected)}")
        for got, (name, wanted) in zip(actual, expected, strict=True):
            rule = FloatRule(dtype_name(wanted), OUTPUT_SQNR_DB, tolerances.export_sqnr_db)
            comparisons.append(compare(name, got, wanted, rule.score).at(source.name, index))
    names = tuple(name for name, _ in eager[0])
    state, written = frozenset(interpreter.mutated), frozenset(interpreter.written_inputs)
    digests = tuple(values_digest(value for _, value in outputs) for outputs in eager)
    return ExportedMethod(source, exported, exported, names, state, written, digests), comparisons
