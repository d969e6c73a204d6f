"""The layout of a .pte file: its header, its flatbuffer, and the segments that follow."""

import struct
from collections.abc import Sequence
from typing import TypeVar

from etdrift.pte.flatbuffer import CorruptProgramError, Flatbuffer, Table

T = TypeVar("T")

_IDENTIFIER = b"ET12"
_HEADER = struct.Struct("<4sIQQ")  # magic, length, bytes of the flatbuffer, start of the segments
_HEADER_START = 8
_OTHER_FILES = {b"FT01": "a .ptd file of weights", b"ED00": "an ETDump", b"BP08": "a bundled program"}


def pick(items: Sequence[T], index: int, user: str, kind: str) -> T:
    if not 0 <= index < len(items):
        raise CorruptProgramError(f"{user} refers to {kind} {index}, and there are {len(items)}")
    return items[index]


class Storage:
    """Field numbers are those of `Program` in ExecuTorch's program.fbs."""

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
        self._constants = self._parts(self.root.child(5), "the table of constants")
        self._initial_values = [self._parts(table, "a table of buffers") for table in self.root.children(6)]
        self._named = {
            table.number(1, "I"): pick(self._segments, table.number(1, "I"), "named data", "segment")
            for table in self.root.children(7)
        }

    @property
    def constant_bytes(self) -> int:
        return len(self._constants[0]) + sum(map(len, self._inline_constants))

    @property
    def named_data_bytes(self) -> int:
        return sum(map(len, self._named.values()))

    def blob(self, reference: Table, user: str) -> memoryview:
        if reference.number(0, "b"):
            return pick(self._segments, reference.number(1, "I"), user, "segment")
        return pick(self._inline_blobs, reference.number(1, "I"), user, "inline blob")

    def require_constant(self, index: int, nbytes: int, user: str) -> None:
        if self._inline_constants:
            _require_room(pick(self._inline_constants, index, user, "constant"), 0, nbytes, user)
        else:
            segment, offsets = self._constants
            _require_room(segment, pick(offsets, index, user, "constant"), nbytes, user)

    def require_initial_value(self, table: int, index: int, nbytes: int, user: str) -> None:
        segment, offsets = pick(self._initial_values, table, user, "table of buffers")
        _require_room(segment, pick(offsets, index, user, "initial value"), nbytes, user)

    def _parts(self, table: Table | None, user: str) -> tuple[memoryview, tuple[int, ...]]:
        offsets = table.numbers(1, "Q") if table else ()
        if table is None or len(offsets) <= 1:  # the first entry is a placeholder
            return memoryview(b""), offsets
        return pick(self._segments, table.number(0, "I"), user, "segment"), offsets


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


def _require_room(segment: memoryview, offset: int, nbytes: int, user: str) -> None:
    if offset + nbytes > len(segment):
        raise CorruptProgramError(
            f"the data of {user} is outside its segment: it ends at byte {offset + nbytes:,} "
            f"of {len(segment):,}"
        )
