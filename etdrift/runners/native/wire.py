"""The runner's process, and the requests and replies that etdrift/runners/native/wire.h declares."""

import os
import re
import select
import struct
import subprocess
import tempfile
import weakref
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path
from typing import IO, Any, NamedTuple

import torch

from etdrift.errors import (
    EtdriftError,
    MachineError,
    ProgramCrashError,
    ProgramTimeoutError,
    UserError,
    death_error,
)
from etdrift.pte.plan import ArenaRange
from etdrift.pte.program import DTYPES, SCALAR_TYPES, Method, TensorSpec
from etdrift.runners.base import from_bytes, to_bytes
from etdrift.support.clock import CLOCK, START, STOP
from etdrift.worker.process.isolation import die_with_parent
from etdrift.worker.tensors import is_relaid

Status = IntEnum("Status", "DONE REFUSED GUARD_PAGE CANARY STRAY_WRITE", start=0)
Role = IntEnum("Role", "ARENA INPUT OUTPUT", start=0)
_Value = IntEnum("_Value", "NONE TENSOR INT DOUBLE BOOL TEXT", start=0)
_LOG_BYTES = 2**20  # of one call
_COMPLAINTS_SHOWN = 2
_LOOK_MILLISECONDS = 100  # between looks at the clock, and at whether an emulator still computes
# Such as "E 00:00:00.0024 executorch:method.cpp:1310] ", which differs from run to run.
_COMPLAINT = re.compile(r"^[EF] \S+ executorch:\S+\] (.*)$", re.MULTILINE)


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


def encode_request(method: Method, inputs: Sequence[Any], watch: Watch) -> bytes:
    values = [_encode_value(*pair) for pair in zip(inputs, method.inputs, strict=True)]
    parts = [_sized(method.name.encode()), _words(watch.pattern), _spans(watch.scratch)]
    parts += [_words(len(watch.allowed_writes)), *map(_spans, watch.allowed_writes)]
    return b"".join([*parts, _words(len(inputs)), *values])


def _encode_value(value: Any, spec: TensorSpec | None) -> bytes:
    match value:
        case torch.Tensor():
            dtype, order = SCALAR_TYPES[str(value.dtype).removeprefix("torch.")], _dim_order(value, spec)
            layout = _words(_Value.TENSOR, dtype, value.dim(), *value.shape, len(order), *order)
            return layout + _sized(to_bytes(value, order))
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


def _dim_order(value: torch.Tensor, spec: TensorSpec | None) -> tuple[int, ...]:
    """A tensor that is contiguous or channels_last stays so, as an application would pass it."""
    if spec and value.dim() == len(spec.dim_order) and not is_relaid(value, spec.dim_order):
        return spec.dim_order
    channels_last = value.is_contiguous(memory_format=torch.channels_last) and not value.is_contiguous()
    return (0, 2, 3, 1) if channels_last else tuple(range(value.dim()))


def _words(*words: int) -> bytes:
    return struct.pack(f"<{len(words)}q", *words)


def _sized(data: bytes) -> bytes:
    return _words(len(data)) + data


def _spans(spans: Sequence[ArenaRange]) -> bytes:
    return _words(len(spans), *(word for span in spans for word in span))


class RunnerProcess:
    """Reads and writes have a deadline, and the process never outlives this object."""

    def __init__(self, command: Sequence[str], folder: Path, deadline: float | None, emulated: bool) -> None:
        """`deadline` is a reading of `CLOCK`, which stands still while an `emulated` runner computes."""
        self._deadline, self._emulated = deadline, emulated
        self._log = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        self._log_read = 0
        try:
            self._child = subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._log,
                cwd=folder,
                bufsize=0,
                preexec_fn=die_with_parent,
            )
        except OSError as error:
            raise MachineError(f"{command[0]} cannot be started: {error.strerror}") from None
        assert self._child.stdin and self._child.stdout
        self._requests, self._replies = self._child.stdin, self._child.stdout
        os.set_blocking(self._requests.fileno(), False)
        self.kill = weakref.finalize(self, _end, self._child, self._log)

    def send(self, data: bytes) -> None:
        rest = memoryview(data)
        while rest:
            self._await(self._requests, select.POLLOUT)
            try:
                rest = rest[os.write(self._requests.fileno(), rest) :]
            except BrokenPipeError:
                raise self._death() from None

    def header(self) -> ReplyHeader:
        return ReplyHeader(*self._words(len(ReplyHeader._fields)))

    def reply(self) -> Reply:
        """What follows a header whose status is DONE."""
        return Reply(self._word() / 1e9, list(self._list()), [self._value() for _ in range(self._word())])

    def complaints(self) -> str:
        """The first errors that the runtime logged since the last call. The case's log gets all of it."""
        text = os.pread(self._log.fileno(), _LOG_BYTES, self._log_read).decode(errors="replace")
        self._log_read = os.fstat(self._log.fileno()).st_size
        print(text, end="")
        return "; ".join(each.strip() for each in _COMPLAINT.findall(text)[:_COMPLAINTS_SHOWN])

    def finish(self) -> None:
        """Lets the runner unload its program, which is when a corrupted heap often shows."""
        self._requests.close()
        self._await(self._replies, select.POLLIN)
        if self._child.wait():
            raise self._death()
        self.kill()

    def _value(self) -> Any:
        match self._word():
            case _Value.TENSOR:
                spec = TensorSpec(*DTYPES[self._word()], self._list(), self._list())
                return from_bytes(self._receive(self._word()), spec)
            case _Value.INT:
                return self._word()
            case _Value.BOOL:
                return bool(self._word())
            case _Value.DOUBLE:
                return struct.unpack("<d", self._receive(8))[0]
            case _Value.TEXT:
                return self._receive(self._word()).decode(errors="replace")
        return None

    def _word(self) -> int:
        return self._words(1)[0]

    def _list(self) -> tuple[int, ...]:
        return self._words(self._word())

    def _words(self, count: int) -> tuple[int, ...]:
        return struct.unpack(f"<{count}q", self._receive(8 * count))

    def _receive(self, size: int) -> bytes:
        data = bytearray()
        while len(data) < size:
            self._await(self._replies, select.POLLIN)
            if not (chunk := self._replies.read(min(size - len(data), 2**20))):
                raise self._death()
            data += chunk
        return bytes(data)

    def _await(self, pipe: IO[bytes], event: int) -> None:
        poller = select.poll()
        poller.register(pipe, event)
        with CLOCK.emulating(False):
            while not poller.poll(0):
                CLOCK.follow(STOP if self._emulated and _is_computing(self._child.pid) else START)
                if CLOCK.until(self._deadline) == 0:
                    self.complaints()
                    self.kill()
                    raise ProgramTimeoutError(
                        "the runner did not finish in time. If it is only slow, raise `timeout`"
                    )
                poller.poll(_LOOK_MILLISECONDS)

    def _death(self) -> EtdriftError:
        error, said = death_error(self._child.wait()), self.complaints()
        self.kill()
        if isinstance(error, ProgramCrashError) and said:
            return ProgramCrashError(f"{error}: {said}", error.code)
        return error


def _is_computing(pid: int) -> bool:
    """Whether any of its threads runs or waits for a core. In a deadlock, none does."""
    for thread in Path(f"/proc/{pid}/task").iterdir():
        with suppress(OSError):  # the thread has ended
            if (thread / "stat").read_bytes().rpartition(b") ")[2].startswith(b"R"):
                return True
    return False


def _end(child: "subprocess.Popen[bytes]", log: IO[bytes]) -> None:
    with child, log:
        child.kill()
