"""The operators that a backend left on the CPU, each with its layer and the reason."""

from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

from torch.export import ExportedProgram
from torch.fx import Node

from etdrift.registry.backends import BackendSpec, Feature
from etdrift.results import FallbackRow
from etdrift.worker.graphs import is_quantization, kernel_nodes, layer_name, op_name, source_call, tensor_of

Refusals = dict[tuple[str, str], str]  # a partitioner's own words, by the call in the model and the operator

_IN_FLOAT = (
    "the quantizer left it in float, and the backend computes only in integers",
    "write it with simpler operators that the quantizer knows, or take it out of `quantization.skip`",
)
_LACKING = "the backend has no such operator", "replace it with operators that the backend has"
_REFUSED_REMEDY = "give it a shape, dtype or options that the backend takes, or replace it"
_LONGEST_REASON = 200


@contextmanager
def watch_partitioners() -> Iterator[Refusals]:
    """Arm's partitioners and XNNPACK's each have a class to which they say why they refuse a node."""
    from executorch.exir.backend import utils

    refusals: Refusals = {}

    def noting(original: Any) -> Any:
        def note(self: Any, node: Node, reason: str) -> Any:
            refusals.setdefault(_key(node), " ".join(str(reason).split())[:_LONGEST_REASON].rstrip("."))
            return original(self, node, reason)

        return note

    with ExitStack() as undo:
        for owner, name in (
            (utils.WhyNoPartitionReporter, "report_reject"),
            (utils.WhyNoPartition, "__call__"),
        ):
            undo.enter_context(patch.object(owner, name, noting(getattr(owner, name))))
        yield refusals


def fallbacks(
    graphs: Mapping[str, ExportedProgram], refusals: Refusals, backend: BackendSpec, wrapper_prefix: str
) -> tuple[FallbackRow, ...]:
    """The conversions to and from integers at a delegate's edges are no fallbacks."""
    counts = Counter(
        (method, layer_name(node, wrapper_prefix), op_name(node), *_why(node, refusals, backend))
        for method, program in graphs.items()
        for node in kernel_nodes(program.graph_module)
        if backend.has(Feature.DELEGATES) and not is_quantization(node)
    )
    return tuple(FallbackRow(*key, calls) for key, calls in counts.items())


def _key(node: Node) -> tuple[str, str]:
    return f"{layer_name(node)} {source_call(node)}", op_name(node)


def _why(node: Node, refusals: Refusals, backend: BackendSpec) -> tuple[str, str]:
    if not backend.has(Feature.FLOAT) and _stayed_in_float(node):
        return _IN_FLOAT
    if reason := refusals.get(_key(node)):
        return f"the partitioner says: {reason}", _REFUSED_REMEDY
    return _LACKING


def _stayed_in_float(node: Node) -> bool:
    """A quantized operator reads only dequantized floats, and its result is quantized at once."""
    floats = [each for each in node.all_input_nodes if _is_float(each)]
    if floats and not all(map(is_quantization, floats)):
        return True
    return _is_float(node) and not all(map(is_quantization, node.users))


def _is_float(node: Node) -> bool:
    tensor = tensor_of(node)
    return tensor is not None and tensor.is_floating_point()
