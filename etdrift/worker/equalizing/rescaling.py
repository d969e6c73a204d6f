"""Chooses a factor for each channel, and moves it into the weights around it.

As in SmoothQuant (Xiao and others, 2022), the factor is a power of the channel's largest value.
"""

from collections.abc import Callable
from operator import attrgetter
from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule, Node
from torchao.quantization.pt2e import PerChannelMinMaxObserver

from etdrift.worker.equalizing.groups import (
    ChannelGroup,
    absorbs_scale,
    channel_groups,
    scaled_parameters,
)
from etdrift.worker.graphs import arguments_of, first_input, module_path, replace_parameter, sizes_of

# A power of 1 suits the activations best, and 0 the reader's weights.
_POWERS = (0.25, 0.5, 0.75, 1.0)
# Of the median channel's range. A channel that calibration found nearly dead may wake up on other data.
_LEAST_RANGE = 0.05
_PEAK_TO_RMS = 4
# A multiplication costs time, so it must gain more. With 6 dB, MobileNetV3-small ends 5 dB worse.
_LEAST_GAIN_DB, _LEAST_GAIN_WITH_MULTIPLICATION_DB = 0.5, 2.0


def equalize(
    module: GraphModule, calibrate: Callable[[GraphModule], Any], per_channel: bool, raised_to: str | None
) -> list[str]:
    """Works in place. `calibrate` runs the calibration samples, and `per_channel` is about the weights.

    A layer that no factor passes through may get a multiplication before or after it, if it can be
    `raised_to` "int16" or "float". The result has the paths of those layers.
    """
    groups = [each for each in channel_groups(module.graph) if raised_to or not each.needs_multiplication]
    ranges = _observed_ranges(module, groups, calibrate)
    chosen = [(each, _best_factors(module, each, ranges, per_channel)) for each in groups]
    wrapped: dict[Node, str] = {}
    for group, factors in chosen:
        if factors is not None:
            _rescale(module, group, factors, wrapped)
    if raised_to == "int16":
        _keep_from_folding(module, wrapped)
    module.recompile()
    return list(wrapped.values())


def _observed_ranges(
    module: GraphModule, groups: list[ChannelGroup], calibrate: Callable[[GraphModule], Any]
) -> dict[Node, tuple[Tensor, Tensor]]:
    """For each reader, the lowest and the highest value of each channel that it reads."""
    graph, calls = module.graph, {}
    for group in groups:
        for reader in group.readers:
            observer = PerChannelMinMaxObserver(group.axes[first_input(reader)])
            module.add_submodule(name := f"range_of_{reader.name}", observer)
            with graph.inserting_before(reader):
                calls[reader] = observer, name, graph.call_module(name, (first_input(reader),))
    module.recompile()
    calibrate(module)
    for _, name, call in calls.values():
        graph.erase_node(call)
        module.delete_submodule(name)
    return {
        reader: (observer.min_val.clamp(max=0), observer.max_val.clamp(min=0))
        for reader, (observer, _, _) in calls.items()
    }


def _best_factors(
    module: GraphModule, group: ChannelGroup, ranges: dict[Node, tuple[Tensor, Tensor]], per_channel: bool
) -> Tensor | None:
    """None if rescaling does not pay."""
    peaks = torch.stack([bound.abs() for each in group.readers for bound in ranges[each]]).amax(0)
    if not (peaks.isfinite().all() and peaks.any()):
        return None
    typical = peaks[peaks > 0].median()
    relative = (peaks / typical).clamp(min=_LEAST_RANGE)

    def noise_db(factors: Tensor) -> float:
        each_reader = (
            _noise_db(_grouped_weight(module, each, len(peaks)), *ranges[each], factors, per_channel)
            for each in group.readers
        )
        return sum(each_reader) / len(group.readers)

    best = min((relative**power for power in _POWERS), key=noise_db)
    least = _LEAST_GAIN_WITH_MULTIPLICATION_DB if group.needs_multiplication else _LEAST_GAIN_DB
    return best if noise_db(torch.ones_like(best)) - noise_db(best) >= least else None


def _noise_db(weight: Tensor, low: Tensor, high: Tensor, factors: Tensor, per_channel: bool) -> float:
    """An estimate of what rounding a reader's input and weights adds to its average output channel."""
    by_input = (len(weight), 1, -1, 1)
    weight = weight * factors.reshape(by_input)
    input_step = ((high / factors).max() - (low / factors).min()) / 255
    weight_steps = (weight.abs().amax((2, 3)) if per_channel else weight.abs().max()) / 127
    sizes = (torch.maximum(high, -low) / factors / _PEAK_TO_RMS).reshape(by_input)
    from_input = input_step**2 * weight.square().sum((2, 3))
    from_weights = weight_steps**2 * sizes.square().sum((2, 3)) * weight.shape[3]
    return float(10 * (from_input + from_weights).clamp(min=1e-30).log10().mean())


def _grouped_weight(module: GraphModule, reader: Node, channels: int) -> Tensor:
    """By group, output channel, input channel and position. Other readers take each channel by itself."""
    if not absorbs_scale(reader):
        return torch.ones(channels, 1, 1, 1)
    weight: Tensor = attrgetter(arguments_of(reader)["weight"].target)(module).detach()
    groups = channels // weight.shape[1]
    return weight.reshape(groups, len(weight) // groups, weight.shape[1], -1)


def _rescale(module: GraphModule, group: ChannelGroup, factors: Tensor, wrapped: dict[Node, str]) -> None:
    for reader in group.readers:
        if absorbs_scale(reader):
            weight = _grouped_weight(module, reader, len(factors))
            path = arguments_of(reader)["weight"].target
            replace_parameter(module, path, weight * factors.reshape(len(weight), 1, -1, 1))
        else:
            source = first_input(reader)
            axis = group.axes[source if source in group.axes else first_input(source)]
            with module.graph.inserting_before(reader):
                reader.update_arg(0, _multiplied(module, source, factors, axis, reader, wrapped))
    for writer in group.writers:
        for parameter in scaled_parameters(writer):
            values = attrgetter(path := str(parameter.target))(module).detach()
            replace_parameter(module, path, values.reshape(len(factors), -1) / factors[:, None])
        if not scaled_parameters(writer):
            users = list(writer.users)
            with module.graph.inserting_before(writer.next):
                product = _multiplied(module, writer, 1 / factors, group.axes[writer], writer, wrapped)
            for user in users:
                user.replace_input_with(writer, product)


def _multiplied(
    module: GraphModule, source: Node, factors: Tensor, axis: int, layer: Node, wrapped: dict[Node, str]
) -> Node:
    """The layer and its multiplications become one module, by whose path a quantizer can select them."""
    if layer not in wrapped:
        path = wrapped[layer] = f"{module_path(layer)}.equalized_{len(wrapped)}".removeprefix(".")
        stack = layer.meta.get("nn_module_stack", {})
        layer.meta["nn_module_stack"] = {**stack, path: (path, "torch.nn.modules.module.Module")}
    shape = [-1 if at == axis else 1 for at in range(len(sizes_of(source)))]
    name = f"factors_{'after' if source is layer else 'before'}_{layer.name}"
    module.register_buffer(name, factors.reshape(shape).to(source.meta["val"].dtype))
    product = module.graph.call_function(torch.ops.aten.mul.Tensor, (source, module.graph.get_attr(name)))
    product.meta = {**layer.meta, "val": source.meta["val"]}
    return product


def _keep_from_folding(module: GraphModule, wrapped: dict[Node, str]) -> None:
    """Arm's quantizer folds a factor back into the convolution before it. Its lowering drops this clone."""
    for layer in wrapped:
        if module_path(product := first_input(layer)) == module_path(layer):
            with module.graph.inserting_before(product):
                clone = module.graph.call_function(torch.ops.aten.clone.default, product.args[:1])
            clone.meta = dict(product.meta)
            product.update_arg(0, clone)
