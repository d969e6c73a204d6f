"""Cuts a method at its delegates, so that a runtime which lacks them can still run the kernels between.

The new program has a method for each run of kernels, which takes the arenas and returns them. So every
tensor lies where the plan put it, and whoever stands in for a delegate reads and writes it there.
Flatbuffers point forward, so the new tables go in front of the old bytes and refer into them.
"""

import struct
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby

import flatbuffers
import numpy as np

from etdrift.errors import NotSimulatedError
from etdrift.pte.flatbuffer import CorruptProgramError, Table
from etdrift.pte.program import (
    SCALAR_TYPES,
    Action,
    ArenaOffset,
    Delegate,
    Method,
    MethodBody,
    TensorSpec,
    TensorValue,
)
from etdrift.pte.reader import Storage

# The name of an added method that returns the freshly loaded arenas, and then `StagedMethod.constants`.
INITIAL = "initial"
_VIEW = "executorch_prim::et_view.default"
# Arm's compiler script swaps these for kernels that compute the same with Helium instructions.
_SAME_ON_THE_HOST = {
    f"cortex_m::{name}": f"quantized_decomposed::{name}"
    for name in ("quantize_per_tensor", "dequantize_per_tensor")
}
_TENSOR = 5  # in the union KernelTypes
_ALIGNMENT = 128
_LARGEST_ARENA = (1 << 31) - 1  # each becomes a tensor, whose sizes have 32 bits
_HEADER = struct.Struct("<4sIQQ8x")


@dataclass(frozen=True)
class DelegateCall:
    delegate: Delegate
    values: tuple[int, ...]  # its inputs, then its outputs


@dataclass(frozen=True)
class StagedMethod:
    program: bytes
    steps: Sequence[str | DelegateCall]  # a name is a method of `program`
    arenas: Mapping[int, int]
    tensors: Mapping[int, TensorValue]  # by value; one with no place is a constant
    constants: tuple[int, ...]  # the values with no place that a delegate reads or the method returns
    kernels: frozenset[str]


def stage_method(data: bytes, method: Method) -> StagedMethod:
    """`data` is the program that has this method."""
    storage, body = Storage(memoryview(data)), method.body
    plan = next(each for each in storage.root.children(1) if each.text(0) == method.name)
    _require_stageable(body)
    writer = _Writer(storage, plan)
    tensors, arenas = dict(body.tensors), {arena: size for arena, size in method.arenas.items() if size}
    views = {each.args[-1]: each.args[0] for each in body.instructions if each.name == _VIEW}
    # What the caller of a real runtime would allocate gets an arena of its own.
    spare, unplanned = len(method.arenas) + 1, []
    for value, tensor in body.tensors.items():
        if not (tensor.place or tensor.stored or value in views):
            tensors[value] = replace(tensor, place=ArenaOffset(spare, arenas.get(spare, 0)))
            arenas[spare] = _aligned(arenas.get(spare, 0) + tensor.spec.nbytes + 1)
            unplanned.append(value)
    if max(arenas.values(), default=0) > _LARGEST_ARENA:
        raise NotSimulatedError("an arena of 2 GiB or more")
    for value in unplanned:
        writer.redefine(value, tensors[value])
    for view, base in views.items():
        tensors[view] = replace(tensors[view], place=tensors[base].place)
        writer.redefine(view, tensors[view], like=base)

    tables = [table for chain in plan.children(5) for table in chain.children(2)]
    pairs = zip(body.instructions, tables, strict=True)
    executed = [pair for pair in pairs if pair[0].action is not Action.FREE and pair[0].name != _VIEW]
    delegates, steps, runs = iter(method.delegates), list[str | DelegateCall](), {}
    for action, group in groupby(executed, lambda pair: pair[0].action):
        if action is Action.DELEGATE:
            steps += [DelegateCall(next(delegates), instruction.args) for instruction, _ in group]
        else:
            steps.append(step := f"kernels{len(steps)}")
            runs[step] = [table for _, table in group]
    read = [
        *body.outputs,
        *(value for step in steps if isinstance(step, DelegateCall) for value in step.values),
    ]
    constants = tuple(
        value for value in dict.fromkeys(read) if value not in tensors or not tensors[value].place
    )
    kernels = (each.name.partition(".") for each, _ in executed if each.action is Action.KERNEL)
    return StagedMethod(
        writer.finish(runs, arenas, constants),
        steps,
        arenas,
        tensors,
        constants,
        frozenset(_SAME_ON_THE_HOST.get(op, op) + dot + overload for op, dot, overload in kernels),
    )


def _require_stageable(body: MethodBody) -> None:
    """Only the arenas pass from one run of kernels to the next, so a method may have no other state."""
    if body.has_control_flow:
        raise NotSimulatedError("control flow on the CPU")
    if any(tensor.spec.dynamic for tensor in body.tensors.values()):
        raise NotSimulatedError("dynamic shapes")
    tensors_and_lists = {*body.tensors, *body.lists}
    for index, each in enumerate(body.instructions):
        if each.name == _VIEW and not (each.args and {each.args[0], each.args[-1]} <= body.tensors.keys()):
            raise CorruptProgramError(f"instruction {index} is a view, and does not take and return a tensor")
        if each.action is Action.KERNEL and each.args and each.args[-1] not in tensors_and_lists:
            raise NotSimulatedError(f"{each.name}, whose result is no tensor")


def _aligned(size: int) -> int:
    return size + -size % _ALIGNMENT


class _Writer:
    """Field numbers are those of ExecuTorch's program.fbs. An `int` here is one of the builder's offsets."""

    def __init__(self, storage: Storage, plan: Table) -> None:
        self._storage, self._plan = storage, plan
        old = bytes(storage.root.buffer.data)
        self._builder = flatbuffers.Builder(len(old) + 4096)
        self._builder.Prep(_ALIGNMENT, len(old))
        self._old_start: int = self._builder.CreateByteVector(old) - 4
        self._old_values = plan.children(2)
        self._values = [self._old(each.position) for each in self._old_values]
        self._data_indices: dict[int, int] = {}

    def redefine(self, value: int, tensor: TensorValue, like: int | None = None) -> None:
        """Replaces a value. A tensor that is in no arena gets the data of the constant numbered `like`."""
        if like is not None and not tensor.place:
            base = self._old_values[like].child(1)
            assert base is not None
            self._data_indices[value] = self._data_indices.get(like) or base.number(5, "I")
            if not self._data_indices[value]:
                raise NotSimulatedError("a view of a constant that is stored outside the program")
        self._values[value] = self._tensor(tensor.spec, tensor.place, self._data_indices.get(value, 0))

    def finish(
        self, runs: Mapping[str, Sequence[Table]], arenas: Mapping[int, int], constants: Sequence[int]
    ) -> bytes:
        builder, root = self._builder, self._storage.root
        whole = list(range(len(self._values), len(self._values) + len(arenas)))
        for arena, size in arenas.items():
            self._values.append(self._tensor(TensorSpec("uint8", 1, (size,), (0,)), ArenaOffset(arena, 0)))
        shared = {
            2: self._tables(self._values),
            6: self._tables([self._operator(each) for each in self._plan.children(6)]),
            7: self._tables([]),
            8: self._numbers([arenas.get(arena, 0) for arena in range(max(arenas, default=0) + 1)], "<i8"),
        }

        def method(name: str, instructions: Sequence[Table], inputs: int, outputs: int) -> int:
            chain = self._table(
                {0: inputs, 1: outputs, 2: self._tables([self._old(each.position) for each in instructions])}
            )
            return self._table(
                {0: builder.CreateString(name), 3: inputs, 4: outputs, 5: self._tables([chain]), **shared}
            )

        nothing, passed, initial = (self._numbers(each, "<i4") for each in ([], whole, [*whole, *constants]))
        methods = [method(INITIAL, [], nothing, initial)]
        methods += [method(name, instructions, passed, passed) for name, instructions in runs.items()]
        kept = {
            field: self._old(at) for field in range(2, root.fields) if (at := root.target(field)) is not None
        }
        builder.Finish(self._table({1: self._tables(methods), **kept}, {0: root.number(0, "I")}), b"ET12")
        return _with_segments(bytes(builder.Output()), self._storage.segment_data)

    def _old(self, position: int) -> int:
        return self._old_start - position

    def _operator(self, table: Table) -> int:
        if table.text(0) not in _SAME_ON_THE_HOST:
            return self._old(table.position)
        texts = _SAME_ON_THE_HOST[table.text(0)], table.text(1)
        return self._table(dict(enumerate(map(self._builder.CreateString, texts))))

    def _tensor(self, spec: TensorSpec, place: ArenaOffset | None, data_index: int = 0) -> int:
        children = {2: self._numbers(spec.sizes, "<i4"), 3: self._numbers(spec.dim_order, "u1")}
        if place:
            children[6] = self._table(
                {}, {0: place.arena, 1: place.offset & 0xFFFFFFFF, 2: place.offset >> 32}
            )
        tensor = self._table(children, {5: data_index}, tag=SCALAR_TYPES[spec.dtype])
        return self._table({1: tensor}, tag=_TENSOR)

    def _table(
        self, children: Mapping[int, int], words: Mapping[int, int] | None = None, tag: int = 0
    ) -> int:
        """`tag` is a first field of one byte."""
        builder = self._builder
        builder.StartObject(1 + max([0, *children, *(words or {})]))
        for field, child in children.items():
            builder.PrependUOffsetTRelativeSlot(field, child, 0)
        for field, word in (words or {}).items():
            builder.PrependUint32Slot(field, word, 0)
        builder.PrependUint8Slot(0, tag, 0)
        return int(builder.EndObject())

    def _tables(self, tables: Sequence[int]) -> int:
        self._builder.StartVector(4, len(tables), 4)
        for table in reversed(tables):
            self._builder.PrependUOffsetTRelative(table)
        return int(self._builder.EndVector())

    def _numbers(self, numbers: Sequence[int], dtype: str) -> int:
        return int(self._builder.CreateNumpyVector(np.array(numbers, dtype)))


def _with_segments(tables: bytes, segments: memoryview) -> bytes:
    """The header goes after the root's offset and the identifier, padded so that all stays aligned."""
    if not segments:
        return tables
    size = len(tables) + _ALIGNMENT
    header = _HEADER.pack(b"eh00", 24, size, _aligned(size)).ljust(_ALIGNMENT, b"\0")
    root = int.from_bytes(tables[:4], "little") + _ALIGNMENT
    front = root.to_bytes(4, "little") + tables[4:8] + header + tables[8:]
    return front.ljust(_aligned(size), b"\0") + bytes(segments)
