"""What a lowered graph delegated, and what it left on the CPU."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from torch.export import ExportedProgram
from torch.fx import GraphModule, Node

from etdrift.compare.measurements import StageDigest
from etdrift.results import OperatorRow
from etdrift.support.digests import digest
from etdrift.vocabulary import BuildStage
from etdrift.worker.graphs import is_quantization, op_name, qualified_op, structure_digest, user_inputs

_LISTED_OPERATORS = 4
_LISTED_PARTITIONS = 40


def delegate_calls(module: GraphModule) -> Iterator[tuple[Node, Any]]:
    """Each call of a delegate with its `LoweredBackendModule`, those inside control flow included."""
    for owner in _graph_modules(module):
        for node in owner.graph.nodes:
            if qualified_op(node) == "executorch_call_delegate":
                yield node, getattr(owner, node.args[0].target)


def count_operators(graphs: Iterable[ExportedProgram]) -> tuple[OperatorRow, ...]:
    delegated: Counter[str] = Counter()
    cpu: Counter[str] = Counter()
    for graph in graphs:
        cpu.update(map(qualified_op, _operators(graph.graph_module)))
        for _, lowered in delegate_calls(graph.graph_module):
            delegated.update(map(qualified_op, _operators(lowered.original_module.graph_module)))
    return tuple(OperatorRow(op, delegated[op], cpu[op]) for op in sorted({*delegated, *cpu}))


def partition_digest(graphs: Mapping[str, ExportedProgram]) -> StageDigest:
    """Of which operators went to which delegate, and of the order of partitions and their tensors."""
    parts, descriptions = [], []
    for name in sorted(graphs):
        parts.append(structure_digest(graphs[name].graph))
        for call, lowered in delegate_calls(graphs[name].graph_module):
            parts.append(structure_digest(lowered.original_module.graph))
            # A partition names its inputs after what made them when it was cut out, which shows the order.
            parts += [node.name for node in user_inputs(lowered.original_module)]
            descriptions.append(_describe(call, lowered.original_module))
    hidden = len(descriptions) - _LISTED_PARTITIONS
    detail = "; ".join(descriptions[:_LISTED_PARTITIONS]) + (f"; and {hidden} more" if hidden > 0 else "")
    return StageDigest(BuildStage.PARTITION, digest(*parts), detail or None)


def _describe(call: Node, partition: ExportedProgram) -> str:
    ops = [op_name(node) for node in _operators(partition.graph_module) if not is_quantization(node)]
    listed = ", ".join(ops[:_LISTED_OPERATORS]) + (
        f", … {len(ops)} in all" if ops[_LISTED_OPERATORS:] else ""
    )
    inputs = ", ".join(node.name for node in user_inputs(partition)[:_LISTED_OPERATORS])
    return f"{call.all_input_nodes[0].target} [{listed}] of ({inputs})"


def _graph_modules(module: GraphModule) -> Iterator[GraphModule]:
    yield module
    for child in module.children():
        if isinstance(child, GraphModule):
            yield from _graph_modules(child)


def _operators(module: GraphModule) -> list[Node]:
    """Nodes that become kernels: no delegate calls, `getitem`, or checks that the emitter drops."""
    return [
        node
        for owner in _graph_modules(module)
        for node in owner.graph.nodes
        if node.op == "call_function" and "::" in qualified_op(node) and "assert" not in qualified_op(node)
    ]
