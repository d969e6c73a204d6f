"""Feeds a program its samples. Call these in an isolated process: runtimes crash."""

import gc
import pkgutil
import re
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from etdrift.case import Target
from etdrift.compare.measurements import Executed, Slot
from etdrift.errors import ProgramError, UserError
from etdrift.pte.program import Method
from etdrift.registry.backends import backend_of
from etdrift.registry.runners import Capability, RunnerSpec
from etdrift.runners.base import Build, Runner
from etdrift.support.clock import CLOCK
from etdrift.worker import compat
from etdrift.worker.graphs import delegate_calls, is_quantization, layer_name
from etdrift.worker.models.exported_method import ExportedMethod
from etdrift.worker.models.model import Sample
from etdrift.worker.tensors import dtype_name, values_digest

Results = Mapping[str, list[list[Any]]]  # each method's outputs, for each sample
Call = Callable[[Any, Sequence[Any]], list[Any]]  # takes a runner, and the inputs
# Such a runner's whole call is emulation. One with a process of its own stops the clock itself.
_EMULATES_IN_PYTHON = (Capability.SIMULATION, Capability.SPECIFICATION)


def runner_class(runner: RunnerSpec) -> type[Runner]:
    """Imported on first use, since a toolchain may lack what another runner needs."""
    found: type[Runner] = pkgutil.resolve_name(runner.implementation)
    return found


@dataclass(frozen=True)
class ProgramRun:
    """What a plug-in's check is given to measure."""

    program_path: Path  # of the .pte file
    outputs: Results  # as the runtime gave them: `outputs[method][sample][position]`
    options: Mapping[str, Any]  # the check's section of the suite, with its defaults


@dataclass(frozen=True)
class Executable:
    """A build, with the runner that executes it."""

    runner: RunnerSpec
    build: Build
    target: Target
    folder: Path
    threads: int = 1
    deadline: float | None = None  # by `CLOCK`

    def load(self) -> Runner:
        if self.runner.has(Capability.THREADS) and not self.runner.has(Capability.GUARDED_MEMORY):
            compat.set_runtime_threads(self.threads)
        runner = runner_class(self.runner)(self.build, self.target, self.folder)
        runner.threads, runner.deadline = self.threads, self.deadline
        return runner

    def failed_layer(self, error: ProgramError, method: ExportedMethod) -> str | None:
        """The layer of the operation that a runner or a delegate's message names."""
        prefix, pattern = method.source.wrapper_prefix, backend_of(self.target).failed_node
        if error.layer:
            return error.layer.removeprefix(prefix)
        named, graph = pattern and re.search(pattern, str(error)), self.build.graphs.get(method.name)
        if not (named and graph):
            return None
        layers = {
            layer_name(node, prefix)
            for _, lowered in delegate_calls(graph.graph_module)
            for node in lowered.original_module.graph.nodes
            if node.op == "call_function" and not is_quantization(node)
            if node.meta.get("debug_handle") == int(named[1])
        }
        return layers.pop() if len(layers) == 1 else None


class SampleRunner:
    """Feeds one method its samples. It loads the method anew wherever state must not reach the next one."""

    def __init__(
        self, executable: Executable, method: ExportedMethod, output_count: int | None = None
    ) -> None:
        self.seconds: list[float] = []
        self.counters: dict[str, int] = {}
        self._executable, self._method = executable, method
        self._output_count = output_count or len(method.output_names)
        self.runner: Runner | None = None

    def feed(self, samples: Sequence[Sample], call: Call | None = None) -> Iterator[list[Any]]:
        """`call` executes once, in place of the runner's own."""
        try:
            yield from self._fed(samples, call)
        except ProgramError as error:
            error.layer = self._executable.failed_layer(error, self._method)
            raise

    def _fed(self, samples: Sequence[Sample], call: Call | None) -> Iterator[list[Any]]:
        method = self._method
        for index, sample in enumerate(samples):
            if self.runner is None or (method.stateful and (index == 0 or not method.source.sequence)):
                self.runner = self._executable.load()
            inputs = method.inputs(sample)
            started = time.perf_counter()
            with CLOCK.emulating(any(map(self._executable.runner.has, _EMULATES_IN_PYTHON))):
                outputs = call(self.runner, inputs) if call else self.runner.call(method.name, inputs)
            self.seconds.append(self.runner.seconds or time.perf_counter() - started)
            if self._executable.runner.has(Capability.COUNTERS):
                self.counters = self.counters or dict(self.runner.counters)
            if self._executable.runner.plugin:
                outputs = _as_declared(outputs, self._executable.build.program.methods[method.name])
            if len(outputs) < self._output_count:
                raise ProgramError(
                    f"it returned {len(outputs)} outputs, and the model has {self._output_count}"
                )
            yield outputs[len(outputs) - self._output_count :]  # inputs that it wrote to come first

    def unload(self) -> None:
        """A heap that a kernel corrupted often shows only now."""
        if self.runner:
            self.runner.close()
        self.runner = None
        gc.collect()


def _as_declared(outputs: Any, method: Method) -> list[Any]:
    """Tensors of our own, from what a plug-in's runner returned. It may reuse its arrays."""
    if not isinstance(outputs, list | tuple) or len(outputs) != len(method.outputs):
        raise ProgramError(f"the runner must return a list of the program's {len(method.outputs)} outputs")
    pairs = zip(outputs, method.outputs, strict=True)
    return [torch.asarray(value, copy=True) if spec else value for value, spec in pairs]


def execute(
    executable: Executable, methods: Sequence[ExportedMethod], repeats: int = 1
) -> tuple[Executed, Results]:
    results: dict[str, list[list[Any]]] = {}
    passes: list[dict[Slot, str]] = [{} for _ in range(repeats)]
    sample_runners = []
    for method in methods:
        _require_fit(executable, method)
        sample_runners.append(sample_runner := SampleRunner(executable, method))
        for digests in passes:
            outputs = list(sample_runner.feed(method.source.samples))
            results.setdefault(method.name, outputs)
            digests |= output_digests(method, outputs)
        sample_runner.unload()
    latency = 1000 * min(sample_runners[0].seconds) if executable.runner.has(Capability.LATENCY) else None
    return Executed(executable.runner.name, tuple(passes), latency, sample_runners[0].counters), results


def closed_loop(executable: Executable, method: ExportedMethod) -> tuple[Sample, ...]:
    """The samples as they are when the program's own outputs are fed back."""
    _require_fit(executable, method)
    samples, sample_runner = list(method.source.samples), SampleRunner(executable, method)
    for step, outputs in enumerate(sample_runner.feed(samples), 1):  # which reads each when it needs it
        if step < len(samples):
            samples[step] = method.after(outputs, samples[step])
    sample_runner.unload()
    return tuple(samples)


def output_digests(method: ExportedMethod, outputs: Sequence[Sequence[Any]]) -> dict[Slot, str]:
    return {
        Slot(method.name, sample, name): values_digest([value])
        for sample, values in enumerate(outputs)
        for name, value in zip(method.output_names, values, strict=True)
    }


def _require_fit(executable: Executable, method: ExportedMethod) -> None:
    declared_methods = executable.build.program.methods
    if method.name not in declared_methods:
        raise UserError(f"the program has no method {method.name!r}, only {', '.join(declared_methods)}")
    if method.stateful and method.source.sequence and not executable.runner.has(Capability.STATE):
        raise UserError(
            f"the {executable.runner.name} runner starts afresh for each call, so it cannot run a `sequence`"
        )
    declared, given = declared_methods[method.name].inputs, method.inputs(method.source.samples[0])
    if len(declared) != len(given):
        raise UserError(f"the program takes {len(declared)} inputs, and the model {len(given)}")
    for index, (spec, value) in enumerate(zip(declared, given, strict=True)):
        shape = tuple(getattr(value, "shape", ()))
        if not spec or value.is_complex():
            continue
        if spec.dtype != dtype_name(value) or not (spec.dynamic or spec.sizes == shape):
            raise UserError(
                f"the program takes {spec.dtype}{list(spec.sizes)} as input {index}, "
                f"and the model's sample is {dtype_name(value)}{list(shape)}"
            )
