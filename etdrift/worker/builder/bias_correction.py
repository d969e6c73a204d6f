"""Shifts each layer's bias, so that its channels keep the means that they have in float.

This is the empirical bias correction of Nagel and others (2019). Generated scripts print this code.
"""

import copy
import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from operator import attrgetter
from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule, Interpreter, Node
from torch.utils._pytree import tree_leaves
from torchao.quantization.pt2e import PlaceholderObserver

from etdrift.worker.graphs import arguments_of, first_input, is_quantization, op_name, replace_parameter

# All samples go through the graph together, so each of them costs the memory of one call.
_MOST_SAMPLES = 32
Rounding = Callable[[Tensor], Tensor]


def correct_biases(prepared: GraphModule, samples: Sequence[Any]) -> None:
    """Call it after calibration. A sample holds one call's arguments, in the graph's order."""
    biases = own_biases(prepared)
    observers = {
        node.target: prepared.get_submodule(node.target)
        for node in prepared.graph.nodes
        if node.op == "call_module"
    }
    unchanged = dict.fromkeys(observers, lambda values: values)
    roundings = {name: _rounding_of(each) or unchanged[name] for name, each in observers.items()}
    wanted = channel_means(prepared, samples, stand_ins=unchanged)
    for layer, mean in channel_means(prepared, samples, wanted, roundings).items():
        bias = attrgetter(biases[layer])(prepared).detach()
        replace_parameter(prepared, biases[layer], bias - (mean - wanted[layer]).flatten())


def own_biases(module: GraphModule) -> dict[Node, str]:
    """The convolutions and linears whose bias nothing else reads, each with that bias's path."""
    found = {}
    for layer in module.graph.nodes:
        if re.fullmatch(r"linear|conv(_transpose)?\dd", op_name(layer)):
            node = arguments_of(layer)["bias"]
            while node and len(node.users) == 1 and (node.op == "call_module" or is_quantization(node)):
                node = first_input(node)
            if node and len(node.users) == 1 and node.op == "get_attr":
                found[layer] = str(node.target)
    return found


@torch.no_grad()
def channel_means(
    module: GraphModule,
    samples: Sequence[Any],
    wanted: Mapping[Node, Tensor] | None = None,
    stand_ins: Mapping[Any, Rounding] | None = None,
) -> dict[Node, Tensor]:
    """The mean output of each layer with a bias, in a shape that can be added to that output.

    With `wanted`, each output is then shifted to that mean, so the later layers see it as corrected.
    `stand_ins` take the place of submodules. Every sample starts from the model's first state.
    """
    count = min(len(samples), _MOST_SAMPLES)
    runs = [_Run(module, samples[at * len(samples) // count], stand_ins or {}) for at in range(count)]
    layers, means = own_biases(module), {}
    for node in module.graph.nodes:
        for run in runs:
            run.env[node] = run.run_node(node)
        if node in layers:
            means[node] = _mean(node, [run.env[node] for run in runs])
            if wanted:
                for run in runs:
                    run.env[node] -= means[node] - wanted[node]
        for run in runs:
            for done in run.user_to_last_uses.get(node, ()):
                del run.env[done]
    return means


def _mean(layer: Node, outputs: Sequence[Tensor]) -> Tensor:
    kernel_axes = 0 if op_name(layer) == "linear" else int(op_name(layer)[-2])
    shape = (outputs[0].shape[-1 - kernel_axes], *[1] * kernel_axes)
    total = torch.stack([each.float().sum_to_size(shape) for each in outputs]).sum(0)
    return (total * shape[0] / sum(map(torch.numel, outputs))).nan_to_num(0, 0, 0)


class _Run(Interpreter):
    """One call, which is advanced a node at a time, and writes to nothing that another call reads."""

    def __init__(self, module: GraphModule, sample: Any, stand_ins: Mapping[Any, Rounding]) -> None:
        super().__init__(module)
        self.args_iter, self._stand_ins = iter(copy.deepcopy(tree_leaves(sample))), stand_ins

    def get_attr(self, target: Any, args: Any, kwargs: Any) -> Any:
        value = self.fetch_attr(target)
        return value.clone() if type(value) is Tensor else value

    def call_module(self, target: Any, args: Any, kwargs: Any) -> Any:
        return (self._stand_ins.get(target) or self.fetch_attr(target))(*args, **kwargs)


def _rounding_of(observer: Any) -> Rounding | None:
    """None where the range is found at run time, and for a bias, whose 32 bits lose nothing."""
    if isinstance(observer, PlaceholderObserver) or observer.dtype == torch.int32:
        return None
    return partial(_rounded, observer, *observer.calculate_qparams())


def _rounded(observer: Any, scale: Tensor, zero_point: Tensor, values: Tensor) -> Tensor:
    shape = [-1 if axis == getattr(observer, "ch_axis", 0) else 1 for axis in range(values.dim())]
    scale, zero_point = scale.reshape(shape), zero_point.reshape(shape)
    steps = ((values / scale).round() + zero_point).clamp(observer.quant_min, observer.quant_max)
    return ((steps - zero_point) * scale).to(values.dtype)
