"""Feeds a program its samples. Call these in an isolated process: runtimes crash."""

import gc
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from etdrift.case import Target
from etdrift.compare.measurements import Executed, Slot
from etdrift.errors import ProgramError, UserError
from etdrift.vocabulary import RunnerName
from etdrift.worker import compat
from etdrift.worker.models.exported_method import Subject
from etdrift.worker.models.model import Sample
from etdrift.worker.runners.base import Build, Runner
from etdrift.worker.tensors import dtype_name, values_digest

Results = Mapping[str, list[list[Any]]]  # each method's outputs, for each sample


@dataclass(frozen=True)
class Device:
    """A build, with the runner that executes it."""

    runner: type[Runner]
    build: Build
    target: Target
    folder: Path
    threads: int = 1

    def load(self) -> Runner:
        if self.runner.threaded:
            compat.set_runtime_threads(self.threads)
        return self.runner(self.build, self.target, self.folder)


class Feeder:
    """Keeps one method loaded for as long as no state can pass from one sample to the next."""

    def __init__(self, device: Device, subject: Subject, output_count: int | None = None) -> None:
        self.seconds: list[float] = []
        self.counters: dict[str, int] = {}
        self._device, self._subject = device, subject
        self._output_count = output_count or len(subject.output_names)
        self._runner: Runner | None = None

    def feed(self, samples: Sequence[Sample]) -> Iterator[list[Any]]:
        subject = self._subject
        for index, sample in enumerate(samples):
            if self._runner is None or (subject.stateful and (index == 0 or not subject.source.sequence)):
                self._runner = self._device.load()
            inputs = subject.inputs(sample)
            started = time.perf_counter()
            outputs = self._runner.call(subject.name, inputs)
            self.seconds.append(time.perf_counter() - started)
            self.counters = self.counters or dict(self._runner.counters)
            if len(outputs) < self._output_count:
                raise ProgramError(
                    f"it returned {len(outputs)} outputs, and the model has {self._output_count}"
                )
            yield outputs[len(outputs) - self._output_count :]  # inputs that it wrote to come first

    def unload(self) -> None:
        """A heap that a kernel corrupted often shows only now."""
        self._runner = None
        gc.collect()


def execute(device: Device, subjects: Sequence[Subject], repeats: int = 1) -> tuple[Executed, Results]:
    results: dict[str, list[list[Any]]] = {}
    passes: list[dict[Slot, str]] = [{} for _ in range(repeats)]
    feeders = []
    for subject in subjects:
        _require_fit(device, subject)
        feeders.append(feeder := Feeder(device, subject))
        for digests in passes:
            outputs = list(feeder.feed(subject.source.samples))
            results.setdefault(subject.name, outputs)
            for index, values in enumerate(outputs):
                for name, value in zip(subject.output_names, values, strict=True):
                    digests[Slot(subject.name, index, name)] = values_digest([value])
        feeder.unload()
    # The time of a simulator or a reference model says nothing about the program.
    latency = 1000 * min(feeders[0].seconds) if device.runner.name is RunnerName.HOST else None
    return Executed(device.runner.name, tuple(passes), latency, feeders[0].counters), results


def _require_fit(device: Device, subject: Subject) -> None:
    methods = device.build.program.methods
    if subject.name not in methods:
        raise UserError(f"the program has no method {subject.name!r}, only {', '.join(methods)}")
    if subject.stateful and subject.source.sequence and not device.runner.keeps_state:
        raise UserError(
            f"the {device.runner.name} runner starts afresh for each call, so it cannot run a `sequence`"
        )
    declared, given = methods[subject.name].inputs, subject.inputs(subject.source.samples[0])
    if len(declared) != len(given):
        raise UserError(f"the program takes {len(declared)} inputs, and the model {len(given)}")
    for index, (spec, value) in enumerate(zip(declared, given, strict=True)):
        shape = tuple(getattr(value, "shape", ()))
        if (
            spec
            and not value.is_complex()
            and (spec.dtype != dtype_name(value) or not (spec.dynamic or spec.sizes == shape))
        ):
            raise UserError(
                f"the program takes {spec.dtype}{list(spec.sizes)} as input {index}, "
                f"and the model's sample is {dtype_name(value)}{list(shape)}"
            )
