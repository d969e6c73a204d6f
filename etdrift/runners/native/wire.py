"""Requests and replies, as etdrift/runners/native/wire.h has them."""

import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, NamedTuple

import torch

from etdrift.errors import UserError
from etdrift.pte.program import DTYPES, SCALAR_TYPES, TensorSpec
from etdrift.pte.writes import ArenaRange
from etdrift.runners.raw import from_bytes, to_bytes

Status = IntEnum("Status", "DONE REFUSED GUARD_PAGE CANARY STRAY_WRITE", start=0)
Role = IntEnum("Role", "ARENA INPUT OUTPUT", start=0)
_Value = IntEnum("_Value", "NONE TENSOR INT DOUBLE BOOL TEXT", start=0)


class ReplyHeader(NamedTuple):
    status: int
    role: int  # for a refusal, its phase
    buffer: int
    first: int  # for a refusal, its error code
    last: int
    instruction: int  # negative when it is not known


@dataclass(frozen=True)
class Watch:
    """What a call does beyond executing. The default is nothing."""

    pattern: int = -1  # the byte to fill `scratch` with
    scratch: Sequence[ArenaRange] = ()
    allowed_writes: Sequence[Sequence[ArenaRange]] = ()


@dataclass(frozen=True)
class Reply:
    seconds: float
    written_inputs: list[int]  # of those that the program takes in place
    outputs: list[Any]


def encode_request(method: str, inputs: Sequence[Any], watch: Watch) -> bytes:
    """Each tensor comes as a `LaidOut`."""
    parts = [_sized(method.encode()), _words(watch.pattern), _spans(watch.scratch)]
    parts += [_words(len(watch.allowed_writes)), *map(_spans, watch.allowed_writes)]
    return b"".join([*parts, _words(len(inputs)), *map(_encode_value, inputs)])


class ReplyReader:
    def __init__(self, read: Callable[[int], bytes]) -> None:
        self._read = read

    def header(self) -> ReplyHeader:
        return ReplyHeader(*self._words(len(ReplyHeader._fields)))

    def reply(self) -> Reply:
        """What follows a header whose status is DONE."""
        return Reply(self._word() / 1e9, list(self._list()), [self._value() for _ in range(self._word())])

    def _value(self) -> Any:
        match self._word():
            case _Value.TENSOR:
                spec = TensorSpec(*DTYPES[self._word()], self._list(), self._list())
                return from_bytes(self._read(self._word()), spec)
            case _Value.INT:
                return self._word()
            case _Value.BOOL:
                return bool(self._word())
            case _Value.DOUBLE:
                return struct.unpack("<d", self._read(8))[0]
            case _Value.TEXT:
                return self._read(self._word()).decode(errors="replace")
        return None

    def _word(self) -> int:
        return self._words(1)[0]

    def _list(self) -> tuple[int, ...]:
        return self._words(self._word())

    def _words(self, count: int) -> tuple[int, ...]:
        return struct.unpack(f"<{count}q", self._read(8 * count))


@dataclass(frozen=True)
class LaidOut:
    """A tensor, with the order of its dimensions in memory."""

    tensor: torch.Tensor
    dim_order: tuple[int, ...]


def _encode_value(value: Any) -> bytes:
    match value:
        case LaidOut(tensor, order):
            dtype, sizes = str(tensor.dtype).removeprefix("torch."), tuple(tensor.shape)
            data = to_bytes(tensor, TensorSpec(dtype, tensor.element_size(), sizes, order))
            layout = _words(_Value.TENSOR, SCALAR_TYPES[dtype], len(sizes), *sizes, len(order), *order)
            return layout + _sized(data)
        case bool():
            return _words(_Value.BOOL, value)
        case int():
            return _words(_Value.INT, value)
        case float():
            return _words(_Value.DOUBLE) + struct.pack("<d", value)
        case str():
            return _words(_Value.TEXT) + _sized(value.encode())
        case None:
            return _words(_Value.NONE)
    raise UserError(f"a program takes tensors, numbers, text and None, and not a {type(value).__name__}")


def _words(*words: int) -> bytes:
    return struct.pack(f"<{len(words)}q", *words)


def _sized(data: bytes) -> bytes:
    return _words(len(data)) + data


def _spans(spans: Sequence[ArenaRange]) -> bytes:
    return _words(len(spans), *(word for span in spans for word in span))
