"""Checks the outputs that a delegate's blob declares against its partition's, with nothing run.

People run an extracted .tosa file alone, so its own order matters. Its tensors' names cannot be compared:
Arm's passes trace the graph again, and hand a name such as aten_mul_tensor to another node. What the names
stand for can: the operator that computes each output, and the inputs that it is computed from.
"""

import math
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.fx import Node

from etdrift.backends.tosa.graph import TosaGraph, read_tosa
from etdrift.compare.pairing import assignment
from etdrift.ethos_u.blob import BlobTensor, declared_outputs
from etdrift.pte.flatbuffer import CorruptProgramError
from etdrift.worker.graphs import (
    all_outputs,
    first_input,
    is_quantization,
    op_name,
    tensor_of,
    user_inputs,
    user_outputs,
)

# Members of TOSA's Op. Each of these operators lowers to its namesake, or to a table when it is quantized.
_TOSA_CODES = {
    "erf": 12, "sigmoid": 13, "tanh": 14, "add": 15, "maximum": 26, "minimum": 27, "mul": 28, "sub": 30,
    "abs": 32, "ceil": 34, "cos": 36, "exp": 37, "floor": 38, "log": 39, "neg": 41, "reciprocal": 42,
    "rsqrt": 43, "sin": 44,
}  # fmt: skip
_TABLE = 31
# RESHAPE, TILE, TRANSPOSE, CAST, RESCALE and IDENTITY, and the nodes that become those or vanish.
_TOSA_MOVES = frozenset({57, 60, 61, 65, 66, 68})
_MOVES = frozenset(
    {"view_copy", "permute_copy", "squeeze_copy", "unsqueeze_copy", "expand_copy", "alias_copy", "clone"}
    | {"_clone_dim_order", "_to_dim_order_copy"}
)
# Enough operators to tell outputs apart; each further one is a chance for a pass to have rewritten it.
_DEPTH = 3

Fits = Callable[[int, torch.Tensor, Node], bool]


def check_declared_outputs(lowered_module: Any, tosa: bytes | None) -> str | None:
    """Says how the blob's outputs differ from the partition's. `tosa` is what Vela was given."""
    partition, blob = lowered_module.original_module, bytes(lowered_module.processed_bytes)
    try:
        graph = read_tosa(tosa or blob)
    except CorruptProgramError as error:
        return f"its TOSA is not valid: {error}"
    if graph is not None and (problem := _check_tosa(graph, partition)):
        return f"in its TOSA, {problem}"
    outputs = declared_outputs(blob)
    if outputs is not None and (problem := _check_vela(outputs, partition)):
        return f"in Vela's command stream, {problem}"
    return None


def _check_tosa(graph: TosaGraph, partition: ExportedProgram) -> str | None:
    origins = _Origins(graph, partition)

    def fits(position: int, wanted: torch.Tensor, node: Node) -> bool:
        shape, dtype = graph.tensors[graph.outputs[position]]
        # TOSA has no unsigned and, in most profiles, no 64-bit types.
        narrowed = wanted.dtype in (torch.uint8, torch.int64, torch.float64)
        return (
            (narrowed or dtype in (None, str(wanted.dtype).removeprefix("torch.")))
            and _same_shape(shape, node)
            and origins.agree(graph.outputs[position], node)
        )

    return _compare([graph.tensors[name][0] for name in graph.outputs], partition, fits)


def _check_vela(outputs: list[BlobTensor], partition: ExportedProgram) -> str | None:
    def fits(position: int, wanted: torch.Tensor, node: Node) -> bool:
        declared = outputs[position]
        return declared.item_bytes == min(wanted.element_size(), 4) and _same_shape(declared.shape, node)

    return _compare([output.shape for output in outputs], partition, fits)


def _compare(shapes: list[tuple[int, ...]], partition: ExportedProgram, fits: Fits) -> str | None:
    """A right pass can make an output fail `fits`, so that is reported only if another order fits."""
    # A delegate that owns a buffer keeps its new value to itself.
    nodes = all_outputs(partition) if len(shapes) == len(all_outputs(partition)) else user_outputs(partition)
    if len(shapes) != len(nodes):
        return f"there are {len(shapes)} outputs, where the partition has {len(nodes)}"
    tensors = [tensor_of(node) if isinstance(node, Node) else None for node in nodes]
    allowed = [
        {home for home, tensor in enumerate(tensors) if tensor is None or fits(position, tensor, nodes[home])}
        for position in range(len(shapes))
    ]
    homes = enumerate(assignment(allowed) or ())
    if moved := [f"output {at} holds what should be output {home}" for at, home in homes if at != home]:
        return ", and ".join(moved)
    for position, (shape, tensor) in enumerate(zip(shapes, tensors, strict=True)):
        if tensor is not None and _is_static(shape, tensor) and math.prod(shape) != tensor.numel():
            return f"output {position} has shape {shape}, where the partition's has {tuple(tensor.shape)}"
    return None


def _is_static(shape: tuple[int, ...], tensor: torch.Tensor) -> bool:
    return all(isinstance(size, int) and size >= 0 for size in (*shape, *tensor.shape))


def _same_shape(shape: tuple[int, ...], node: Node) -> bool:
    """Up to sizes of one. A dynamic shape fits any."""
    declarable = _declarable_shapes(node)
    return not declarable or min(shape, default=0) < 0 or [size for size in shape if size != 1] in declarable


@cache  # a tapped build compares hundreds of outputs with each other
def _declarable_shapes(node: Node) -> list[list[int]]:
    """A channels-last output is declared in the order of its memory."""
    tensor = tensor_of(node)
    if tensor is None or not _is_static((), tensor):
        return []
    orders = (tensor.shape, [tensor.shape[axis] for axis in tensor.dim_order()])
    return [[size for size in sizes if size != 1] for sizes in orders]


class _Origins:
    """Knows which inputs each TOSA tensor, and each node of the partition, is computed from."""

    def __init__(self, graph: TosaGraph, partition: ExportedProgram) -> None:
        self._graph = graph
        # An input keeps its name. Where one did not, nothing is known of it.
        inputs = {node.name for node in user_inputs(partition)}.intersection(graph.inputs)
        self._of_tensor = {name: frozenset({name}) for name in inputs}
        for name, operator in graph.producers.items():
            sources = (self._of_tensor.get(source, ()) for source in operator.inputs)
            self._of_tensor[name] = frozenset[str]().union(*sources)
        self._of_node: dict[Node, frozenset[str]] = {}
        for node in partition.graph.nodes:
            own = frozenset({node.name} & inputs)
            self._of_node[node] = own.union(*(self._of_node[source] for source in node.all_input_nodes))

    def agree(self, name: str, node: Node, depth: int = _DEPTH) -> bool:
        """Whether the TOSA tensor can be the node's value."""
        if not self._of_tensor.get(name, frozenset()) <= self._of_node[node]:
            return False
        while node.op == "call_function" and (is_quantization(node) or op_name(node) in _MOVES):
            node = first_input(node)
        operator = self._graph.producers.get(name)
        while operator and operator.code in _TOSA_MOVES:
            operator = self._graph.producers.get(operator.inputs[0])
        if node.op == "placeholder":
            return operator is None or not self._of_node[node]
        if not depth or not self._keeps_its_operator(node):
            return True
        if operator is None or operator.code not in (_TOSA_CODES[op_name(node)], _TABLE):
            return False
        if operator.code == _TABLE:
            return len(node.args) == 1
        operands: list[Any] = list(node.args)
        orders = [operands] if op_name(node) == "sub" else [operands, operands[::-1]]
        agree = partial(self.agree, depth=depth - 1)
        return any(all(map(agree, operator.inputs, order)) for order in orders)

    def _keeps_its_operator(self, node: Node) -> bool:
        """Arithmetic with a constant may be folded away, and on booleans it becomes a logical operator."""
        tensor = tensor_of(node)
        return (
            op_name(node) in _TOSA_CODES
            and not node.kwargs
            and all(isinstance(operand, Node) and self._of_node[operand] for operand in node.args)
            and tensor is not None
            and tensor.dtype != torch.bool
        )
