"""Chooses the tensors to tap, so that tapping them does not change what the backend computes."""

import math
import time
from collections import Counter, deque
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

from torch.export import ExportedProgram
from torch.fx import Node

from etdrift.worker.graphs import (
    QuantParams,
    all_outputs,
    dequantize_params,
    downstream_of,
    first_input,
    is_quantization,
    is_random,
    layer_name,
    module_path,
    op_name,
    quantize_params,
    reached_from,
    tensor_of,
    user_inputs,
    user_outputs,
)

# Backends drop these when they keep shape and dtype, and then refuse one value as two outputs.
_NO_OPS = frozenset(
    {"clone", "alias", "detach", "dropout", "contiguous", "to", "_to_copy", "type_as", "lift_fresh_copy"}
    | {"view", "view_as", "_unsafe_view", "reshape", "flatten", "squeeze", "expand", "slice", "repeat"}
    | {"split", "split_with_sizes", "chunk", "cat"}
)
_MOVES = _NO_OPS | {"unsqueeze", "unflatten", "permute", "transpose", "t", "select", "unbind"}
_CLAMPS = frozenset({"relu", "relu6", "hardtanh", "clamp"})
_ABSORB_CLAMPS = ("conv", "linear", "addmm", "batch_norm", "add", "sub", "mul", "max_pool", "avg_pool")
_MOST_BUILDS = 32

T = TypeVar("T")


class Write(NamedTuple):
    target: str  # a buffer or an input
    node: Node  # as the graph returns it, which for a quantized value is dequantized


@dataclass(frozen=True)
class Tap:
    node: Node
    producer: Node  # the operator that it is named after
    position: int
    layer: str
    op: str
    occurrence: int
    qparams: QuantParams | None
    outputs: tuple[int, ...]  # the real outputs that already carry its value
    segment: tuple[Node, ...]  # the nodes between it and the taps that feed it, itself included
    upstream: tuple[int, ...]
    fused: tuple[str, ...]
    write: Write | None = None
    hidden: tuple[tuple[Node, str], ...] = ()  # nodes of the segment whose taps were left out, with layers

    @property
    def returned(self) -> Node:
        """What a tapped build adds to its outputs."""
        return self.write.node if self.write else self.node

    @property
    def operators(self) -> set[str]:
        return set(map(op_name, _computing(self.segment)))

    @property
    def random(self) -> bool:
        return any(map(is_random, self.segment))

    @property
    def nbytes(self) -> int:
        tensor = tensor_of(self.node)
        return 0 if tensor is None else math.prod(map(_example_size, tensor.shape)) * tensor.element_size()


def select_taps(
    program: ExportedProgram,
    wrapper_prefix: str,
    sparse: bool = False,
    with_writes: bool = True,
    hidden: Collection[Node] = (),
) -> list[Tap]:
    """`program` is functional. A `sparse` choice leaves out moves, and float tensors inside a module."""
    graph, signature = program.graph, program.graph_signature
    written = signature.buffers_to_mutate.values()
    mutated = {name for name, buffer in signature.inputs_to_buffers.items() if buffer in written}
    unsteady = (node for node in graph.nodes if node.name in mutated or is_random(node))
    varying = downstream_of(graph, [*user_inputs(program), *unsteady])
    carried: dict[Node, list[int]] = {}
    for index, node in enumerate(user_outputs(program)):
        if isinstance(node, Node):
            carried.setdefault(_origin(node), []).append(index)
    writes = {
        _origin(node): Write(spec.target, node)
        for node, spec in zip(all_outputs(program), signature.output_specs, strict=True)
        if spec.target and isinstance(node, Node)
    }

    def wanted(node: Node) -> bool:
        if node in writes:
            return with_writes and node.op == "call_function"
        return node in varying and _tappable(node) and not (sparse and _minor(node))

    chosen = [node for node in graph.nodes if node in carried or wanted(node)]
    layers = {node: layer_name(_producer(node), wrapper_prefix) for node in chosen}
    positions = {node: at for at, node in enumerate(each for each in chosen if each not in hidden)}
    seen: Counter[tuple[str, str]] = Counter()
    taps = []
    for node in chosen:
        producer = _producer(node)
        layer, op = layers[node], op_name(producer)
        if producer is not node and (producer.op == "placeholder" or is_quantization(producer)):
            op = "quantize"
        seen[layer, op] += 1
        if node in hidden:
            continue
        feeding = reached_from(node, lambda each: each in positions or each not in varying)
        segment = tuple(sorted({node, *(feeding & varying) - positions.keys()}))
        fused = dict.fromkeys(layer_name(each, wrapper_prefix) for each in _computing(segment))
        taps.append(
            Tap(
                node=node,
                producer=producer,
                position=positions[node],
                layer=layer,
                op=op,
                occurrence=seen[layer, op] - 1,
                qparams=quantize_params(node),
                outputs=tuple(carried.get(node, ())),
                segment=segment,
                upstream=tuple(sorted(positions[each] for each in feeding & positions.keys())),
                fused=tuple(name for name in fused if name != layer),
                write=writes.get(node),
                hidden=tuple((each, layers[each]) for each in segment if each in hidden),
            )
        )
    return taps


def _computing(segment: Sequence[Node]) -> list[Node]:
    calls = (each for each in segment if each.op == "call_function" and not is_quantization(each))
    return [each for each in calls if op_name(each) not in _MOVES]


def within_budget(taps: Sequence[Tap], budget_bytes: int) -> Iterator[list[Tap]]:
    """Splits the taps over as many builds as it takes to keep each one's tensors within the budget."""
    group: list[Tap] = []
    total = 0
    for tap in taps:
        size = 0 if tap.outputs else tap.nbytes
        if group and size and total + size > budget_bytes:
            yield group
            group, total = [], 0
        group.append(tap)
        total += size
    if group:
        yield group


def harmless_subset(candidates: list[T], is_harmless: Callable[[list[T]], bool], seconds: float) -> list[T]:
    """The taps that can stay, when all together change the outputs.

    It tries halves before quarters, so that a search which runs out of time has already kept most of them.
    """
    deadline = time.monotonic() + seconds
    kept: list[T] = []
    pending = deque(halves(candidates))
    for _ in range(_MOST_BUILDS):
        if not pending or time.monotonic() > deadline:
            break
        part = pending.popleft()
        if is_harmless([*kept, *part]):
            kept += part
        else:
            pending += halves(part)
    return kept


def halves(items: list[T]) -> list[list[T]]:
    middle = len(items) // 2
    return [items[:middle], items[middle:]] if middle else []


def _tappable(node: Node) -> bool:
    tensor = tensor_of(node)
    if tensor is None or node.op != "call_function" or not node.users or _origin(node) is not node:
        return False
    if not all(map(_example_size, tensor.shape)):  # empty, or of a size that depends on the data
        return False
    if is_quantization(node):
        # Making a dequantize an output breaks XNNPACK's layout pass.
        return quantize_params(node) is not None
    return tensor.is_floating_point() and not _inside_fusion(node)


def _inside_fusion(node: Node) -> bool:
    users = list(_real_users(node))
    if any(map(quantize_params, users)):
        return True
    if len(users) != 1:
        return False
    op, user = op_name(node), op_name(users[0])
    if user == "batch_norm":
        return op.startswith(("conv", "linear"))
    if op in ("pad", "constant_pad_nd"):
        return user.startswith(("conv", "max_pool", "avg_pool"))
    return user in _CLAMPS and op.startswith(_ABSORB_CLAMPS)


def _real_users(node: Node) -> Iterator[Node]:
    for user in node.users:
        if _is_no_op(user) and first_input(user) is node:
            yield from _real_users(user)
        elif user.meta.get("val") is not None or user.op == "output":
            yield user


def _minor(node: Node) -> bool:
    if op_name(_producer(node)) in _MOVES:
        return True
    # What is quantized next must stay a tap: its last bit decides a rounding.
    inside = all(module_path(user) == module_path(node) and not is_quantization(user) for user in node.users)
    return inside and not is_quantization(node)


def _origin(node: Node) -> Node:
    """The first node that holds this one's value, whether quantized or not."""
    node = _before_no_ops(node)
    if dequantize_params(node):
        return _origin(first_input(node))
    if qparams := quantize_params(node):
        source = _before_no_ops(first_input(node))
        if dequantize_params(source) == qparams:
            return _origin(source)
    return node


def _producer(node: Node) -> Node:
    return _before_no_ops(first_input(node)) if quantize_params(node) else node


def _before_no_ops(node: Node) -> Node:
    while _is_no_op(node):
        node = first_input(node)
    return node


def _is_no_op(node: Node) -> bool:
    if node.op != "call_function" or not node.all_input_nodes:
        return False
    result, source = tensor_of(node), tensor_of(first_input(node))
    if result is None or source is None:
        return False
    if (str(result.shape), result.dtype) != (str(source.shape), source.dtype):
        return False
    if op_name(node) == "permute":
        order: Any = node.args[1]
        return [axis % result.dim() for axis in order] == list(range(result.dim()))
    return op_name(node) in _NO_OPS


def _example_size(size: Any) -> int:
    return size if isinstance(size, int) else int(size.node.hint or 0)
