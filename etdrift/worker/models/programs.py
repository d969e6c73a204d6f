"""Models that are already exported."""

from typing import Any

import torch
from torch.export import Dim, ExportedProgram
from torch.utils import _pytree as pytree

from etdrift.support.digests import digest
from etdrift.worker import compat
from etdrift.worker.models.model import Model, ModelMethod, Sample


def from_program(program: ExportedProgram) -> Model:
    samples = (Sample(*program.example_inputs),) if program.example_inputs else ()
    method = ModelMethod("forward", samples, (), _dynamic_shapes(program))
    module = program.module(check_guards=False)
    return Model(module, (method,), exported=program, code_digest=_graph_digest(program))


def _graph_digest(program: ExportedProgram) -> str:
    """The graph stands for the user's code. The file's bytes would change each time that it is saved."""
    positions = {node: position for position, node in enumerate(program.graph.nodes)}
    return digest(
        *(
            f"{node.target}{torch.fx.map_arg((node.args, dict(node.kwargs)), lambda n: f'%{positions[n]}')}"
            for node in positions
            if compat.is_operator(node.target) or node.op == "output"
        )
    )


def _dynamic_shapes(program: ExportedProgram) -> tuple[Any, ...] | None:
    """As they were given to export, so that the graph can be exported again once it is quantized."""
    if not program.range_constraints:
        return None
    dims: dict[Any, Any] = {}

    def dim(expression: Any) -> Any:
        if not expression.is_Symbol:
            return Dim.AUTO
        if expression not in dims:
            bounds = program.range_constraints[expression]
            upper = int(bounds.upper) if bounds.upper.is_Integer else None
            dims[expression] = Dim(str(expression), min=int(bounds.lower), max=upper)
        return dims[expression]

    def axes(value: Any) -> Any:
        if not isinstance(value, torch.Tensor):
            return Dim.DYNAMIC if isinstance(value, torch.SymInt) else None
        sizes: Any = enumerate(value.shape)
        return {axis: dim(size.node.expr) for axis, size in sizes if isinstance(size, torch.SymInt)} or None

    placeholders = zip(
        program.graph.find_nodes(op="placeholder"), program.graph_signature.input_specs, strict=True
    )
    specs = [axes(node.meta.get("val")) for node, spec in placeholders if spec.kind.name == "USER_INPUT"]
    args, kwargs = pytree.tree_unflatten(specs, program.call_spec.in_spec)
    return (*args, *kwargs.values())
