"""Pairs taps with the float model's tensors, by the call in the model's code that both came from."""

from collections.abc import Sequence

from torch.export import ExportedProgram
from torch.fx import Graph, Node

from etdrift.checks.layers.selection import Tap
from etdrift.worker.builder.exporting import export
from etdrift.worker.graphs import call_ends, call_of, functional, is_quantized, op_name
from etdrift.worker.models.exported_method import ExportedMethod
from etdrift.worker.reference.eager import copied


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
    ends, float_ends = call_ends(graph), call_ends(float_graph)
    inputs = {node.name: node for node in float_graph.nodes if node.op == "placeholder"}
    partners: dict[Node, list[Tap]] = {}
    for tap in taps:
        call = call_of(tap.producer)
        if tap.producer.op == "placeholder":
            partner = inputs.get(tap.producer.name)
        else:
            partner = float_ends.get(call) if ends.get(call) is tap.producer else None
        if partner is None:
            continue
        # The quantizer folds a batch norm into the operator before it.
        for user in partner.users:
            if op_name(user) == "batch_norm" and call_of(user) not in ends and call_of(user) in float_ends:
                partner = float_ends[call_of(user)]
        partners.setdefault(partner, []).append(tap)
    return partners
