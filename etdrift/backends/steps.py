"""The steps of a build that are the same for every backend. Reproducers print these functions."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from executorch.exir import ExecutorchBackendConfig
from executorch.exir.passes.init_mutable_pass import InitializedMutableBufferPass
from torch.utils._pytree import tree_leaves
from torchao import quantization as ao


def quantize_in_groups(module: torch.nn.Module, options: dict[str, Any], in_float: Sequence[str]) -> None:
    """Works in place. As in `export_llm`, a layer whose width the groups do not divide stays in float."""

    def chosen(kind: type[Any], group_size: int) -> Callable[[Any, str], bool]:
        return lambda layer, path: (
            isinstance(layer, kind)
            and layer.weight.shape[1] % (group_size or 1) == 0
            and not f"{path}.".startswith(tuple(f"{each}." for each in in_float))
        )

    def granularity(group_size: int) -> Any:
        return ao.PerGroup(group_size) if group_size else ao.PerAxis(0)

    size = options["group_size"]
    if options["embeddings"]:
        rows = size if options["embeddings"] == "int4" else 0
        config = ao.IntxWeightOnlyConfig(getattr(torch, options["embeddings"]), granularity(rows))
        ao.quantize_(module, config, chosen(torch.nn.Embedding, rows))
    linear = ao.Int8DynamicActivationIntxWeightConfig(getattr(torch, options["weights"]), granularity(size))
    ao.quantize_(module, linear, chosen(torch.nn.Linear, size))


def share_scales(prepared: Any, pairs: Sequence[tuple[int, int]]) -> None:
    """Before calibration: makes each pair of an input and an output, by position, end up with one scale."""

    def observers(nodes: Any) -> list[Any]:
        calls = (node for node in nodes if getattr(node, "op", None) == "call_module")
        return [prepared.get_submodule(node.target) for node in calls]

    inputs = prepared.graph.find_nodes(op="placeholder")
    outputs = tree_leaves(prepared.graph.output_node().args)
    for taken, given in pairs:
        ends = dict.fromkeys([*observers([outputs[given]]), *observers(inputs[taken].users)])
        # An observer with a fixed range, as after a tanh, cannot follow another.
        leader, *followers = sorted(ends, key=lambda each: "Fixed" not in type(each).__name__) or [None]
        for each in followers:
            if each.dtype == leader.dtype and "Fixed" not in type(each).__name__:
                each.forward, each.calculate_qparams = leader.forward, leader.calculate_qparams


def buffer_initializer(edge: Any) -> Any:
    """A pass that keeps the initial values of the buffers that the program writes to."""
    signatures = [edge.exported_program(method).graph_signature for method in edge.methods]
    mutated = [
        placeholder
        for signature in signatures
        for placeholder, buffer in signature.inputs_to_buffers.items()
        if buffer in signature.buffers_to_mutate.values()
    ]
    return InitializedMutableBufferPass(mutated)


def has_torchao_operators(edge: Any) -> bool:
    """Outside a delegate. They have no kernels, so they must be fused or folded, as in `export_llm`."""
    nodes = (node for method in edge.methods for node in edge.exported_program(method).graph.nodes)
    names = (node.target._schema.name for node in nodes if hasattr(node.target, "_schema"))
    return any(name.startswith("torchao::") and "_affine" in name for name in names)


def to_executorch(edge: Any, passes: list[Any], segments: bool, fuses: bool = False) -> Any:
    options = {"extract_delegate_segments": segments, "do_quant_fusion_and_const_prop": fuses}
    return edge.to_executorch(ExecutorchBackendConfig(passes=passes, **options))
