"""Reads a .pte file. Field numbers are those of ExecuTorch's program.fbs, which only ever gains fields."""

import mmap
import stat
import struct
from collections.abc import Sequence
from pathlib import Path
from typing import TypeVar

from etdrift.errors import UserError
from etdrift.pte.flatbuffer import CorruptProgramError, Flatbuffer, Table
from etdrift.pte.lifetimes import planned_tensors
from etdrift.pte.program import (
    DTYPES,
    Action,
    ArenaOffset,
    Delegate,
    Instruction,
    Method,
    MethodBody,
    Program,
    TensorSpec,
    TensorValue,
)

T = TypeVar("T")

_IDENTIFIER = b"ET12"
_HEADER = struct.Struct("<4sIQQ")  # magic, length, bytes of the flatbuffer, start of the segments
_HEADER_START = 8
_OTHER_FILES = {b"FT01": "a .ptd file of weights", b"ED00": "an ETDump", b"BP08": "a bundled program"}
# Members of the union KernelTypes.
_TENSOR, _INT_LIST, _TENSOR_LIST, _OPTIONAL_TENSOR_LIST = 5, 7, 10, 11
# The runtime's own limit is 16.
_MAX_RANK = 64
# A name is stored once, and repeated in the description of every tensor and fault that it concerns.
_MAX_NAME_LENGTH = 1024


def read_program(path: Path) -> Program:
    """Maps the file, so it must not be rewritten in place while the delegates' blobs are in use."""
    try:
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            raise UserError(f"{path} is not a file; name a .pte program")
        with path.open("rb") as file:
            data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if status.st_size else b""
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror}") from error
    try:
        return parse_program(memoryview(data))
    except CorruptProgramError as error:
        raise CorruptProgramError(f"{path} is not a valid program: {error}") from None


def parse_program(data: bytes | memoryview) -> Program:
    storage = Storage(memoryview(data))
    methods = {}
    for table in storage.root.children(1):
        name = _name(table, 0)
        if not name or name in methods:
            raise CorruptProgramError(f"two methods are named {name}" if name else "a method has no name")
        try:
            methods[name] = _MethodReader(storage, table).read()
        except CorruptProgramError as error:
            raise CorruptProgramError(f"in method {name}, {error}") from None
    if not methods:
        raise CorruptProgramError("it has no method")
    return Program(methods, storage.constant_bytes, storage.named_data_bytes)


class Storage:
    """The layout of a .pte file: its header, its flatbuffer, and the segments that follow."""

    def __init__(self, data: memoryview) -> None:
        _check_identifier(data)
        tables_end, segments_start = _read_header(data)
        self.root = Flatbuffer(data[:tables_end]).root()
        self.segment_data = data[segments_start:] if segments_start else memoryview(b"")
        self._segments = [
            _segment(data, segments_start, index, table) for index, table in enumerate(self.root.children(4))
        ]
        self._inline_constants = [table.blob(0) for table in self.root.children(2)]
        self._inline_blobs = [table.blob(0) for table in self.root.children(3)]
        if sum(map(len, (*self._segments, *self._inline_blobs))) > len(data):
            raise CorruptProgramError(
                "its segments and blobs overlap: together they are larger than the file"
            )
        self._constants = self._parts(self.root.child(5), "the table of constants")
        self._initial_values = [self._parts(table, "a table of buffers") for table in self.root.children(6)]
        named = {
            table.number(1, "I"): _pick(self._segments, table.number(1, "I"), "named data", "segment")
            for table in self.root.children(7)
        }
        self.constant_bytes = len(self._constants[0]) + sum(map(len, self._inline_constants))
        self.named_data_bytes = sum(map(len, named.values()))

    def blob(self, reference: Table, user: str) -> memoryview:
        if reference.number(0, "b"):
            return _pick(self._segments, reference.number(1, "I"), user, "segment")
        return _pick(self._inline_blobs, reference.number(1, "I"), user, "inline blob")

    def require_data(self, buffers: int | None, index: int, nbytes: int, user: str) -> None:
        """`buffers` is the table that has a buffer's initial value, or None for a constant."""
        if buffers is not None:
            segment, offsets = _pick(self._initial_values, buffers, user, "table of buffers")
            offset = _pick(offsets, index, user, "initial value")
        elif self._inline_constants:
            segment, offset = _pick(self._inline_constants, index, user, "constant"), 0
        else:
            segment, offsets = self._constants
            offset = _pick(offsets, index, user, "constant")
        if (end := offset + nbytes) > len(segment):
            raise CorruptProgramError(
                f"the data of {user} is outside its segment: it ends at byte {end:,} of {len(segment):,}"
            )

    def _parts(self, table: Table | None, user: str) -> tuple[memoryview, tuple[int, ...]]:
        offsets = table.numbers(1, "Q") if table else ()
        if table is None or len(offsets) <= 1:  # the first entry is a placeholder
            return memoryview(b""), offsets
        return _pick(self._segments, table.number(0, "I"), user, "segment"), offsets


def _check_identifier(data: memoryview) -> None:
    if len(data) < _HEADER_START:
        raise CorruptProgramError(f"it is cut: it has only {len(data)} bytes" if data else "it is empty")
    found = bytes(data[4:8])
    if found == _IDENTIFIER:
        return
    if found in _OTHER_FILES:
        raise CorruptProgramError(f"it is {_OTHER_FILES[found]}, not a program")
    if bytes(data[:4]) == b"PK\x03\x04":
        raise CorruptProgramError("it is a zip archive, such as a .pt2 or an ETRecord, not a program")
    if bytes(data[:23]) == b"version https://git-lfs":
        raise CorruptProgramError("it is a Git LFS pointer, not a program; fetch it with `git lfs pull`")
    raise CorruptProgramError(f"bad magic: bytes 4 to 8 are {found!r}, where a program has {_IDENTIFIER!r}")


def _read_header(data: memoryview) -> tuple[int, int]:
    """Where the flatbuffer ends and the segments start. A program without segments has no header."""
    if bytes(data[_HEADER_START : _HEADER_START + 4]) != b"eh00":
        return len(data), 0
    if len(data) < _HEADER_START + _HEADER.size + 8:
        raise CorruptProgramError(f"it is cut: it ends inside its header, after {len(data)} bytes")
    _, length, tables_end, segments_start = _HEADER.unpack_from(data, _HEADER_START)
    if length < _HEADER.size or 0 < segments_start < tables_end:
        raise CorruptProgramError("its header is damaged")
    segment_bytes = 0
    if length > _HEADER.size:
        (segment_bytes,) = struct.unpack_from("<Q", data, _HEADER_START + _HEADER.size)
    expected = max(tables_end, segments_start + segment_bytes if segment_bytes else 0)
    if expected > len(data):
        raise CorruptProgramError(f"it is cut: its header says {expected:,} bytes, and it has {len(data):,}")
    return tables_end, segments_start


def _segment(data: memoryview, base: int, index: int, table: Table) -> memoryview:
    start, size = base + table.number(0, "Q"), table.number(1, "Q")
    if size and not base:
        raise CorruptProgramError(f"its header is damaged: nothing says where segment {index} starts")
    if size and start + size > len(data):
        raise CorruptProgramError(
            f"segment {index} is outside the file: it ends at byte {start + size:,} of {len(data):,}"
        )
    return data[start : start + size]


class _MethodReader:
    def __init__(self, storage: Storage, plan: Table) -> None:
        self._storage = storage
        self._plan = plan
        self._values = plan.children(2)
        self._operators = [".".join(filter(None, (_name(op, 0), _name(op, 1)))) for op in plan.children(6)]
        self._delegates = [self._delegate(index, table) for index, table in enumerate(plan.children(7))]
        self._called: list[Delegate] = []
        self._body = MethodBody(
            inputs=self._indices(plan.numbers(3, "i"), "an input"),
            outputs=self._indices(plan.numbers(4, "i"), "an output"),
        )

    def read(self) -> Method:
        body = self._body
        for index, value in enumerate(self._values):
            self._read_value(index, value)
        self._count_members(body.outputs)
        chains = self._plan.children(5)
        if not chains:
            raise CorruptProgramError("the list of instructions is missing")
        for chain in chains:
            start, tables = len(body.instructions), chain.children(2)
            for table in tables:
                body.instructions.append(self._instruction(table, start, len(tables)))
                self._count_members(body.instructions[-1].args)
        arenas = dict(list(enumerate(self._plan.numbers(8, "q")))[1:])  # entry 0 is reserved
        if any(size < 0 for size in arenas.values()):
            raise CorruptProgramError("an arena has a negative size")
        specs = {index: tensor.spec for index, tensor in body.tensors.items()}
        return Method(
            name=self._plan.text(0),
            inputs=tuple(map(specs.get, body.inputs)),
            outputs=tuple(map(specs.get, body.outputs)),
            arenas=arenas,
            planned=planned_tensors(body, self._plan.buffer.spend),
            delegates=tuple(self._called),
            body=body,
        )

    def _indices(self, indices: tuple[int, ...], user: str) -> tuple[int, ...]:
        for index in indices:
            _pick(self._values, index, user, "value")
        return indices

    def _delegate(self, index: int, table: Table) -> Delegate:
        user = f"delegate {index}"
        blob = self._storage.blob(_present(table.child(1), user), user)
        flags = (spec.text(1) for spec in table.children(2) if spec.text(0) == "compile_flags")
        return Delegate(_name(table, 0), blob, next(flags, ""))

    def _read_value(self, index: int, value: Table) -> None:
        kind, user = value.number(0, "B"), f"value {index}"
        if not 1 <= kind <= _OPTIONAL_TENSOR_LIST:
            raise CorruptProgramError(f"{user} is of the unknown kind {kind}")
        content = _present(value.child(1), user)
        if kind == _TENSOR:
            self._body.tensors[index] = self._tensor(content, user)
        elif kind == _INT_LIST:
            self._indices(content.numbers(0, "q"), user)
        elif kind in (_TENSOR_LIST, _OPTIONAL_TENSOR_LIST):
            members = tuple(item for item in content.numbers(0, "i") if kind == _TENSOR_LIST or item != -1)
            self._body.lists[index] = self._indices(members, user)

    def _tensor(self, table: Table, user: str) -> TensorValue:
        spec = _spec(table, user)
        allocation, extra, data = table.child(6), table.child(9), table.number(5, "I")
        external = extra is not None and extra.number(2, "b") != 0
        if data and not external:
            buffers = (extra.number(0, "Q") if extra else 0) if allocation else None
            self._storage.require_data(buffers, data, spec.nbytes, user)
        place = _place(allocation) if allocation else None
        return TensorValue(spec, place, stored=bool(data) or external, name=_name(extra, 1) if extra else "")

    def _instruction(self, table: Table, chain_start: int, chain_length: int) -> Instruction:
        user = f"instruction {len(self._body.instructions)}"
        kind, content = table.number(0, "B"), _present(table.child(1), user)
        first = content.number(0, "i")
        if kind == Action.KERNEL:
            name = _pick(self._operators, first, user, "operator")
            return Instruction(Action.KERNEL, name, self._arguments(content, user))
        if kind == Action.DELEGATE:
            self._called.append(_pick(self._delegates, first, user, "delegate"))
            buffers = content.children(2)
            scratch = tuple((_place(_present(each.child(0), user)), each.number(1, "Q")) for each in buffers)
            backend = self._called[-1].backend
            return Instruction(Action.DELEGATE, backend, self._arguments(content, user), scratch=scratch)
        if kind == Action.MOVE:
            return Instruction(Action.MOVE, args=self._indices((first, content.number(1, "i")), user))
        if kind == Action.JUMP:
            destination = content.number(1, "i")
            if not 0 <= destination <= chain_length:
                raise CorruptProgramError(f"{user} jumps to instruction {destination} of {chain_length}")
            condition = self._indices((first,), user)
            return Instruction(Action.JUMP, args=condition, destination=chain_start + destination)
        if kind == Action.FREE:
            return Instruction(Action.FREE, args=self._indices((first,), user))
        raise CorruptProgramError(f"{user} is of the unknown kind {kind}")

    def _arguments(self, call: Table, user: str) -> tuple[int, ...]:
        return self._indices(call.numbers(1, "i"), user)

    def _count_members(self, values: tuple[int, ...]) -> None:
        """A list is stored once, and gone through wherever it is used."""
        self._plan.buffer.spend(sum(len(self._body.lists.get(value, ())) for value in values))


def _pick(items: Sequence[T], index: int, user: str, kind: str) -> T:
    if not 0 <= index < len(items):
        raise CorruptProgramError(f"{user} refers to {kind} {index}, and there are {len(items)}")
    return items[index]


def _name(table: Table, field: int) -> str:
    name = table.text(field)
    if len(name) > _MAX_NAME_LENGTH:
        raise CorruptProgramError(f"the name that begins with {name[:20]} has {len(name):,} characters")
    return name


def _present(table: Table | None, user: str) -> Table:
    if table is None:
        raise CorruptProgramError(f"{user} has no content")
    return table


def _place(allocation: Table) -> ArenaOffset:
    return ArenaOffset(allocation.number(0, "I"), allocation.number(1, "I") | allocation.number(2, "I") << 32)


def _spec(tensor: Table, user: str) -> TensorSpec:
    code, sizes, dim_order = tensor.number(0, "b"), tensor.numbers(2, "i"), tensor.numbers(3, "B")
    if code not in DTYPES:
        raise CorruptProgramError(f"{user} has the unknown dtype {code}")
    if len(sizes) > _MAX_RANK:
        raise CorruptProgramError(f"{user} has {len(sizes):,} dimensions")
    if any(size < 0 for size in sizes):
        raise CorruptProgramError(f"{user} has the impossible shape {sizes}")
    if sorted(dim_order) != list(range(len(sizes))):
        raise CorruptProgramError(f"{user} has a dim order that does not fit its shape {sizes}")
    return TensorSpec(*DTYPES[code], sizes, dim_order, dynamic=tensor.number(8, "b") != 0)
