"""A quantized graph in which each rounding can be widened or left out, with no new calibration."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum
from typing import Any

import torch
from torch.fx import GraphModule, Node

from etdrift.compare.sensitivity import Site
from etdrift.worker.builder.bias_correction import channel_means, own_biases
from etdrift.worker.builder.precision import OWN_OPERATORS, Precision
from etdrift.worker.graphs import (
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
        self.peak = 0.0  # an activation's largest size in calibration, which sets its int16 range
        self._steps: tuple[Any, Any] = quantize.target, dequantize.target
        self._is_weight = is_weight
        self._rounded: torch.Tensor | None = None

    def note_peak(self, values: torch.Tensor) -> None:
        if self.qparams and values.numel() and not self._is_weight:
            self.peak = max(self.peak, float(values.nan_to_num(0, 0, 0).abs().max()))

    def forward(self, values: torch.Tensor, to_integers: Any, to_reals: Any) -> Any:
        if self.watcher:
            self.watcher(values)
        if self.level is Level.FLOAT:
            return values if self._is_weight else values.clone()  # its reader may work in place
        if self.level is Level.INT16 and self.peak:
            step = self.peak / _INT16_STEPS
            return (values / step).round().clamp(-_INT16_STEPS, _INT16_STEPS) * step
        if self._rounded is not None:
            return self._rounded
        rounded = self._steps[1](self._steps[0](values, *to_integers), *to_reals)
        self._rounded = rounded if self._is_weight else None
        return rounded


class BiasShift(torch.nn.Module):
    """Stands for a correction of the bias of the layer before it."""

    shift: torch.Tensor | None = None

    def forward(self, values: torch.Tensor) -> torch.Tensor:
        return values if self.shift is None else values - self.shift.to(values.dtype)


@dataclass(eq=False)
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
        layers = (layer_name(node, wrapper_prefix) for node in graph.nodes if node.op == "call_function")
        self._parents = {name[:at] for name in layers for at, each in enumerate(name) if each == "."}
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
            owner = readers[0] if is_weight else (producers or [_before_rounding(quantize)])[0]
            site = Site(layer_name(owner, wrapper_prefix), "weights" if is_weight else "activations", ())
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
        self._shifts = {layer: BiasShift() for layer in own_biases(module)}
        for layer, shift in self._shifts.items():
            module.add_submodule(name := f"shift_of_{layer.name}", shift)
            readers = list(layer.users)
            with graph.inserting_after(layer):
                shifted = graph.call_module(name, (layer,))
            for reader in readers:
                reader.replace_input_with(layer, shifted)
        module.recompile()

    def channel_means(
        self, samples: Sequence[Any], wanted: Mapping[Node, torch.Tensor] | None = None
    ) -> dict[Node, torch.Tensor]:
        """With `wanted`, the biases are corrected to give those means. Without, they are as in float."""
        for each in self._shifts.values():
            each.shift = None
        means = channel_means(self.module, samples, wanted)
        for layer, mean in (wanted or {}).items():
            self._shifts[layer].shift = means[layer] - mean
        return means

    def find_peaks(self, calibrate: Callable[[GraphModule], Any]) -> None:
        """Call it before any layer is raised to int16."""
        self.round_only([])
        roundings = [rounding for tensor in self.tensors for rounding, _ in tensor.readers]
        for each in roundings:
            each.watcher = each.note_peak
        calibrate(self.module)
        for each in roundings:
            each.watcher = None

    def round_only(self, chosen: Sequence[RoundedTensor]) -> None:
        for tensor in self.tensors:
            for rounding, _ in tensor.readers:
                rounding.level = Level.AS_IT_IS if tensor in chosen else Level.FLOAT

    def raise_layers(self, precision: Precision) -> None:
        """A tensor gets the lowest precision of the layers that write and read it."""

        def level(node: Node) -> Level:
            return Level.FLOAT if node in precision.skip else Level(node in precision.int16)

        for tensor in self.tensors:
            for rounding, readers in tensor.readers:
                rounding.level = min(map(level, (*tensor.producers, *readers)), default=Level.AS_IT_IS)

    def _name(self, node: Node) -> str:
        """A name for `skip` and `int16` that covers this layer, and none of the modules inside it."""
        name = layer_name(node, self._prefix)
        return name + OWN_OPERATORS if name in self._parents else name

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


def _before_rounding(node: Node) -> Node:
    """Between an int16 layer and an int8 one, a tensor is rounded twice."""
    return _before_rounding(first_input(node)) if is_quantization(node) else node


def _quantized_producer(node: Node) -> list[Node]:
    fused = op_name(node) in _CLAMPS and not is_quantization(first_input(node))
    unit = [first_input(node), node] if fused else [node]
    return unit if not is_quantization(node) and any(map(is_quantization, unit[0].all_input_nodes)) else []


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
