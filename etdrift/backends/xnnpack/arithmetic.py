"""Makes the reference follow XNNPACK where it knowingly departs from the quantized graph.

- It quantizes dynamic activations with parameters of its own choice: a linear's row by row, a
  convolution's image by image, and pixel by pixel where it runs a 1x1 convolution as a linear.
- It rounds a static layer's bias to the input's scale times the weight's.
- It keeps the scales of block-wise weights in bfloat16. With 4 bits, a whole channel is a block too.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch.fx import Graph, Node, map_arg

from etdrift.worker.builder.backend import Arithmetic
from etdrift.worker.graphs import (
    arguments_of,
    call_node,
    dequantize_params,
    first_input,
    is_quantization,
    op_name,
)
from etdrift.worker.reference.interpreter import Override, Values

# A product this close to a half, in steps, may round either way: a few units in the last place of 255.
_TIE_WIDTH = 4e-5


def xnnpack_arithmetic(graph: Graph) -> Arithmetic:
    overrides: dict[Node, Override] = {}
    slack: dict[Node, Callable[[Values], float]] = {}
    for node in graph.nodes:
        op = op_name(node)
        if not (op == "linear" or op.startswith("conv")) or len(node.all_input_nodes) < 2:
            continue
        activation, weight = node.all_input_nodes[:2]
        if not (_is_dequantize(activation) and _is_dequantize(weight)):
            continue
        if qparams := dequantize_params(activation):
            if len(node.all_input_nodes) == 3:
                overrides[node] = _with_rounded_bias(node, qparams.scale, overrides)
        elif is_quantization(first_input(activation)):
            layer = _DynamicLayer(node)
            overrides[node], slack[node] = layer.compute, layer.slack
            _keep_inputs(first_input(activation), layer.sources, overrides)
        if op_name(weight) == "dequantize_affine":
            overrides[weight] = partial(_with_bfloat16_block_scales, weight)
    return Arithmetic(overrides, slack, half_sums=True)


def _is_dequantize(node: Node) -> bool:
    return is_quantization(node) and op_name(node).startswith("dequantize")


def _keep_inputs(node: Node, kept: list[Any], overrides: dict[Node, Override]) -> None:
    """Has the node's arguments copied into `kept`, since the interpreter frees them once it has run."""
    compute = overrides.get(node) or partial(call_node, node)

    def keep(values: Values) -> Any:
        kept[:] = map_arg(node.args, values.__getitem__)
        return compute(values)

    overrides[node] = keep


def _with_rounded_bias(node: Node, input_scale: float, overrides: dict[Node, Override]) -> Override:
    weight_arguments: list[Any] = []
    _keep_inputs(node.all_input_nodes[1], weight_arguments, overrides)

    def compute(values: Values) -> Any:
        bias = values[node.all_input_nodes[2]]
        step = torch.as_tensor(weight_arguments[1], dtype=torch.float32).flatten() * input_scale
        if step.numel() not in (1, bias.numel()):  # a grouped transposed convolution
            return call_node(node, values)
        return call_node(node, values, {2: (torch.round(bias / step) * step).to(bias.dtype)})

    return compute


def _with_bfloat16_block_scales(node: Node, values: Values) -> Any:
    arguments: Any = map_arg(node.args[:3], values.__getitem__)
    weights, block, scales = arguments
    options = arguments_of(node)
    four_bits = (options["quant_min"], options["quant_max"]) == (-8, 7)
    per_channel = block[-1] == weights.shape[-1] and not four_bits
    return call_node(node, values, {} if per_channel else {2: scales.bfloat16().to(scales.dtype)})


def _each(option: Any) -> list[Any]:
    return list(option) if isinstance(option, list | tuple) else [option]


class _DynamicLayer:
    def __init__(self, node: Node) -> None:
        self.sources: list[Any] = []  # the arguments of the activation's quantize node
        self._node = node
        self._ties = torch.zeros(())

    def compute(self, values: Values) -> Any:
        source = self.sources[0].float()
        axes = self._shared_axes(values, source)
        low, high = source.amin(axes, keepdim=True).clamp(max=0), source.amax(axes, keepdim=True).clamp(min=0)
        gain = torch.where(high == low, 1.0, 255.0 / (high - low))
        from_low = (low * gain - 128) + (high * gain + 127) > 0
        zero_point = torch.where(from_low, -128 - low * gain, 127 - high * gain).clamp(-128, 127).round()
        scaled = source * gain
        rounded = (scaled.round() + zero_point).clamp(-128, 127) - zero_point
        self._ties = (((scaled - scaled.floor()) - 0.5).abs() < _TIE_WIDTH) / gain
        return call_node(self._node, values, {0: (rounded * (1 / gain)).to(self.sources[0].dtype)})

    def _shared_axes(self, values: Values, source: torch.Tensor) -> list[int]:
        """Those along which the activations share one scale."""
        if op_name(self._node) == "linear":
            return [-1]
        weight, options = values[self._node.all_input_nodes[1]], arguments_of(self._node)
        pointwise = (
            math.prod(weight.shape[2:]) == 1
            and weight.shape[0] + weight.shape[1] > 2
            and options["groups"] == 1
            and set(_each(options["stride"])) == {1}
            and set(_each(options["padding"])) <= {0, "valid", "same"}
            and "transpose" not in op_name(self._node)
        )
        return [1] if pointwise else list(range(1, source.dim()))

    def slack(self, values: Values) -> float:
        """The RMS by which the result moves if every tie is rounded the other way."""
        if not self._ties.any():
            return 0.0
        weight = values[self._node.all_input_nodes[1]].float()
        no_bias = {2: None} if len(self._node.args) > 2 else {}
        power = call_node(self._node, values, {0: self._ties.square(), 1: weight.square(), **no_bias})
        return math.sqrt(float(power.mean()))
