"""ExecuTorch's C++ libraries, in a program of our own that guards its memory, on this CPU or under QEMU."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from etdrift.case import Launch, Target
from etdrift.errors import InputWrittenError, OverrunError, ProgramError
from etdrift.pte.plan import WritePlan, describe_tensor, shared_arena
from etdrift.pte.program import Method
from etdrift.registry.runners import Capability, runner_of
from etdrift.runners.base import Runner
from etdrift.runners.native.wire import (
    Reply,
    ReplyHeader,
    Role,
    RunnerProcess,
    Status,
    Watch,
    encode_request,
)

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


class NativeRunner(Runner):
    _process: RunnerProcess | None = None  # started by the first call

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
        if self._process is None:
            build = self.build
            arguments = build.path, build.data_path or "", self.threads, shared_arena(build.program) or 0
            command = [*_launch(self.target).command, *map(str, arguments)]
            emulated = runner_of(self.target).has(Capability.EMULATED)
            self._process = RunnerProcess(command, self.folder, self.deadline, emulated)
        process = self._process
        process.send(encode_request(declared, inputs, watch))
        header = process.header()
        complaints = process.complaints()
        if header.status == Status.REFUSED:
            action = _PHASES[header.role].format(method=method, index=header.buffer)
            code = f"0x{header.first:02x}"
            message = f"the runtime failed to {action}, with error {code}: {complaints}"
            raise ProgramError(message.rstrip(": "), code)
        if header.status != Status.DONE:
            process.kill()
            raise _memory_fault(header, declared)
        reply = process.reply()
        self.seconds = reply.seconds
        return reply


def _memory_fault(header: ReplyHeader, method: Method) -> ProgramError:
    plan = WritePlan(method)
    instruction = header.instruction if header.instruction >= 0 else None
    culprit = "" if method.name == "forward" else f"in {method.name}, "
    if instruction is None:
        culprit += "the program"
    else:
        culprit += f"{method.body.instructions[instruction].name} (instruction {instruction})"
    if header.status == Status.STRAY_WRITE:
        return _stray_write(header, plan, culprit)
    name = f"{Role(header.role).name.lower()} {header.buffer}"
    if header.role == Role.ARENA:
        name += f", which has {method.arenas[header.buffer]:,} bytes"
        if last := plan.result_before(header.buffer, header.first, instruction):
            name += f" and holds, last, {describe_tensor(last)}"
    side = "before the start" if header.first < 0 else "past the end"
    if header.status == Status.CANARY:
        return OverrunError(f"{culprit} wrote {_bytes(header)}, {side} of {name}")
    return OverrunError(f"{culprit} touched byte {header.first:,}, a guard page {side} of {name}")


def _stray_write(header: ReplyHeader, plan: WritePlan, culprit: str) -> ProgramError:
    place = header.buffer, header.first, header.instruction
    result, position = plan.result_before(*place), plan.input_at(*place)
    if position is not None and not (result and header.first < result.end + _ALIGNMENT):
        return InputWrittenError(f"{culprit} wrote to input {position}, which the model only reads")
    message = f"{culprit} wrote {_bytes(header)} of arena {header.buffer}, "
    message += f"past the end of {describe_tensor(result)}" if result else "outside its results"
    victim = plan.live_at(*place)
    return OverrunError(f"{message}, and into {describe_tensor(victim)}" if victim else message)


def _bytes(header: ReplyHeader) -> str:
    return f"bytes {header.first:,} to {header.last + 1:,}"


def _launch(target: Target) -> Launch:
    if target.launch is None:
        raise ValueError(f"the target {target.name} was not equipped with a native runner")
    return target.launch
