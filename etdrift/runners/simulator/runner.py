"""Executes an Ethos-U program: its command streams in the simulator, and the rest in ExecuTorch's kernels."""

import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch

from etdrift.case import Target
from etdrift.compare.metrics import Array
from etdrift.errors import NotSimulatedError, ProgramError
from etdrift.ethos_u import Simulator
from etdrift.ethos_u.errors import StreamPosition
from etdrift.pte.board import Board, require_plain_copies
from etdrift.pte.plan import shared_arena
from etdrift.pte.program import TensorSpec
from etdrift.pte.staging import INITIAL, DelegateCall, stage_method
from etdrift.pte.streams import ETHOS_U, stream_errors
from etdrift.runners.base import Build, Runner, from_bytes, input_to_bytes, to_bytes
from etdrift.runners.host.runner import runtime_errors
from etdrift.worker import compat
from etdrift.worker.graphs import delegate_calls, module_path

# Weights are decoded once, however often a method with state is loaded.
_simulator = cache(Simulator)


@dataclass(frozen=True)
class PartitionRun:
    """Each array has its shape in memory, as TOSA has it."""

    partition: int
    blob: bytes
    inputs: Sequence[Array]
    outputs: Sequence[Array]


class SimulatorRunner(Runner):
    def __init__(self, build: Build, target: Target, folder: Path) -> None:
        super().__init__(build, target, folder)
        self.partitions: list[PartitionRun] = []  # of the last call
        self._board = Board.of_target(target.options)
        self._methods: dict[str, _Method] = {}
        self._shared: dict[int, Array] = {}

    def call(self, method: str, inputs: Sequence[Any]) -> list[Any]:
        if method not in self._methods:
            self._methods[method] = loaded = _Method(self.build, method, self.folder, self._board)
            if arena := shared_arena(self.build.program):
                loaded.arenas[arena] = self._shared.setdefault(arena, loaded.arenas[arena])
        self.partitions = []
        return self._methods[method].execute(inputs, self.partitions)


class _Method:
    def __init__(self, build: Build, name: str, folder: Path, board: Board) -> None:
        self._build, self._body, self._board = build, build.program.methods[name].body, board
        self._staged = staged = stage_method(build.path.read_bytes(), build.program.methods[name])
        self._layers = _partition_layers(build, name)
        calls = [step for step in staged.steps if isinstance(step, DelegateCall)]
        if others := {call.delegate.backend for call in calls} - {ETHOS_U}:
            raise NotSimulatedError(f"the delegate {min(others)}")
        if lacking := staged.kernels - compat.runtime_kernels():
            raise NotSimulatedError(f"the kernel {min(lacking)}, which the host runtime does not have")
        with tempfile.NamedTemporaryFile(dir=folder, suffix=".pte") as file, runtime_errors():
            Path(file.name).write_bytes(staged.program)
            self._program = compat.load_program(Path(file.name), build.data_path)
            initial = self._program.load_method(INITIAL).execute([])
        self.arenas = {
            arena: values.numpy().copy() for arena, values in zip(staged.arenas, initial, strict=False)
        }
        self._constants: Mapping[int, Any] = dict(
            zip(staged.constants, initial[len(staged.arenas) :], strict=True)
        )

    def execute(self, inputs: Sequence[Any], partitions: list[PartitionRun]) -> list[Any]:
        staged = self._staged
        for index, (value, given) in enumerate(zip(self._body.inputs, inputs, strict=True)):
            if value in staged.tensors:
                self._bytes_of(value)[:] = input_to_bytes(given, staged.tensors[value].spec, index)
        for step in staged.steps:
            if isinstance(step, DelegateCall):
                partitions.append(self._simulate(step, len(partitions)))
            else:
                self._run_kernels(step)
        return [
            from_bytes(self._read(value), staged.tensors[value].spec)
            if value in staged.tensors
            else self._constants[value]
            for value in self._body.outputs
        ]

    def _run_kernels(self, name: str) -> None:
        with runtime_errors():
            results = self._program.load_method(name).execute(
                list(map(torch.from_numpy, self.arenas.values()))
            )
        for arena, values in zip(self.arenas.values(), results, strict=True):
            arena[:] = values.numpy()

    def _simulate(self, call: DelegateCall, partition: int) -> PartitionRun:
        blob, specs = bytes(call.delegate.blob), [self._staged.tensors[value].spec for value in call.values]
        compilation = self._build.vela.get(blob)
        # The `board` check reports what Vela itself asks for beyond the board's, and a tapped build may.
        room = max(
            self._board.size("fast_scratch_bytes"), compilation.fast_scratch_bytes if compilation else 0
        )

        def layers_at(place: StreamPosition | None) -> Sequence[str]:
            layer = place and compilation and compilation.layer_at(place.offset)
            return [layer] if layer else self._layers.get(blob, ())

        with stream_errors(partition, layers_at, self._board):
            simulator = _simulator(blob, room)
            require_plain_copies(simulator.blob, specs, partition)
            count = len(simulator.inputs)
            given = [self._read(value) for value in call.values[:count]]
            results = [each.tobytes() for each in simulator.run(given)]
        for value, result in zip(call.values[count:], results, strict=True):
            self._bytes_of(value)[:] = result
        arrays = list(map(_in_memory, (*given, *results), specs))
        return PartitionRun(partition, blob, arrays[:count], arrays[count:])

    def _read(self, value: int) -> bytes:
        tensor = self._staged.tensors[value]
        if tensor.place:
            return bytes(self._bytes_of(value))
        return to_bytes(self._constants[value], tensor.spec.dim_order)

    def _bytes_of(self, value: int) -> memoryview:
        tensor = self._staged.tensors[value]
        assert tensor.place is not None
        arena: Array = self.arenas.get(tensor.place.arena, np.empty(0, np.uint8))
        if tensor.place.offset + tensor.spec.nbytes > arena.size:
            raise ProgramError(f"value {value} is planned outside its arena")
        return arena.data[tensor.place.offset : tensor.place.offset + tensor.spec.nbytes]


def _in_memory(data: bytes, spec: TensorSpec) -> Array:
    return np.frombuffer(data, spec.dtype).reshape([spec.sizes[axis] for axis in spec.dim_order])


def _partition_layers(build: Build, method: str) -> dict[bytes, list[str]]:
    calls = delegate_calls(build.graphs[method].graph_module) if method in build.graphs else ()
    return {
        bytes(lowered.processed_bytes): list(
            dict.fromkeys(filter(None, map(module_path, lowered.original_module.graph.nodes)))
        )
        for _, lowered in calls
    }
