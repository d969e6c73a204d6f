"""A layer's value again, with its products added up in float16, in the order of XNNPACK's kernels.

Outliers, and sums that swell before they cancel, lose more than any formula allows. A replay is slow, so it
is only prepared here, and computed for a layer that has failed.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node, map_arg
from torch.nn import functional

from etdrift.worker.reference.interpreter import Values
from etdrift.worker.tensors import cloned

# Between a product and its tap. Past this many, small differences grow until the replay shows nothing.
_MOST_OPERATORS = 8


class HalfReplays:
    def __init__(self) -> None:
        self._replays: dict[Node, Callable[[], Any]] = {}
        self._operators: dict[Node, int] = {}  # how many each replay runs in a row

    def get(self, node: Node) -> Callable[[], Any] | None:
        return self._replays.get(node)

    def forget(self, node: Node) -> None:
        """The node's value was replaced with the runtime's own."""
        self._replays.pop(node, None)

    def visit(self, node: Node, value: Any, values: Values) -> None:
        if node.op != "call_function":
            return
        in_half = isinstance(value, Tensor) and value.dtype == torch.float16 and node.target in _KERNELS
        earlier = {source: each for source in node.all_input_nodes if (each := self.get(source))}
        operators = 1 + max(map(self._operators.__getitem__, earlier), default=0)
        if not (in_half or earlier) or operators > _MOST_OPERATORS:
            return
        function: Any = _KERNELS[node.target] if in_half else node.target
        given = {source: values[source] for source in node.all_input_nodes}

        def argument(source: Node) -> Any:
            # A copy, since an operator may write to it.
            return cloned(earlier[source]() if source in earlier else given[source])

        def replay() -> Any:
            return function(*map_arg(node.args, argument), **map_arg(node.kwargs, argument))

        self._replays[node], self._operators[node] = functools.cache(replay), operators


def _matmul(left: Tensor, right: Tensor, bias: Tensor | None = None) -> Tensor:
    """The sum starts from the bias, and is rounded once for each term, as by a fused multiply-add."""
    if right.dim() == 1:
        return _matmul(left, right[:, None], bias).squeeze(-1)
    if left.dim() == 1:
        return _matmul(left[None], right, bias).squeeze(-2)
    batch = torch.broadcast_shapes(left.shape[:-2], right.shape[:-2])
    total = left.new_zeros(*batch, left.shape[-2], right.shape[-1])
    if bias is not None:
        total += bias
    wide = total.float()
    for column, row in zip(left.float().unbind(-1), right.float().contiguous().unbind(-2), strict=True):
        total.copy_(wide.addcmul_(column.unsqueeze(-1), row.unsqueeze(-2)))
        wide.copy_(total)
    return total


def _linear(rows: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return _matmul(rows, weight.t(), bias)


def _addmm(bias: Tensor, left: Tensor, right: Tensor, beta: float = 1, alpha: float = 1) -> Tensor:
    return _matmul(alpha * left, right, beta * bias)


def _convolution(
    image: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sequence[int] = (1,),
    padding: Sequence[int] = (0,),
    dilation: Sequence[int] = (1,),
    groups: int = 1,
) -> Tensor:
    """Of one or two dimensions. The kernel takes every channel of one pixel, and then the next pixel."""
    shape = (functional.conv1d if weight.dim() == 3 else functional.conv2d)(
        image.float(), weight.float(), None, stride, padding, dilation, groups
    ).shape
    if weight.dim() == 3:
        image, weight = image.unsqueeze(-2), weight.unsqueeze(-2)
        stride, padding, dilation = (1, *stride), (0, *padding), (1, *dilation)
    dilations, paddings, strides = ((each[0], each[-1]) for each in (dilation, padding, stride))
    patches = functional.unfold(image, (weight.shape[2], weight.shape[3]), dilations, paddings, strides)
    terms = patches.unflatten(-2, (groups, weight.shape[1], -1)).transpose(-3, -2).flatten(-3, -2)
    filters = weight.permute(0, 2, 3, 1).flatten(1).unflatten(0, (groups, -1))
    return _matmul(filters, terms, None if bias is None else bias.reshape(groups, -1, 1)).reshape(shape)


_aten = torch.ops.aten
_KERNELS: dict[Any, Callable[..., Tensor]] = {
    _aten.linear.default: _linear,
    _aten.addmm.default: _addmm,
    _aten.matmul.default: _matmul,
    _aten.mm.default: _matmul,
    _aten.bmm.default: _matmul,
    _aten.conv1d.default: _convolution,
    _aten.conv2d.default: _convolution,
}
