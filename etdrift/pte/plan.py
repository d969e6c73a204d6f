"""A program's memory plan: its faults, found without running it, and the writes that it allows."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from etdrift.pte.kernels import shortfall
from etdrift.pte.lifetimes import BEFORE_START, Occupancy
from etdrift.pte.program import Action, Fill, Instruction, Method, PlannedTensor, Program, TensorSpec

_VIEW = "executorch_prim::et_view"
# Their kernels leave their operands alone, unless the name ends in an underscore.
_FUNCTIONAL = ("aten::", "dim_order_ops::", "quantized_decomposed::")
# Where `share_mutable_buffers` puts the buffers that a program's methods share.
_SHARED_ARENA = 2


@dataclass(frozen=True)
class PlanFault:
    code: str
    message: str


def check_plan(program: Program) -> list[PlanFault]:
    checks = {
        "outside_arena": _outside_arenas,
        "overlap": _overlaps,
        "never_written": _never_written,
        "result_too_small": _small_results,
    }
    return [
        PlanFault(code, f"{method.name}: {message}")
        for method in program.methods.values()
        for code, check in checks.items()
        for message in dict.fromkeys(check(method))
    ]


def _outside_arenas(method: Method) -> Iterator[str]:
    for tensor in method.planned:
        size = method.arenas.get(tensor.arena)
        if size is None:
            yield f"{describe_tensor(tensor)} is in arena {tensor.arena}, which the method does not have"
        elif tensor.end > size:
            yield f"{describe_tensor(tensor)} ends outside arena {tensor.arena}, which has {size:,} bytes"


def _overlaps(method: Method) -> Iterator[str]:
    """Replays the writes, and reports the first that hits each tensor that is still needed."""
    occupancy = Occupancy()
    for tensor in sorted(method.planned, key=lambda tensor: tensor.first):
        for victim in occupancy.write(tensor):
            if tensor.fill is Fill.WRITTEN and victim.last >= tensor.first:
                yield (
                    f"{describe_tensor(tensor)} overlaps {describe_tensor(victim)} in arena {tensor.arena}, "
                    "while both are live"
                )


def _never_written(method: Method) -> Iterator[str]:
    for tensor in method.planned:
        if tensor.fill is Fill.NEVER:
            yield (
                f"{describe_tensor(tensor)} is a view of a branch's result, but is planned where that result "
                "never goes. Lower with ExecutorchBackendConfig(remove_view_copy=False)"
            )


def _small_results(method: Method) -> Iterator[str]:
    body = method.body
    outputs = {value: f"output {position}, " for position, value in enumerate(body.outputs)}
    for index, kernel in enumerate(body.instructions):
        operands, results = body.operands_and_results(kernel)
        if kernel.action is Action.KERNEL and operands and results:
            planned = body.tensors[results[0]].spec
            if need := shortfall(kernel.name, body.specs(operands), planned.sizes):
                yield (
                    f"{outputs.get(results[0], '')}the result of {kernel.name} (instruction {index}) "
                    f"is planned as {_shape(planned)}, but its operands can give {need}"
                )


def describe_tensor(tensor: PlannedTensor) -> str:
    return f"{tensor.origin} [{_shape(tensor.spec)}, bytes {tensor.offset:,} to {tensor.end:,}]"


def _shape(spec: TensorSpec) -> str:
    return f"{spec.dtype} {'up to ' if spec.dynamic else ''}{spec.sizes}"


class ArenaRange(NamedTuple):
    arena: int
    offset: int
    size: int


def shared_arena(program: Program) -> int | None:
    sizes = {method.arenas.get(_SHARED_ARENA) for method in program.methods.values()}
    return _SHARED_ARENA if len(program.methods) > 1 and len(sizes) == 1 and all(sizes) else None


class WritePlan:
    """Which bytes of its arenas a method may change, instruction by instruction, and what lies where."""

    def __init__(self, method: Method) -> None:
        self._method, self._body = method, method.body

    def scratch(self, shared: int | None) -> list[ArenaRange]:
        """The bytes that hold no state, and so may be overwritten between calls."""
        inputs, kept = set(self._body.inputs), defaultdict[int, list[PlannedTensor]](list)
        for each in self._method.planned:
            is_buffer = each.first == BEFORE_START and each.value not in inputs
            if is_buffer or each.fill is Fill.INHERITED:
                kept[each.arena].append(each)
        return [
            span
            for arena, size in self._method.arenas.items()
            if arena != shared
            for span in _gaps(arena, size, kept[arena])
        ]

    def allowed_writes(self, written_inputs: Collection[int]) -> list[list[ArenaRange]]:
        """`written_inputs` are the positions of those that the model itself writes to."""
        body, arenas = self._body, self._method.arenas
        constant = {value for at, value in enumerate(body.inputs) if at not in written_inputs}
        seen, bases, allowed = set(body.inputs), dict[int, int](), []
        for instruction in body.instructions:
            tensors = body.tensors_in(instruction.args)
            if instruction.name.startswith(_VIEW) and tensors:
                bases[tensors[-1]] = bases.get(tensors[0], tensors[0])
            # The file does not say which of a delegate's tensors are results, but those are new.
            written = {value for value in tensors if value not in seen or not _is_functional(instruction)}
            if instruction.action is Action.KERNEL:
                written.update(body.tensors_in(instruction.args[-1:]))
            seen.update(tensors)
            changed = sorted({bases.get(value, value) for value in written} - constant)
            spans = [(body.tensors[value].place, body.tensors[value].spec.nbytes) for value in changed]
            placed = [ArenaRange(*place, size) for place, size in (*spans, *instruction.scratch) if place]
            allowed.append([each for each in placed if each.offset + each.size <= arenas.get(each.arena, -1)])
        return allowed

    def input_at(self, arena: int, offset: int, instruction: int) -> int | None:
        """The position of the input that lies there, if the instruction takes it."""
        taken = self._body.tensors_in(self._body.instructions[instruction].args)
        found = self.live_at(arena, offset, instruction)
        inputs = self._body.inputs
        return inputs.index(found.value) if found and found.value in inputs and found.value in taken else None

    def result_before(self, arena: int, offset: int, instruction: int | None) -> PlannedTensor | None:
        """The last tensor that starts at or below the offset. With an instruction, only its results count."""
        below = (
            each
            for each in self._method.planned
            if each.arena == arena and each.offset <= offset and instruction in (None, each.first)
        )
        return max(below, key=lambda each: each.end, default=None)

    def live_at(self, arena: int, offset: int, instruction: int) -> PlannedTensor | None:
        for each in self._method.planned:
            is_live = each.first < instruction <= each.last
            if is_live and each.arena == arena and each.offset <= offset < each.end:
                return each
        return None


def _is_functional(instruction: Instruction) -> bool:
    operator = instruction.name.partition(".")[0]
    return instruction.action is Action.DELEGATE or (
        operator.startswith(_FUNCTIONAL) and not operator.endswith("_")
    )


def _gaps(arena: int, size: int, tensors: Iterable[PlannedTensor]) -> Iterator[ArenaRange]:
    start = 0
    for offset, end in [*sorted((min(each.offset, size), each.end) for each in tensors), (size, size)]:
        if offset > start:
            yield ArenaRange(arena, start, offset - start)
        start = max(start, end)
