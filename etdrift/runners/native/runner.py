"""ExecuTorch's C++ libraries, in a program of our own that guards its memory, on this CPU or under QEMU."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from etdrift.case import Launch, Target
from etdrift.errors import InputWrittenError
from etdrift.pte.program import TensorSpec
from etdrift.pte.writes import WritePlan, shared_arena
from etdrift.runners.base import Build, Runner
from etdrift.runners.native import faults
from etdrift.runners.native.process import RunnerProcess
from etdrift.runners.native.wire import LaidOut, Reply, ReplyReader, Status, Watch, encode_request
from etdrift.worker.tensors import is_relaid

# A watch compares the arenas after each instruction, at about a gigabyte a second under QEMU.
_MOST_COMPARED_BYTES = 2**34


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
            raise faults.refusal(header, method, complaints)
        if header.status != Status.DONE:
            process.kill()
            raise faults.memory_fault(header, declared)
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
