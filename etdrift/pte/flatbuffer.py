"""Reads flatbuffers that may be damaged.

The `flatbuffers` package has no verifier for Python: it follows a bad offset to wherever that leads.
"""

import struct
from dataclasses import dataclass

from etdrift.errors import EtdriftError

# Tables may share their children, so a small file can describe an endless tree. A real one is read about
# once, which costs under one step per byte.
_STEPS_PER_BYTE = 4
_STEPS_PER_TABLE = 8  # the fewest bytes that one takes, with the offset that leads to it


class CorruptProgramError(EtdriftError):
    """A file is no program, or is cut or damaged."""

    exit_status = 1


class Flatbuffer:
    def __init__(self, data: memoryview) -> None:
        self.data = data
        self._steps_left = _STEPS_PER_BYTE * len(data)

    def root(self) -> "Table":
        return self.table(self.number("I", 0))

    def table(self, position: int) -> "Table":
        vtable = position - self.number("i", position)
        size = self.number("H", vtable)
        if size < 4 or size % 2:
            raise CorruptProgramError(f"the table at byte {position:,} has no valid list of fields")
        self.require(vtable, size)
        self.spend(_STEPS_PER_TABLE)
        return Table(self, position, vtable, size // 2 - 2)

    def number(self, code: str, position: int) -> int:
        self.require(position, struct.calcsize("<" + code))
        return int(struct.unpack_from("<" + code, self.data, position)[0])

    def require(self, position: int, size: int) -> None:
        if position < 0 or position + size > len(self.data):
            raise CorruptProgramError(
                f"it is cut or damaged: it refers to bytes {position:,} to {position + size:,}, "
                f"and its tables end at byte {len(self.data):,}"
            )

    def spend(self, steps: int) -> None:
        self._steps_left -= steps
        if self._steps_left < 0:
            raise CorruptProgramError("its tables repeat one another far more than any real program's")


@dataclass(frozen=True, slots=True)
class Table:
    """Fields go by their place in the schema, where a union takes two. `code` is a format of `struct`."""

    buffer: Flatbuffer
    position: int
    vtable: int
    fields: int

    def number(self, field: int, code: str, default: int = 0) -> int:
        position = self._field(field)
        return default if position is None else self.buffer.number(code, position)

    def child(self, field: int) -> "Table | None":
        position = self.target(field)
        return None if position is None else self.buffer.table(position)

    def numbers(self, field: int, code: str) -> tuple[int, ...]:
        start, count = self._vector(field, struct.calcsize("<" + code))
        self.buffer.spend(count)
        return struct.unpack_from(f"<{count}{code}", self.buffer.data, start)

    def children(self, field: int) -> list["Table"]:
        start, _ = self._vector(field, 4)
        return [self.buffer.table(start + 4 * i + step) for i, step in enumerate(self.numbers(field, "I"))]

    def blob(self, field: int) -> memoryview:
        start, count = self._vector(field, 1)
        return self.buffer.data[start : start + count]

    def text(self, field: int) -> str:
        return self._decode(self.blob(field))

    def texts(self, field: int) -> list[str]:
        start, _ = self._vector(field, 4)
        spans = (self._span(start + 4 * i + step, 1) for i, step in enumerate(self.numbers(field, "I")))
        return [self._decode(self.buffer.data[first : first + count]) for first, count in spans]

    def _decode(self, data: memoryview) -> str:
        self.buffer.spend(len(data))
        text = str(data, "utf-8", "replace")
        return text if text.isprintable() else ascii(text)[1:-1]  # names end up on a terminal

    def _field(self, field: int) -> int | None:
        step = self.buffer.number("H", self.vtable + 4 + 2 * field) if field < self.fields else 0
        return self.position + step if step else None

    def target(self, field: int) -> int | None:
        """Where the table, vector or text of a field begins."""
        position = self._field(field)
        if position is None:
            return None
        position += self.buffer.number("I", position)
        self.buffer.require(position, 4)
        return position

    def _vector(self, field: int, item_bytes: int) -> tuple[int, int]:
        position = self.target(field)
        return (0, 0) if position is None else self._span(position, item_bytes)

    def _span(self, position: int, item_bytes: int) -> tuple[int, int]:
        count = self.buffer.number("I", position)
        self.buffer.require(position + 4, count * item_bytes)
        return position + 4, count
