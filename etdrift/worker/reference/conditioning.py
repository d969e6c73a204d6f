"""Tracks through a reference run how much rounding a right result may have, such as from long sums."""

import math
from collections.abc import Callable, Mapping
from enum import Enum, auto
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.fx import Node

from etdrift.compare.limits import Conditioning
from etdrift.compare.metrics import rms
from etdrift.worker.graphs import call_node, is_getitem, op_name
from etdrift.worker.reference.interpreter import Values
from etdrift.worker.tensors import to_numpy

_PRODUCTS = frozenset({"linear", "matmul", "mm", "bmm", "addmm", "baddbmm", "dot", "mv"})
_REDUCTIONS = frozenset({"sum", "mean", "var", "std", "var_mean", "linalg_vector_norm", "norm"})
_NORMALIZATIONS = frozenset({"batch_norm", "layer_norm", "group_norm", "instance_norm", "rms_norm"})
# One addition in float16 is off by up to 2**-11 of its result. This is the power of that, 71 dB down.
_ADDITION_NOISE = 2.0**-22 / 3
_SUMS = 8
# Terms of mixed signs seldom add up to this many times their usual sum.
_BY_CHANCE = 6
_MARGIN = 4  # in power, for a kernel that takes the terms in another order


class Family(Enum):
    PRODUCT = auto()  # of matrices, or a convolution
    POOL = auto()
    SOFTMAX = auto()  # attention too
    OTHER = auto()


class Sum(NamedTuple):
    family: Family
    length: int
    operands: tuple[Node, ...]  # the inputs whose values are in the terms, and can cancel


def sum_of(node: Node, values: Values, result: Callable[[], Any]) -> Sum | None:
    """The sum that the operator computes, if any. Right kernels add up its terms in different orders.

    `result` gives the node's value. It is called only for operators that are cheap.
    """
    op, inputs = op_name(node), [source for source in node.all_input_nodes if is_float(values[source])]
    if not inputs:
        return None
    first = values[inputs[0]]
    if op in _PRODUCTS or op.startswith("conv"):
        factors = (inputs[1:] if op in ("addmm", "baddbmm") else inputs) or inputs
        left, right = (factors * 2)[:2]  # a tensor may be multiplied by itself
        length = math.prod(values[right].shape[1:]) if op.startswith("conv") else values[left].shape[-1]
        return Sum(Family.PRODUCT, length, (left, right))
    if op in _REDUCTIONS or op == "logsumexp" or "avg_pool" in op:
        reduced = result()
        count = (reduced[0] if isinstance(reduced, tuple | list) else reduced).numel()
        family = Family.POOL if "avg_pool" in op else Family.OTHER
        return Sum(family, max(1, first.numel() // max(1, count)), () if op == "logsumexp" else (inputs[0],))
    if op in ("softmax", "log_softmax", "cumsum"):
        length = first.shape[node.args[1]] if first.dim() else 1
        return Sum(Family.OTHER, length, (inputs[0],)) if op == "cumsum" else Sum(Family.SOFTMAX, length, ())
    if op in _NORMALIZATIONS:
        return Sum(Family.OTHER, _normalized_length(op, node, first), (inputs[0],))
    if op == "scaled_dot_product_attention":
        return Sum(Family.SOFTMAX, values[node.args[1]].shape[-2], tuple(inputs[:3]))  # type: ignore[index]
    return Sum(Family.OTHER, max(first.shape, default=1), (inputs[0],)) if op == "einsum" else None


def is_float(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.is_floating_point() and value.numel() > 0


def _normalized_length(op: str, node: Node, tensor: torch.Tensor) -> int:
    argument: Any = node.args[1]
    if op in ("layer_norm", "rms_norm"):
        return math.prod(tensor.shape[-len(argument) :])
    if op == "group_norm":
        return math.prod(tensor.shape[1:]) // int(argument if isinstance(argument, int) else 1)
    return math.prod(tensor.shape[2:]) if op == "instance_norm" else 1


class ConditioningTracker:
    def __init__(
        self, slack: Mapping[Node, Callable[[Values], float]] | None = None, half_sums: bool = False
    ) -> None:
        self._slack, self._half_sums = slack or {}, half_sums
        self._known: dict[Node, Conditioning] = {}

    def __getitem__(self, node: Node) -> Conditioning:
        return self._known.get(node, Conditioning())

    def forget(self, node: Node) -> None:
        """The node's value was replaced with the runtime's own, so it carries no rounding onward."""
        self._known.pop(node, None)

    def visit(self, node: Node, value: Any, values: Values) -> Any:
        if node.op != "call_function":
            return value
        result = value[0] if isinstance(value, tuple | list) and value else value
        inputs = [self[source] for source in node.all_input_nodes if is_float(values[source])]
        if is_getitem(node):
            self._known[node] = self[node.all_input_nodes[0]] if node.args[1] == 0 else Conditioning()
        elif inputs and is_float(result):
            summed = sum_of(node, values, lambda: result)
            length = summed.length if summed else 1
            in_half = self._half_sums and result.dtype == torch.float16
            noise = _half_noise(node, summed, result, values) if summed and in_half else 0.0
            slack = self._slack[node](values) if node in self._slack else 0.0
            self._known[node] = Conditioning(
                reduction=max(length, *(each.reduction for each in inputs)),
                slack=max(slack, *(each.slack for each in inputs)),
                half_terms=(length if noise else 0) + max(each.half_terms for each in inputs),
                half_noise=noise + max(each.half_noise for each in inputs),
            )
        return value


def _half_noise(node: Node, summed: Sum, result: torch.Tensor, values: Values) -> float:
    """The noise power that summing in float16 may add, relative to the result's.

    XNNPACK's means and sums add none, since they accumulate in float32 on every core.
    """
    noise = summed.length * _ADDITION_NOISE
    if summed.family is not Family.PRODUCT:
        return 0.0 if summed.family is Family.OTHER else noise
    usual_sum = math.prod(rms(to_numpy(values[each])) for each in summed.operands) * math.sqrt(summed.length)
    # The accumulator rounds at the size of the partial sums, however small they end.
    cancelled = max(1.0, usual_sum / size) if (size := rms(to_numpy(result))) else 1.0
    return max(noise * cancelled**2, _one_sided_noise(node, result, usual_sum, values))


def _one_sided_noise(node: Node, result: torch.Tensor, usual_sum: float, values: Values) -> float:
    """Terms of one sign round the same way each time, and are lost entirely once the sum is large.

    No formula fits every distribution, so the largest sums are added up here as a kernel would.
    """
    sizes = result.float().abs().nan_to_num(posinf=0).flatten()
    if sizes.max() < _BY_CHANCE * usual_sum:
        return 0.0
    largest = sizes.topk(min(_SUMS, sizes.numel()))
    errors = [_error_in_half(terms) for terms in _terms(node, values, largest.indices.tolist())]
    power = float(largest.values.square().mean())
    return _MARGIN * float(np.mean(np.square(errors))) / power if power else 0.0


def _terms(node: Node, values: Values, positions: list[int]) -> list[torch.Tensor]:
    """The terms of the sums at `positions`: the right operand times the sum's gradient by that operand."""
    given: dict[Any, Any] = {source: values[source] for source in node.all_input_nodes}
    wide = {key: each.detach().float() if torch.is_tensor(each) else each for key, each in given.items()}
    position = 2 if op_name(node) in ("addmm", "baddbmm") else 1
    right = wide[node.args[position]].detach().requires_grad_()
    with torch.enable_grad():
        sums = call_node(node, wide, {position: right}).flatten()
        gradients = (torch.autograd.grad(sums[at], right, retain_graph=True)[0] for at in positions)
        return [(gradient * right.detach())[gradient != 0] for gradient in gradients]


def _error_in_half(terms: torch.Tensor) -> float:
    total = np.float16(0)
    with np.errstate(over="ignore", invalid="ignore"):
        for term in terms.numpy():
            total = np.float16(total + term)  # the term has 32 bits, as in a fused multiply-add
    return float(np.nan_to_num(float(total) - float(terms.double().sum()), posinf=0, neginf=0))
