"""Follows, through a reference run, how much rounding a right result may carry.

Rounding error scales with the terms of a sum, not with the sum. Where terms cancel, the error is
judged against their size. That holds only for the operators listed here: a softmax's or a product's
result is rightly far smaller than its input, and is judged against itself.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import torch
from torch.fx import Node

from etdrift.compare.limits import HALF_ADDITION_NOISE, Conditioning
from etdrift.compare.metrics import rms
from etdrift.worker.graphs import is_getitem, op_name
from etdrift.worker.reference.half_sums import one_sided_noise
from etdrift.worker.reference.interpreter import Values
from etdrift.worker.tensors import to_numpy

# Their error is relative to their inputs: sums, gates such as x * cdf(x), and plain moves.
_LIKE_INPUTS = frozenset(
    {"add", "sub", "rsub", "lerp", "fmod", "remainder", "neg", "abs", "relu", "relu6", "hardtanh", "clamp"}
    | {"gelu", "silu", "mish", "softplus", "elu", "celu", "selu", "hardswish", "leaky_relu", "log_sigmoid"}
    | {"view", "reshape", "flatten", "squeeze", "unsqueeze", "permute", "transpose", "contiguous", "clone"}
    | {"dropout", "upsample_bilinear2d", "upsample_bicubic2d", "tanhshrink"}
)
# Computed from terms near 1, once their input is that large.
_LIKE_ONE = frozenset({"sigmoid", "hardsigmoid", "tanh", "sin", "cos", "erfc", "log_softmax"})
_AVERAGES = frozenset({"mean", "adaptive_avg_pool1d", "adaptive_avg_pool2d", "avg_pool1d", "avg_pool2d"})
_SPREADS = frozenset({"var", "std", "var_mean", "linalg_vector_norm", "norm", "logsumexp"})
_NORMALIZATIONS = frozenset({"layer_norm", "group_norm", "instance_norm", "rms_norm"})
_MATRIX_PRODUCTS = frozenset({"linear", "matmul", "mm", "bmm", "addmm", "baddbmm", "dot", "mv"})


class ConditioningTracker:
    def __init__(
        self, slack: Mapping[Node, Callable[[Values], float]] | None = None, half_sums: bool = False
    ) -> None:
        self._slack, self._half_sums = slack or {}, half_sums
        self._known: dict[Node, Conditioning] = {}
        self._weight_sizes: dict[Node, float] = {}

    def __getitem__(self, node: Node) -> Conditioning:
        return self._known.get(node, Conditioning())

    def forget(self, node: Node) -> None:
        """The node's value was replaced with the runtime's own, so it carries no rounding onward."""
        self._known.pop(node, None)

    def visit(self, node: Node, value: Any, values: Values) -> Any:
        if node.op != "call_function":
            return value
        result = value[0] if isinstance(value, tuple | list) and value else value
        inputs = [source for source in node.all_input_nodes if _is_float(values[source])]
        if is_getitem(node):
            self._known[node] = self[node.all_input_nodes[0]] if node.args[1] == 0 else Conditioning()
        elif inputs and _is_float(result):
            own = self._of_operator(node, result, inputs, values)
            slack = self._slack[node](values) if node in self._slack else 0.0
            if self._half_sums and result.dtype == torch.float16:
                own = _summed_in_half(node, result, own, values)
            self._known[node] = replace(
                own,
                half_terms=own.half_terms + max(self[source].half_terms for source in inputs),
                half_noise=own.half_noise + max(self[source].half_noise for source in inputs),
                reduction=max(own.reduction, *(self[source].reduction for source in inputs)),
                slack=max(slack, *(self[source].slack for source in inputs)),
            )
        return value

    def _of_operator(
        self, node: Node, result: torch.Tensor, inputs: list[Node], values: Values
    ) -> Conditioning:
        op = op_name(node)
        first = values[inputs[0]]

        def size(source: Node) -> float:
            return self._size(source, values[source])

        def terms(source: Node) -> float:
            return max(size(source), self[source].magnitude)

        if op in _LIKE_INPUTS:
            return Conditioning(max(map(terms, inputs)))
        if op in _LIKE_ONE:
            return Conditioning(min(1.0, terms(inputs[0])))
        if op in _MATRIX_PRODUCTS or op.startswith("conv"):
            factors = (inputs[1:] if op in ("addmm", "baddbmm") else inputs)[:2]
            if len(factors) == 1:  # a tensor times itself
                factors *= 2
            left, right = (values[factor] for factor in factors)
            length = math.prod(right.shape[1:]) if op.startswith("conv") else left.shape[-1]
            return Conditioning(size(factors[0]) * size(factors[1]) * math.sqrt(length), length)
        length = max(1, first.numel() // result.numel())
        if op == "sum":
            return Conditioning(size(inputs[0]) * math.sqrt(length), length)
        if op in _AVERAGES:
            return Conditioning(size(inputs[0]), length)
        if op in _SPREADS:
            return Conditioning(reduction=length)
        if op in ("softmax", "cumsum"):
            return Conditioning(reduction=first.shape[node.args[1]] if first.dim() else 1)
        if op == "batch_norm" or op in _NORMALIZATIONS:
            # Subtracting the mean cancels when the mean is large against the spread.
            spread = _rms(first - first.mean())
            gain = _rms(result) / spread if spread else 0.0
            return Conditioning(terms(inputs[0]) * gain, _normalized_length(op, node, first))
        if op == "scaled_dot_product_attention":
            query, key, content = (size(source) for source in node.args[:3] if isinstance(source, Node))
            # An error in a score becomes a relative error in its weight.
            return Conditioning(content * max(1.0, query * key), values[node.args[1]].shape[-2])  # type: ignore[index]
        return Conditioning()

    def _size(self, node: Node, value: torch.Tensor) -> float:
        if not isinstance(value, torch.nn.Parameter):
            return _rms(value)
        if node not in self._weight_sizes:
            self._weight_sizes[node] = _rms(value)
        return self._weight_sizes[node]


def _summed_in_half(node: Node, result: torch.Tensor, own: Conditioning, values: Values) -> Conditioning:
    """XNNPACK's means and sums accumulate in float32 on every core."""
    op, noise = op_name(node), own.reduction * HALF_ADDITION_NOISE
    if op in _MATRIX_PRODUCTS or op.startswith("conv"):
        noise = max(noise, one_sided_noise(node, result, own.magnitude, values))
    elif not op.startswith(("avg_pool", "adaptive_avg_pool", "softmax", "scaled_dot_product_attention")):
        return own
    return replace(own, half_terms=own.reduction, half_noise=noise)


def _normalized_length(op: str, node: Node, tensor: torch.Tensor) -> int:
    argument: Any = node.args[1]
    if op in ("layer_norm", "rms_norm"):
        return math.prod(tensor.shape[-len(argument) :])
    if op == "group_norm":
        return math.prod(tensor.shape[1:]) // int(argument if isinstance(argument, int) else 1)
    return math.prod(tensor.shape[2:]) if op == "instance_norm" else 1


def _is_float(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.is_floating_point() and value.numel() > 0


def _rms(tensor: torch.Tensor) -> float:
    quick = float(torch.linalg.vector_norm(tensor.float())) / math.sqrt(tensor.numel())
    # Masks and non-finite values overflow the quick way, and must be left out.
    return quick if math.isfinite(quick) and tensor.dtype != torch.float16 else rms(to_numpy(tensor))
