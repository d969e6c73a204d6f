"""Pairs taps with the float model's tensors, by the call in the model's code that both came from."""

from collections.abc import Sequence

from torch.export import ExportedProgram
from torch.fx import Graph, Node

from etdrift.worker.builder.exporting import export, functional
from etdrift.worker.checks.taps.selection import Tap
from etdrift.worker.graphs import (
    first_input,
    is_getitem,
    is_quantization,
    is_quantized,
    module_path,
    op_name,
    source_call,
    tensor_of,
)
from etdrift.worker.models.exported_method import ExportedMethod
from etdrift.worker.reference.eager import copied

Call = tuple[str, str, object]


def float_program(method: ExportedMethod) -> ExportedProgram | None:
    """The functional graph that the method approximates. None when it has none but itself."""
    source = method.source
    if source.float_module is not None:
        return functional(
            export(source.float_module, copied(source.samples[0]), source.dynamic_shapes, source.strict)
        )
    if is_quantized(method.program.graph) and not is_quantized(method.exported.graph):
        return functional(method.exported)
    return None


def float_partners(taps: Sequence[Tap], graph: Graph, float_graph: Graph) -> dict[Node, list[Tap]]:
    """A tap in the middle of a decomposed operator has no partner."""
    ends, float_ends = _call_ends(graph), _call_ends(float_graph)
    inputs = {node.name: node for node in float_graph.nodes if node.op == "placeholder"}
    partners: dict[Node, list[Tap]] = {}
    for tap in taps:
        call = _call(tap.producer)
        if tap.producer.op == "placeholder":
            partner = inputs.get(tap.producer.name)
        else:
            partner = float_ends.get(call) if ends.get(call) is tap.producer else None
        if partner is None:
            continue
        # The quantizer folds a batch norm into the operator before it.
        for user in partner.users:
            if op_name(user) == "batch_norm" and _call(user) not in ends and _call(user) in float_ends:
                partner = float_ends[_call(user)]
        partners.setdefault(partner, []).append(tap)
    return partners


def _call(node: Node) -> Call:
    if is_getitem(node):
        return module_path(first_input(node)), source_call(first_input(node)), node.args[1]
    return module_path(node), source_call(node), 0


def _call_ends(graph: Graph) -> dict[Call, Node]:
    """The last node of each call."""
    return {
        _call(node): node
        for node in graph.nodes
        if node.op == "call_function" and tensor_of(node) is not None and not is_quantization(node)
    }
