"""Finds the tensors whose channels can be rescaled together, with no change to the model's function."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from torch.fx import Graph, Node

from etdrift.worker.graphs import arguments_of, first_input, op_name, sizes_of

_CONVOLUTIONS = ("conv1d", "conv2d", "conv3d")
_NORMS = ("layer_norm", "rms_norm")
# These do not commute with a scale, so they need a multiplication beside them.
_ACTIVATIONS = ("hardswish", "hardtanh", "relu6", "gelu", "silu", "mish", "elu")
# For these, f(s * x) is s * f(x) when s is positive.
_HOMOGENEOUS = ("relu", "leaky_relu", "prelu", "dropout", "clone", "contiguous", "alias", "detach", "neg")
_JOINS = ("add", "sub", "maximum", "minimum")
_VIEWS = ("view", "reshape", "flatten", "unflatten", "squeeze", "unsqueeze")
_WINDOW = re.compile(r"(?:(?:adaptive_)?(?:max|avg)_pool|upsample_\w+?)(\d)d")


@dataclass
class ChannelGroup:
    """Its writers can divide each channel by some number, if its readers multiply by that number."""

    axes: dict[Node, int] = field(default_factory=dict)  # of each tensor, the one that has the channels
    writers: list[Node] = field(default_factory=list)
    readers: list[Node] = field(default_factory=list)

    @property
    def needs_multiplication(self) -> bool:
        return not all([*map(scaled_parameters, self.writers), *map(absorbs_scale, self.readers)])


def channel_groups(graph: Graph) -> Iterator[ChannelGroup]:
    seen: set[Node] = set()
    for node in graph.nodes:
        if (axis := _channel_axis(node)) is None:
            continue
        for source in (first_input(node), node):
            if source not in seen and len(sizes_of(source)) == len(sizes_of(node)):
                group = ChannelGroup()
                if _grow(group, source, axis) and group.readers:
                    seen.update(group.axes)
                    yield group


def scaled_parameters(writer: Node) -> list[Node]:
    """Those that have a factor of each output channel along their first axis. None may be shared."""
    if op_name(writer) == "mul":  # as in an RMS norm that is written out
        found = [each for each in writer.all_input_nodes if each.op == "get_attr"]
        found = found if [len(sizes_of(each)) for each in found] == [1] else []
    elif op_name(writer) in (*_CONVOLUTIONS, *_NORMS, "linear", "batch_norm"):
        arguments = arguments_of(writer)
        found = [each for name in ("weight", "bias") if (each := arguments.get(name))]
        is_plain = arguments["weight"] and (op_name(writer) not in _NORMS or len(sizes_of(found[0])) == 1)
        found = found if is_plain else []
    else:
        return []
    return found if all(map(_is_own_parameter, found)) else []


def absorbs_scale(reader: Node) -> bool:
    """Whether its weights can take a factor of each input channel."""
    return op_name(reader) in (*_CONVOLUTIONS, "linear") and _is_own_parameter(arguments_of(reader)["weight"])


def _is_own_parameter(node: Node) -> bool:
    return node.op == "get_attr" and len(node.users) == 1


def _channel_axis(node: Node) -> int | None:
    op, rank = op_name(node), len(sizes_of(node))
    if op in _CONVOLUTIONS:
        return rank - 1 - int(op[-2])
    if op == "mul" and (found := scaled_parameters(node)):
        return rank - 1 if sizes_of(found[0]) == sizes_of(node)[-1:] else None
    return {"batch_norm": 1, "linear": rank - 1, **dict.fromkeys(_NORMS, rank - 1)}.get(op)


def _grow(group: ChannelGroup, start: Node, start_axis: int) -> bool:
    """Adds every tensor that would be rescaled with `start`, and says whether all of them can be."""
    pending = [(start, start_axis)]
    while pending:
        node, axis = pending.pop()
        if node in group.axes:
            if group.axes[node] != axis:
                return False
            continue
        group.axes[node] = axis
        if (_channel_axis(node) == axis and scaled_parameters(node)) or op_name(node) in _ACTIVATIONS:
            group.writers.append(node)
        elif not (operands := _scaled_operands(node)):
            return False
        else:
            for operand in operands:
                axes = [at for at in range(len(sizes_of(operand))) if _result_axis(node, operand, at) == axis]
                if not axes:
                    return False
                pending.append((operand, axes[0]))
        for user in node.users:
            if _can_read(user, node, axis):
                group.readers.append(user)
            elif node in _scaled_operands(user) and (following := _result_axis(user, node, axis)) is not None:
                pending.append((user, following))
            elif op_name(user) != "sym_size" and "assert" not in op_name(user):
                return False
    return True


def _can_read(user: Node, node: Node, axis: int) -> bool:
    if user.op != "call_function" or user.args[:1] != (node,) or node in user.args[1:]:
        return False
    return (absorbs_scale(user) and _channel_axis(user) == axis) or op_name(user) in (*_ACTIVATIONS, *_NORMS)


def _scaled_operands(node: Node) -> list[Node]:
    """The operands that must be rescaled, for the result to be."""
    op, tensors = op_name(node), [each for each in node.args[:2] if isinstance(each, Node)]
    if node.op != "call_function" or not tensors or scaled_parameters(node):
        return []
    if op in _JOINS:
        return tensors if tensors[1:] else []
    if op == "mul":  # by a gate or a number
        whole = [each for each in tensors if sizes_of(each) == sizes_of(node)]
        return whole[:1] if len(set(tensors)) == len(tensors) else []
    return [first_input(node)]


def _result_axis(node: Node, operand: Node, axis: int) -> int | None:
    """Where the channels along an operand's axis are in the result, if a factor of each passes through."""
    op, before, after = op_name(node), sizes_of(operand), sizes_of(node)
    rank, found = len(before), None
    if op in (*_HOMOGENEOUS, *_JOINS, "mul"):
        found = axis + len(after) - rank
    elif window := _WINDOW.fullmatch(op):
        found = axis if axis < rank - int(window[1]) else None
    elif op == "pad":
        arguments = arguments_of(node)
        found = axis if axis < rank - len(arguments["pad"]) // 2 and not arguments["value"] else None
    elif op in ("mean", "sum", "amax") and (reduced := arguments_of(node).get("dim")):
        dims = {each % rank for each in reduced}
        dropped = sum(each < axis for each in dims) if len(after) < rank else 0
        found = None if axis in dims else axis - dropped
    elif op == "permute":
        found = [each % rank for each in arguments_of(node)["dims"]].index(axis)
    elif op == "transpose":
        first, second = (arguments_of(node)[name] % rank for name in ("dim0", "dim1"))
        found = {first: second, second: first}.get(axis, axis)
    elif op in _VIEWS:
        ends = ((at, after[at], math.prod(after[:at])) for at in range(len(after)))
        found = next((at for at, *place in ends if place == [before[axis], math.prod(before[:axis])]), None)
    return found if found is not None and after[found : found + 1] == [before[axis]] else None
