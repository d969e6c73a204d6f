"""Reads the tensors of an ETDump. Field numbers are those of ExecuTorch's etdump_schema_flatcc.fbs.

ExecuTorch's own reader ignores strides, and gives zeros for tensors whose values are missing.
"""

import math
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

import torch

from etdrift.compare.pairing import Form
from etdrift.errors import UserError
from etdrift.pte.flatbuffer import CorruptProgramError, Flatbuffer, Table
from etdrift.pte.program import DTYPES

_KERNEL_EVENT = "native_call_"


@dataclass(frozen=True, eq=False)
class Recorded:
    form: Form
    values: torch.Tensor | None
    missing: str = ""  # why there are no values


@dataclass
class LoggedCall:
    """What one instruction logged: a kernel its results, a delegate its inputs and then its outputs."""

    logged: list[Recorded | None] = field(default_factory=list)  # None stands for a value that is no tensor
    kernel: str | None = None  # such as add.out
    delegated: bool = False
    # What a delegate logged of its own accord, by its own identifiers.
    inner: list[tuple[str, Recorded]] = field(default_factory=list)


@dataclass
class Execution:
    calls: dict[int, LoggedCall] = field(default_factory=lambda: defaultdict(LoggedCall))  # by instruction
    outputs: list[Recorded | None] = field(default_factory=list)


def read_etdump(path: Path, debug_buffer: Path | None) -> list[Execution]:
    """The executions that logged a value, in order."""
    data = path.read_bytes()
    if data[8:12] == b"ED00":
        expected = 4 + int.from_bytes(data[:4], "little")
        if expected > len(data):
            raise UserError(f"{path} is cut: it should have {expected:,} bytes, and has {len(data):,}")
        data = data[4:]
    elif data[4:8] != b"ED00":
        raise UserError(f"{path} is not an ETDump; --etdump takes the .etdp file that the runtime wrote")
    buffer = debug_buffer.read_bytes() if debug_buffer else None
    try:
        executions = [_execution(run, buffer) for run in Flatbuffer(memoryview(data)).root().children(1)]
    except CorruptProgramError as error:
        raise UserError(f"{path} is not a valid ETDump: {error}") from None
    return [run for run in executions if run.outputs or any(c.logged or c.inner for c in run.calls.values())]


def _execution(run: Table, buffer: bytes | None) -> Execution:
    execution = Execution()
    for event in run.children(3):
        if profile := event.child(0):
            name, instruction = profile.text(0), profile.number(2, "i", -1)
            if name.startswith(_KERNEL_EVENT):
                execution.calls[instruction].kernel = name.removeprefix(_KERNEL_EVENT)
            elif name == "DELEGATE_CALL":
                execution.calls[instruction].delegated = True
        if (debug := event.child(2)) and (value := debug.child(2)):
            logged, flag = _logged(value, buffer), value.child(7)
            if flag and flag.number(0, "B"):
                execution.outputs += logged
                continue
            call, number = execution.calls[debug.number(1, "i", -1)], debug.number(3, "i", -1)
            if identifier := debug.text(4) or (str(number) if number != -1 else ""):
                call.inner += [(identifier, tensor) for tensor in logged if tensor]
            else:
                call.logged += logged
    return execution


def _logged(value: Table, buffer: bytes | None) -> list[Recorded | None]:
    if tensor := value.child(1):
        return [_tensor(tensor, buffer)]
    if tensors := value.child(2):
        return [_tensor(tensor, buffer) for tensor in tensors.children(0)]
    return [None]


def _tensor(table: Table, buffer: bytes | None) -> Recorded:
    name, item_bytes = DTYPES.get(table.number(0, "b"), ("unknown", 0))
    sizes, strides, offset = table.numbers(1, "q"), table.numbers(2, "q"), table.number(3, "q")
    form, dtype, nbytes = Form(sizes, name), getattr(torch, name, None), math.prod(sizes) * item_bytes
    if buffer is None:
        return Recorded(form, None, "its values are in the debug buffer, which was not given")
    if offset < 0 or nbytes <= 0 or offset + nbytes > len(buffer):
        return Recorded(form, None, "its values are not in the debug buffer, which is cut or was too small")
    if dtype is None or name.startswith(("q", "bits", "float8")):
        return Recorded(form, None, f"{name} cannot be compared")
    flat = torch.frombuffer(bytearray(buffer[offset : offset + nbytes]), dtype=dtype)
    try:
        return Recorded(form, flat.as_strided(sizes, strides) if strides else flat.view(sizes))
    except RuntimeError:
        return Recorded(form, None, f"its strides {strides} do not fit its shape")
