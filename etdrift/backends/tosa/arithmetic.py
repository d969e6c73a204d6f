"""What Arm's 16-bit tables lose by design: they interpolate between 513 entries."""

from functools import partial

import torch
from torch.fx import Graph, Node, map_arg

from etdrift.checks.layers.rounding import TABLES
from etdrift.worker.builder.backend import Arithmetic
from etdrift.worker.graphs import QuantParams, dequantize_params, first_input, op_name, quantize_params
from etdrift.worker.reference.interpreter import Values

_ENTRY_SPACING = 128


def arm_arithmetic(graph: Graph) -> Arithmetic:
    slack = {}
    for node in graph.nodes:
        if op_name(node) in TABLES and len(node.all_input_nodes) == 1 and node.users:
            source, result = dequantize_params(first_input(node)), quantize_params(next(iter(node.users)))
            if source and result and source.dtype == torch.int16:
                slack[node] = partial(_interpolation_error, node, source, result)
    return Arithmetic(slack=slack)


def _interpolation_error(node: Node, source: QuantParams, result: QuantParams, values: Values) -> float:
    """The largest, at the values that the layer was given."""

    def function(steps: torch.Tensor) -> torch.Tensor:
        real = source.dequantize(steps.clamp(source.lowest, source.highest))
        return result.held(node.target(*map_arg(node.args, lambda _: real), **node.kwargs))  # type: ignore[operator]

    steps = source.quantize(values[first_input(node)]).float()
    below = torch.floor(steps / _ENTRY_SPACING) * _ENTRY_SPACING
    between = torch.lerp(function(below), function(below + _ENTRY_SPACING), (steps - below) / _ENTRY_SPACING)
    return float((between - function(steps)).abs().nan_to_num(torch.inf).max())
