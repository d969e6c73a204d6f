"""Which operators add up many terms. Right kernels do that in different orders, and so round differently."""

import math
from collections.abc import Callable
from enum import Enum, auto
from typing import Any, NamedTuple

import torch
from torch.fx import Node

from etdrift.worker.graphs import op_name
from etdrift.worker.reference.interpreter import Values

_PRODUCTS = frozenset({"linear", "matmul", "mm", "bmm", "addmm", "baddbmm", "dot", "mv"})
_REDUCTIONS = frozenset({"sum", "mean", "var", "std", "var_mean", "linalg_vector_norm", "norm"})
_NORMALIZATIONS = frozenset({"batch_norm", "layer_norm", "group_norm", "instance_norm", "rms_norm"})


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
    """`result` gives the node's value. It is called only for operators that are cheap."""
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
