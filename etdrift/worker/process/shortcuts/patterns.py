"""XNNPACK exports eighteen small graphs in every process, to search the model for. Few models have one."""

import copy
import importlib
import mmap
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any
from unittest import mock

import torch

from etdrift.worker.graphs import qualified_op

_XNNPACK = "executorch.backends.xnnpack"
# One process's need says little, and the fork server serves nobody while it exports.
_FORKS_BEFORE_KEEPING = 2


@dataclass
class Patterns:
    """A graph can hold one of them only if it has, for each of `witnesses`, an operator so named."""

    witnesses: tuple[str, ...]
    make: Callable[[], object] = object
    made: bool = False

    def __post_init__(self) -> None:
        self._forks = mmap.mmap(-1, 1)  # how many have needed them; the fork server sees it too

    def may_be_in(self, graph: torch.fx.Graph) -> bool:
        operators = {qualified_op(node) for node in graph.nodes if node.op == "call_function"}
        return all(any(each.startswith(witness) for each in operators) for witness in self.witnesses)

    def needed_for(self, graph: torch.fx.Graph) -> bool:
        if (needed := self.may_be_in(graph)) and not self.made:
            self._forks[0], self.made = min(self._forks[0] + 1, _FORKS_BEFORE_KEEPING), True
        return needed

    def make_if_popular(self) -> None:
        if self._forks[0] >= _FORKS_BEFORE_KEEPING and not self.made:
            self.made = True
            with torch.random.fork_rng(devices=[]):
                self.make()


ATTENTION = Patterns(("aten::bmm", "aten::_softmax"))
BILINEAR = Patterns(("aten::upsample_bilinear2d",))
CONVOLUTION = Patterns(("aten::batch_norm", "aten::conv"))
TRANSPOSED_CONVOLUTION = Patterns(("aten::batch_norm", "aten::conv_transpose"))


def make_popular() -> None:
    """For the fork server, between forks."""
    for patterns in (ATTENTION, BILINEAR, CONVOLUTION, TRANSPOSED_CONVOLUTION):
        patterns.make_if_popular()


def spare_patterns_of_passes() -> None:
    _spare(ATTENTION, "convert_to_sdpa", "ConvertToSDPAPass", "sdpa", "get_graphs")
    _spare(
        BILINEAR,
        "convert_to_upsample_bilinear2d",
        "ConvertToUpsampleBilinear2d",
        "bilinear_2d",
        "get_graphs_dict",
    )


def _spare(patterns: Patterns, module_name: str, pass_name: str, source_name: str, getter: str) -> None:
    module = importlib.import_module(f"{_XNNPACK}._passes.{module_name}")
    owner, source = getattr(module, pass_name), getattr(module, source_name)
    search, patterns.make = owner.call, getattr(source, getter)

    def call(self: Any, graph_module: Any) -> Any:
        with mock.patch.object(
            source, getter, patterns.make if patterns.needed_for(graph_module.graph) else dict
        ):
            return search(self, graph_module)

    owner.call = call


def spare_patterns_of_quantizer() -> None:
    utilities: Any = importlib.import_module(f"{_XNNPACK}.quantizer.xnnpack_quantizer_utils")
    export_pattern: Callable[..., Any] = utilities._get_aten_graph_module_for_pattern
    annotate = utilities._do_annotate_conv_bn
    kept: dict[tuple[Any, ...], Any] = {}

    def kept_pattern(pattern: Any, inputs: tuple[torch.Tensor, ...], is_cuda: bool) -> Any:
        function = pattern.fn
        key = (function.__code__, *(cell.cell_contents for cell in function.__closure__), is_cuda)
        if key not in kept:
            kept[key] = export_pattern(pattern, inputs, is_cuda)
        return copy.deepcopy(kept[key])  # the matcher edits it

    def annotate_if_needed(
        module: Any, config: Any, filter_fn: Any, has_relu: bool, is_conv_transpose: bool = False
    ) -> Any:
        if (TRANSPOSED_CONVOLUTION if is_conv_transpose else CONVOLUTION).needed_for(module.graph):
            return annotate(module, config, filter_fn, has_relu, is_conv_transpose)
        module.graph.eliminate_dead_code()  # as it would have
        module.recompile()
        return []

    def make(transposed: bool) -> None:
        for has_relu in (False, True):
            annotate(torch.fx.symbolic_trace(torch.nn.Identity()), None, None, has_relu, transposed)

    CONVOLUTION.make, TRANSPOSED_CONVOLUTION.make = lambda: make(False), lambda: make(True)
    utilities._get_aten_graph_module_for_pattern = kept_pattern
    utilities._do_annotate_conv_bn = annotate_if_needed


SHORTCUTS: dict[Callable[[], None], tuple[str, ...]] = {
    spare_patterns_of_passes: (
        "executorch/backends/xnnpack/_passes/convert_to_sdpa.py",
        "executorch/backends/xnnpack/_passes/convert_to_upsample_bilinear2d.py",
        "executorch/backends/xnnpack/partition/graphs",
    ),
    spare_patterns_of_quantizer: (
        "executorch/backends/xnnpack/quantizer/xnnpack_quantizer_utils.py",
        "torchao/quantization/pt2e/utils.py",
    ),
}
