"""Reads the two files of a recording: the ETDump of a run, and the ETRecord of its build.

Field numbers are those of ExecuTorch's etdump_schema_flatcc.fbs. Its own reader of ETDumps ignores
strides, and gives zeros for tensors whose values are missing.
"""

import math
import operator
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch.export import ExportedProgram

from etdrift.compare.pairing import Form
from etdrift.errors import UserError
from etdrift.pte.flatbuffer import CorruptProgramError, Flatbuffer, Table
from etdrift.pte.program import DTYPES
from etdrift.worker import compat
from etdrift.worker.graphs import is_getitem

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


@dataclass(frozen=True)
class RecordedMethod:
    method: str
    edge: ExportedProgram
    transformed: ExportedProgram | None  # after the user's transform passes, if there were any
    handles: Mapping[int, tuple[int, ...]]  # by instruction; a delegate has one for each of its nodes
    output_counts: Mapping[int, int | None]  # by the instruction of each delegate
    inner_handles: Mapping[int, Mapping[str, Any]]  # by that instruction, then by the delegate's identifier
    inputs: list[Any] | None


def read_etrecord(path: Path, method: str | None) -> RecordedMethod:
    try:
        parsed = compat.ETRecord(path)
    except Exception as error:  # a damaged or foreign archive fails in many ways
        cause = " ".join(str(error).split())[:200].rstrip(".")
        raise UserError(
            f"ExecuTorch {compat.release()} cannot read {path} as an ETRecord: {cause}. "
            "If another release wrote it, name that one with --toolchain"
        ) from error
    if not parsed.edge or not parsed.handles:
        raise UserError(f"{path} lacks the edge graph or the program's debug handles; record it again")
    edges = parsed.edge
    if not isinstance(edges, dict):
        # Constant methods are listed too, with no instructions.
        edges = {max(parsed.handles, key=lambda name: len(parsed.handles[name])): edges}
    if method is None and len(edges) == 1:
        (method,) = edges
    if method is None or method not in edges:
        raise UserError(f"{path} has the methods {', '.join(sorted(edges))}; --method names the one that ran")
    counts = parsed.output_counts.get(method, {})
    delegates = parsed.delegates.get(method, {})
    transformed = parsed.graphs.get(f"edge_after_transform/{method}")
    inputs = parsed.inputs if method == "forward" or len(edges) == 1 else None
    return RecordedMethod(
        method,
        _with_all_results(edges[method]),
        _with_all_results(transformed) if transformed else None,
        handles={
            int(instruction): tuple(handles) if isinstance(handles, list) else (handles,)
            for instruction, handles in parsed.handles.get(method, {}).items()
        },
        output_counts={int(instruction): counts.get(instruction) for instruction in delegates},
        inner_handles={int(key): entry.get("delegate_map") or {} for key, entry in delegates.items()},
        inputs=None if inputs is None else compat.leaves(inputs),
    )


def _with_all_results(program: ExportedProgram) -> ExportedProgram:
    """Gives each result of an operator a node, since a kernel logs the unused ones too."""
    for node in list(program.graph.nodes):
        results = node.meta.get("val")
        if node.op != "call_function" or not isinstance(results, list | tuple):
            continue
        present = {user.args[1] for user in node.users if is_getitem(user)}
        for index in set(range(len(results))) - present:
            with program.graph.inserting_after(node):
                item = program.graph.call_function(operator.getitem, (node, index))
            item.meta["val"] = results[index]
        for item in filter(is_getitem, node.users):
            item.meta = node.meta | {"val": results[item.args[1]]}
    return program
