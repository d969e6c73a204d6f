"""XNNPACK's quantizer exports twelve patterns of a convolution with a batch norm, which few models have."""

import importlib
from typing import Any

import torch

from etdrift.worker.graphs import qualified_op


def may_hold_pattern(graph: torch.fx.Graph, transposed: bool) -> bool:
    def calls(node: torch.fx.Node, prefix: str) -> bool:
        return node.op == "call_function" and qualified_op(node).startswith(prefix)

    convolutions = (
        node for node in graph.nodes if calls(node, "aten::conv_transpose" if transposed else "aten::conv")
    )
    return any(calls(reader, "aten::batch_norm") for each in convolutions for reader in each.users)


def skip_absent_patterns() -> None:
    utilities: Any = importlib.import_module("executorch.backends.xnnpack.quantizer.xnnpack_quantizer_utils")
    annotate = utilities._do_annotate_conv_bn

    def annotate_if_needed(
        module: Any, config: Any, filter_fn: Any, has_relu: bool, is_conv_transpose: bool = False
    ) -> Any:
        if may_hold_pattern(module.graph, is_conv_transpose):
            return annotate(module, config, filter_fn, has_relu, is_conv_transpose)
        module.graph.eliminate_dead_code()  # as it would have
        module.recompile()
        return []

    utilities._do_annotate_conv_bn = annotate_if_needed


SHORTCUTS = {
    skip_absent_patterns: {
        "executorch/backends/xnnpack/quantizer/xnnpack_quantizer_utils.py": "b49e9bf02f364449",
        "torchao/quantization/pt2e/utils.py": "3d93d3b8ae7f679a",
    },
}
