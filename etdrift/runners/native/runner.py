"""ExecuTorch's C++ libraries, in a program of our own that guards its memory, on this CPU or under QEMU."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from etdrift.case import Launch, Target
from etdrift.errors import InputWrittenError, OverrunError, ProgramError
from etdrift.pte.plan import WritePlan, describe_tensor, shared_arena
from etdrift.pte.program import Method, TensorSpec
from etdrift.runners.base import Build, Runner
from etdrift.runners.native.wire import (
    LaidOut,
    Reply,
    ReplyHeader,
    ReplyReader,
    Role,
    RunnerProcess,
    Status,
    Watch,
    encode_request,
)
from etdrift.worker.tensors import is_relaid

_PHASES = (
    "load the program",
    "load the .ptd file",
    "load the method {method}",
    "take input {index}",
    "take a buffer for output {index}",
    "execute {method}",
)
# A write that begins this near a result's end has run over from it, whatever lies there.
_ALIGNMENT = 16
# A watch compares the arenas after each instruction, at about a gigabyte a second under QEMU.
_MOST_COMPARED_BYTES = 2**34


def refusal(header: ReplyHeader, method: str, complaints: str) -> ProgramError:
    code = f"0x{header.first:02x}"
    action = _PHASES[header.role].format(method=method, index=header.buffer)
    return ProgramError(f"the runtime failed to {action}, with error {code}: {complaints}".rstrip(": "), code)


def memory_fault(header: ReplyHeader, method: Method) -> ProgramError:
    plan = WritePlan(method)
    instruction = header.instruction if header.instruction >= 0 else None
    culprit = "the program" if instruction is None else plan.instruction(instruction)
    where = "" if method.name == "forward" else f"in {method.name}, "
    if header.status == Status.STRAY_WRITE:
        return _stray_write(header, plan, where + culprit)
    name = f"{Role(header.role).name.lower()} {header.buffer}"
    if header.role == Role.ARENA:
        name += f", which has {method.arenas[header.buffer]:,} bytes"
        if last := plan.result_before(header.buffer, header.first, instruction):
            name += f" and holds, last, {describe_tensor(last)}"
    side = "before the start" if header.first < 0 else "past the end"
    if header.status == Status.CANARY:
        return OverrunError(f"{where}{culprit} wrote {_bytes(header)}, {side} of {name}")
    return OverrunError(f"{where}{culprit} touched byte {header.first:,}, a guard page {side} of {name}")


def _stray_write(header: ReplyHeader, plan: WritePlan, culprit: str) -> ProgramError:
    place = header.buffer, header.first, header.instruction
    result, position = plan.result_before(*place), plan.input_at(*place)
    if position is not None and not (result and header.first < result.end + _ALIGNMENT):
        return InputWrittenError(f"{culprit} wrote to input {position}, which the model only reads")
    message = f"{culprit} wrote {_bytes(header)} of arena {header.buffer}, "
    message += f"past the end of {describe_tensor(result)}" if result else "outside its results"
    victim = plan.tensor_at(*place)
    return OverrunError(f"{message}, and into {victim}" if victim else message)


def _bytes(header: ReplyHeader) -> str:
    return f"bytes {header.first:,} to {header.last + 1:,}"


class NativeRunner(Runner):
    def __init__(self, build: Build, target: Target, folder: Path) -> None:
        super().__init__(build, target, folder)
        self._process: RunnerProcess | None = None

    @classmethod
    def prepare(cls, target: Target) -> Mapping[str, str]:
        return _launch(target).causes

    def call(self, method: str, inputs: Sequence[Any]) -> list[Any]:
        return self._call(method, inputs, Watch()).outputs

    def call_watched(
        self, method: str, inputs: Sequence[Any], pattern: int, written_inputs: Collection[int]
    ) -> list[Any]:
        """Fills all but the state with the byte `pattern`, and lets an instruction write only its results."""
        plan = WritePlan(self.build.program.methods[method])
        allowed = () if self.unwatchable(method) else plan.allowed_writes(written_inputs)
        scratch = plan.scratch(shared_arena(self.build.program))
        reply = self._call(method, inputs, Watch(pattern, scratch, allowed))
        if wrongly := set(reply.written_inputs).difference(written_inputs):
            raise InputWrittenError(f"{method} wrote to input {min(wrongly)}, which the model only reads")
        return reply.outputs

    def unwatchable(self, method: str) -> str | None:
        """Why its instructions cannot be watched one by one, so that only its arenas' ends are guarded."""
        declared = self.build.program.methods[method]
        if declared.body.has_control_flow:  # a count of steps then does not identify an instruction
            return f"{method} has control flow"
        compared = declared.planned_bytes * len(declared.body.instructions)
        return f"{method} is too large" if compared > _MOST_COMPARED_BYTES else None

    def close(self) -> None:
        process, self._process = self._process, None
        if process and process.kill.alive:
            process.finish()

    def _call(self, method: str, inputs: Sequence[Any], watch: Watch) -> Reply:
        declared = self.build.program.methods[method]
        values = [_as_given(*pair) for pair in zip(inputs, declared.inputs, strict=True)]
        process = self._process = self._process or self._start()
        process.send(encode_request(method, values, watch))
        reader = ReplyReader(process.read)
        header = reader.header()
        complaints = process.complaints()
        if header.status == Status.REFUSED:
            raise refusal(header, method, complaints)
        if header.status != Status.DONE:
            process.kill()
            raise memory_fault(header, declared)
        reply = reader.reply()
        self.seconds = reply.seconds
        return reply

    def _start(self) -> RunnerProcess:
        build = self.build
        arguments = build.path, build.data_path or "", self.threads, shared_arena(build.program) or 0
        return RunnerProcess(
            [*_launch(self.target).command, *map(str, arguments)], self.folder, self.deadline
        )


def _launch(target: Target) -> Launch:
    if target.launch is None:
        raise ValueError(f"the target {target.name} was not equipped with a native runner")
    return target.launch


def _as_given(value: Any, spec: TensorSpec | None) -> Any:
    """A tensor that is contiguous or channels_last stays so, as an application would pass it."""
    if not isinstance(value, torch.Tensor):
        return value
    if spec and value.dim() == len(spec.dim_order) and not is_relaid(value, spec.dim_order):
        return LaidOut(value, spec.dim_order)
    channels_last = value.is_contiguous(memory_format=torch.channels_last) and not value.is_contiguous()
    return LaidOut(value, (0, 2, 3, 1) if channels_last else tuple(range(value.dim())))
