"""The tensors in a program's arenas, each with the layer that writes it."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import accumulate
from typing import Any

from torch.export import ExportedProgram
from torch.fx import Node

from etdrift.pte.program import Fill, Method, PlannedTensor
from etdrift.results import TensorRow
from etdrift.worker import compat
from etdrift.worker.graphs import (
    all_outputs,
    first_input,
    is_getitem,
    is_quantization,
    layer_name,
    qualified_op,
    user_inputs,
)

Place = tuple[int, int]  # an arena, and an offset in it
Writers = Mapping[Place, list[str]]  # the layers that write there, in turn
# A large model has thousands of tensors. Those at the peak and then the largest are kept.
_MOST_TENSORS = 40


def writers_of(program: ExportedProgram) -> Writers:
    """Takes a program whose memory is planned. The file has no names, so they are matched by place."""
    found, seen = defaultdict[Place, list[str]](list), set[int]()
    inputs = set(user_inputs(program))
    for node in program.graph.nodes:
        if qualified_op(node) in ("alloc", "view") or node.op == "output":
            continue
        for position, spec in enumerate(compat.leaves(node.meta.get("spec"))):
            if getattr(spec, "mem_offset", None) is not None and id(spec) not in seen:
                seen.add(id(spec))
                found[spec.mem_id, spec.mem_offset].append(
                    f"input {node.name}" if node in inputs else _writer(node, position)
                )
    return dict(found)


def _writer(node: Node, position: int) -> str:
    """A conversion to or from integers belongs to the layer whose result it converts."""
    if is_getitem(node):
        return _writer(first_input(node), node.args[1])  # type: ignore[arg-type]
    if qualified_op(node) == "executorch_call_delegate":
        lowered: Any = getattr(node.graph.owning_module, str(first_input(node).target))
        if isinstance(result := all_outputs(lowered.original_module)[position], Node):
            return _writer(result, 0)
    if node.op == "placeholder":
        return f"input {node.name}"
    return (
        _writer(first_input(node), 0) if is_quantization(node) and node.all_input_nodes else layer_name(node)
    )


def tensor_rows(method: Method, writers: Writers, wrapper_prefix: str) -> Iterator[TensorRow]:
    """Those that are live at the peak come first."""
    last = max(0, len(method.body.instructions) - 1)
    waiting = {place: iter(names) for place, names in writers.items()}

    def row(tensor: PlannedTensor) -> TensorRow:
        layer = next(waiting.get(tensor.place, iter(())), tensor.origin).removeprefix(wrapper_prefix)
        first, end = (min(max(each, 0), last) for each in (tensor.first, tensor.last))
        shape = f"{tensor.spec.dtype}{list(tensor.spec.sizes)}"
        return TensorRow(method.name, layer, shape, tensor.spec.nbytes, *tensor.place, first, end)

    own = (each for each in method.planned if each.fill is Fill.WRITTEN and each.spec.nbytes)
    rows = [row(each) for each in sorted(own, key=lambda each: each.first)]
    changes = [0] * (last + 2)
    for each in rows:
        changes[each.first_instruction] += each.bytes
        changes[each.last_instruction + 1] -= each.bytes
    live = list(accumulate(changes))
    peak = live.index(max(live))
    rows = [replace(each, at_peak=each.first_instruction <= peak <= each.last_instruction) for each in rows]
    rows.sort(key=lambda each: (not each.at_peak, -each.bytes))
    return (each for position, each in enumerate(rows) if each.at_peak or position < _MOST_TENSORS)
