"""A quantized graph in which each rounding can be widened or left out, with no new calibration."""

import math
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from enum import IntEnum
from typing import Any

import torch
from torch.fx import GraphModule, Node

from etdrift.compare.sensitivity import Site
from etdrift.worker.builder.precision import Precision
from etdrift.worker.graphs import (
    QuantParams,
    downstream_of,
    first_input,
    is_quantization,
    layer_name,
    op_name,
    quantize_params,
    sizes_of,
    tensor_of,
)

_CLAMPS = ("relu", "relu6", "hardtanh", "clamp")  # a quantizer takes one together with the operator before it
_INT16_STEPS = 2**15 - 1


class Level(IntEnum):
    AS_IT_IS = 0
    INT16 = 1
    FLOAT = 2


class FakeQuantizer(torch.nn.Module):
    """Stands for a quantize and the dequantize that one operator reads."""

    def __init__(self, quantize: Node, dequantize: Node, is_weight: bool) -> None:
        super().__init__()
        self.level = Level.AS_IT_IS
        self.watcher: Callable[[torch.Tensor], None] | None = None
        self.qparams = quantize_params(quantize)
        self._steps: tuple[Any, Any] = quantize.target, dequantize.target
        self._is_weight = is_weight
        self._rounded: torch.Tensor | None = None

    def forward(self, values: torch.Tensor, to_integers: Any, to_reals: Any) -> Any:
        if self.watcher:
            self.watcher(values)
        if self.level is Level.FLOAT:
            return values if self._is_weight else values.clone()  # its reader may work in place
        if self.level is Level.INT16 and self.qparams and not self._is_weight:
            return _in_int16(values, self.qparams)
        if self._rounded is not None:
            return self._rounded
        rounded = self._steps[1](self._steps[0](values, *to_integers), *to_reals)
        self._rounded = rounded if self._is_weight else None
        return rounded


@dataclass
class RoundedTensor:
    site: Site
    producers: list[Node]  # the quantized operators that compute it
    readers: list[tuple[FakeQuantizer, list[Node]]] = field(default_factory=list)  # each with its operators


class AdjustableGraph:
    def __init__(self, module: GraphModule, wrapper_prefix: str) -> None:
        """Takes over a module that was converted with its weights still in float."""
        self.module, self._prefix = module, wrapper_prefix
        graph = module.graph
        self._varying = downstream_of(graph, (node for node in graph.nodes if node.op == "placeholder"))
        self.work: Counter[str] = Counter()
        self.weights: Counter[str] = Counter()
        for node in self._varying:
            if node.op == "call_function" and not is_quantization(node):
                self.work[self._name(node)] += math.prod(_sizes(node)) + _macs(node)
                constants = (each for each in node.all_input_nodes if each not in self._varying)
                self.weights[self._name(node)] += sum(math.prod(_sizes(each)) for each in constants)
        tensors: dict[object, RoundedTensor] = {}
        planned = []
        for quantize, dequantize in _pairs(module):
            readers = [each for user in dequantize.users for each in self._quantized_reader(user)]
            is_weight = quantize not in self._varying
            if is_weight and not readers:
                continue
            producers = [] if is_weight else _quantized_producer(first_input(quantize))
            owner = readers[0] if is_weight else (producers or [first_input(quantize)])[0]
            site = Site(self._name(owner), "weights" if is_weight else "activations", ())
            tensor = tensors.setdefault(owner if is_weight else quantize, RoundedTensor(site, producers))
            tensor.readers.append((rounding := FakeQuantizer(quantize, dequantize, is_weight), readers))
            planned.append((quantize, dequantize, rounding))
        self.tensors = list(tensors.values())
        for tensor in self.tensors:
            nodes = [*tensor.producers, *(node for _, readers in tensor.readers for node in readers)]
            tensor.site = replace(tensor.site, layers=tuple(dict.fromkeys(map(self._name, nodes))))
        for index, (quantize, dequantize, rounding) in enumerate(planned):
            module.add_submodule(name := f"rounding_{index}", rounding)
            with graph.inserting_before(dequantize):
                arguments = quantize.args[0], quantize.args[1:], dequantize.args[1:]
                dequantize.replace_all_uses_with(graph.call_module(name, arguments))
        graph.eliminate_dead_code(lambda node: not is_quantization(node))
        module.recompile()

    def round_only(self, chosen: RoundedTensor | None) -> None:
        for tensor in self.tensors:
            for rounding, _ in tensor.readers:
                rounding.level = Level.AS_IT_IS if tensor is chosen else Level.FLOAT

    def raise_layers(self, precision: Precision) -> None:
        """A tensor gets the lowest precision of the layers that write and read it."""

        def level(node: Node) -> Level:
            return Level.FLOAT if node in precision.skip else Level(node in precision.int16)

        for tensor in self.tensors:
            for rounding, readers in tensor.readers:
                rounding.level = min(map(level, (*tensor.producers, *readers)), default=Level.AS_IT_IS)

    def _name(self, node: Node) -> str:
        return layer_name(node, self._prefix)

    def _quantized_reader(self, node: Node) -> list[Node]:
        """Empty for an operator that is in float already."""
        last = next(iter(node.users)) if len(node.users) == 1 else node
        unit = [node, last] if last is not node and op_name(last) in _CLAMPS else [node]
        has_weights = any(
            is_quantization(each) and each not in self._varying for each in node.all_input_nodes
        )
        is_quantized = has_weights or any(map(quantize_params, unit[-1].users))
        return unit if node.op == "call_function" and not is_quantization(node) and is_quantized else []


def _pairs(module: GraphModule) -> Iterator[tuple[Node, Node]]:
    for node in module.graph.nodes:
        if is_quantization(node) and op_name(node).startswith("dequantize"):
            source = first_input(node)
            if is_quantization(source) and op_name(source).startswith("quantize"):
                yield source, node


def _quantized_producer(node: Node) -> list[Node]:
    fused = op_name(node) in _CLAMPS and not is_quantization(first_input(node))
    unit = [first_input(node), node] if fused else [node]
    return unit if not is_quantization(node) and any(map(is_quantization, unit[0].all_input_nodes)) else []


def _in_int16(values: torch.Tensor, qparams: QuantParams) -> torch.Tensor:
    reach = max(qparams.highest - qparams.zero_point, qparams.zero_point - qparams.lowest) * qparams.scale
    step = reach / _INT16_STEPS
    return (values / step).round().clamp(-_INT16_STEPS, _INT16_STEPS) * step


def float_macs(module: GraphModule) -> float | None:
    """The share of a converted graph's multiply-adds that have an operand in float."""
    macs = {node: _macs(node) for node in module.graph.nodes if node.op == "call_function"}
    in_float = (
        count for node, count in macs.items() if not all(map(is_quantization, node.all_input_nodes[:2]))
    )
    return sum(in_float) / total if (total := sum(macs.values())) else None


def _sizes(node: Node) -> list[int]:
    while tensor_of(node) is None and is_quantization(node):
        node = first_input(node)
    return sizes_of(node)


def _macs(node: Node) -> int:
    op, operands = op_name(node), node.all_input_nodes
    if op.startswith("conv") and operands[1:]:
        return math.prod(_sizes(node)) * math.prod(_sizes(operands[1])[1:])
    if op in ("linear", "matmul", "bmm", "mm"):
        return math.prod(_sizes(node)) * math.prod(_sizes(operands[0])[-1:])
    return 0
