"""Executes a method once more on the native runner, with its arenas filled and each instruction watched."""

from collections.abc import Sequence
from typing import Any

from etdrift.compare.measurements import Slot, Watched
from etdrift.registry.runners import Capability
from etdrift.runners.native.runner import NativeRunner
from etdrift.worker.execution import Executable, SampleRunner
from etdrift.worker.graphs import random_outputs
from etdrift.worker.models.exported_method import ExportedMethod
from etdrift.worker.tensors import values_digest

# NaN in every float type, so that it shows even through a product with zero.
_POISON = 0xFF
_ZEROS = 0x00


def watch_memory(executable: Executable, method: ExportedMethod, results: Sequence[Sequence[Any]]) -> Watched:
    """`results` are those of arenas that began as zeros. Call this in an isolated process."""
    samples = method.source.samples[: 1 if executable.runner.has(Capability.EMULATED) else None]
    random, unwatched = random_outputs(method.program), set[str | None]()

    def digests(outputs: Sequence[Sequence[Any]]) -> dict[Slot, str]:
        return {
            Slot(method.name, sample, name): values_digest([value])
            for sample, values in enumerate(outputs[: len(samples)])
            for index, (name, value) in enumerate(zip(method.output_names, values, strict=True))
            if index not in random
        }

    def filled_with(pattern: int) -> dict[Slot, str]:
        def call(runner: NativeRunner, inputs: Sequence[Any]) -> list[Any]:
            unwatched.add(runner.unwatchable(method.name))
            return runner.call_watched(method.name, inputs, pattern, method.written_inputs)

        return digests(list(SampleRunner(executable, method).feed(samples, call)))

    poisoned, moved = filled_with(_POISON), []
    if poisoned != digests(results):
        # What differs between two like executions is for the determinism check.
        zeroed, again = filled_with(_ZEROS), filled_with(_POISON)
        moved = [slot for slot, digest in poisoned.items() if zeroed[slot] != digest == again[slot]]
    return Watched(tuple(moved), tuple(filter(None, unwatched)))
