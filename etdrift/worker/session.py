"""A case inside its worker: the steps that the pipeline calls, each returning measurements."""

import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch

from etdrift.checks.bounds.measure import BoundsProber
from etdrift.checks.bounds.memory import watch_memory
from etdrift.checks.calls import measure as state
from etdrift.checks.layers.matcher import LayerMatcher
from etdrift.checks.outputs.generations import match_generations
from etdrift.checks.outputs.matcher import OutputMatcher, compare_runs
from etdrift.checks.outputs.scores import score_method
from etdrift.compare.limits import Score
from etdrift.compare.measurements import (
    Calls,
    Comparison,
    Executed,
    Metrics,
    Outputs,
    Probe,
    TapMeasure,
    Watched,
)
from etdrift.compare.order import put_back
from etdrift.errors import EtdriftError, NotSimulatedError, RunnerUnavailableError
from etdrift.protocol import CASE
from etdrift.pte.reader import read_program
from etdrift.registry.runners import HOST, RUNNERS, Capability, RunnerSpec, runner_of, runner_with
from etdrift.results import GenerationRow
from etdrift.runners.graph import LOWERED_GRAPH
from etdrift.worker.builder.diagnosis import DiagnosingBuilder
from etdrift.worker.execution import Executable, Results, SampleRunner, execute, runner_class
from etdrift.worker.graphs import is_contiguous, user_inputs
from etdrift.worker.models.exported_method import ExportedMethod
from etdrift.worker.models.model import Sample
from etdrift.worker.process.isolation import isolated
from etdrift.worker.reference.eager import flat_inputs
from etdrift.worker.tensors import is_relaid, values_digest

if TYPE_CHECKING:
    from etdrift.checks.simulation.partitions import Disagreement

# Enough to split any loop differently from one thread, and few enough for a small machine.
_OTHER_THREAD_COUNT = 3
# Of a step's time. A runner that hangs is given up while the worker, with its build, can still be saved.
_RUNNER_SHARE = 0.9


class Session(DiagnosingBuilder):
    _not_simulated: str | None = None
    _equals_its_tosa = False

    def prepare_runner(self) -> Mapping[str, str]:
        return runner_class(runner_of(self.case.target)).prepare(self.case.target)

    def run(self, repeats: int) -> Executed:
        try:
            executed, self._results = self._execute(self._executable(), repeats)
        except NotSimulatedError as error:
            self._not_simulated = str(error)
            executed, self._results = self._execute(self._executable(), repeats)
        return replace(executed, not_simulated=self._not_simulated)

    def run_on_more_threads(self) -> Executed | None:
        executable = self._executable()
        if not executable.runner.has(Capability.THREADS):
            return None
        return self._execute(replace(executable, threads=_OTHER_THREAD_COUNT))[0]

    def run_on_own_runtime(self) -> Executed:
        return self._execute(replace(self._executable(), runner=RUNNERS[HOST]))[0]

    def run_file(self, path: Path) -> Executed | None:
        """Another build's program, if the runner needs no more than the file."""
        executable = self._executable()
        if executable.runner.has(Capability.WALKS_GRAPH):
            return None
        data = executable.build.data_path and path.with_suffix(".ptd")
        build = replace(executable.build, path=path, program=read_program(path), data_path=data)
        return self._execute(replace(executable, build=build))[0]

    def match_outputs(self) -> Outputs:
        matchers = [self._matcher(method, method.source.samples) for method in self.methods]
        parts = [
            matcher.match(self._results[method.name], self.folder)
            for method, matcher in zip(self.methods, matchers, strict=True)
        ]
        self._holds = {each.method: each.holds for part in parts for each in part.misplaced}
        return Outputs(
            rows=tuple(row for part in parts for row in part.rows),
            comparisons=tuple(each for part in parts for each in part.comparisons),
            misplaced=tuple(each for part in parts for each in part.misplaced),
            random=tuple(name for part in parts for name in part.random),
            lost_buffers=tuple(name for part in parts for name in part.lost_buffers),
            frozen_buffers=tuple(name for part in parts for name in part.frozen_buffers),
            strided_inputs=self._strided_inputs(),
            relaid_inputs=self._relaid_inputs(),
            written=tuple(each for method in self.methods for each in self._written_inputs(method)),
            not_finite=tuple(name for part in parts for name in part.not_finite),
            constant=tuple(name for part in parts for name in part.constant),
            zero_inputs=self._zero_inputs(),
            shared_buffers=state.shared_buffers(self.methods),
            has_calls=bool(self.model.calls),
            metrics=self._metrics(matchers[0]),
            generations=self._generations(matchers[0]),
            wrapper_departure=self.model.generation.departure if self.model.generation else None,
            wrong_when_lowered=any(
                part.wrong and self._wrong_when_lowered(method, matcher)
                for method, matcher, part in zip(self.methods, matchers, parts, strict=True)
            ),
        )

    def match_calls(self) -> Calls:
        executable, methods = self._executable(), {method.name: method for method in self.methods}
        if not executable.runner.has(Capability.STATE):
            raise RunnerUnavailableError(f"the {executable.runner.name} runner starts afresh for each call")
        calls = [(methods[name], sample) for name, sample in self.model.calls]
        results = isolated(partial(state.execute_calls, calls, executable))
        return state.match_calls(calls, results, self.backend, self.case.tolerances)

    def match_tosa(self) -> Comparison | None:
        """On an NPU: its worst output against the reference model's run of the TOSA that Vela was given."""
        executable = self._executable()
        if not (runner_with(Capability.SPECIFICATION, self.case.target.backend) and self.build.delegated):
            return None
        if not self.build.graphs:
            raise RunnerUnavailableError(
                "the shipped program is not what the target builds, so its TOSA is unknown"
            )
        if executable.runner.has(Capability.SIMULATION):
            found = self.disagreement()
            self._equals_its_tosa = found is None
            return found.comparison if found else Comparison("every partition", Score(math.inf, math.inf))
        results = self._execute(replace(executable, runner=self._runner_with(Capability.SPECIFICATION)))[1]
        comparisons = [
            comparison
            for method in self.methods
            for comparison in compare_runs(
                method, self._results[method.name], results[method.name], self.case.tolerances
            )
        ]
        return min(comparisons, key=lambda each: (each.score.passed, each.score.sqnr_db), default=None)

    def disagreement(self) -> "Disagreement | None":
        from etdrift.checks.simulation.partitions import first_disagreement  # it needs Arm's packages

        return isolated(partial(first_disagreement, self._executable(), self.methods))

    def match_simulation(self) -> bool:
        """Whether the simulator gives the device's outputs."""
        simulated = self._execute(
            replace(self._executable(), runner=self._runner_with(Capability.SIMULATION))
        )[1]
        return all(
            values_digest(ours) == values_digest(theirs)
            for method in self.methods
            for ours, theirs in zip(simulated[method.name], self._results[method.name], strict=True)
        )

    def match_layers(self, keep_in: Path | None) -> tuple[TapMeasure, ...]:
        return tuple(measure for method in self.methods for measure in self._match_layers(method, keep_in))

    def _match_layers(self, method: ExportedMethod, keep_in: Path | None) -> list[TapMeasure]:
        """A tapped build has another schedule, and a fault of Vela's in that alone is not one that ships."""
        matcher = self.layer_matcher(method, keep_in)
        if not self._equals_its_tosa:
            if matcher.executable.runner.has(Capability.THREADS):  # it needs no more than the file
                matcher.shared_in = self.shared_folder
            return matcher.match()
        if measures := matcher.match_if_healthy():
            return measures
        on_tosa = replace(self._executable(), runner=self._runner_with(Capability.SPECIFICATION))
        outputs = self._execute(on_tosa)[1][method.name]
        matcher = self.layer_matcher(method, keep_in, on_tosa, outputs)
        return [replace(measure, from_tosa=True) for measure in matcher.match()]

    def layer_matcher(
        self,
        method: ExportedMethod,
        keep_in: Path | None = None,
        executable: Executable | None = None,
        results: Sequence[Sequence[Any]] | None = None,
    ) -> LayerMatcher:
        outputs = [
            put_back(values, self._holds.get(method.name, {}))
            for values in results or self._results[method.name]
        ]
        # A user's lowering may name each method, so it gets them all.
        others = {each.name: each.program for each in self.methods} if self.case.target.lower else {}
        return LayerMatcher(
            method, outputs, others, self.case, self.backend, executable or self._executable(), keep_in
        )

    def probe_bounds(self) -> tuple[Probe, ...]:
        executable = self._executable()
        if not executable.runner.has(Capability.DYNAMIC_SHAPES):
            raise RunnerUnavailableError(
                f"the {executable.runner.name} runner takes no other shapes than the largest"
            )
        # One probe that hangs must leave the others their share of the stage's time.
        probers = (
            BoundsProber(each, executable, partial(self._matcher, each), self.case.timeout / 4)
            for each in self.methods
        )
        return tuple(probe for prober in probers for probe in prober.probe())

    def watch_memory(self) -> Watched:
        executable = self._executable()
        parts = [
            isolated(partial(watch_memory, executable, method, self._results[method.name]))
            for method in self.methods
        ]
        return Watched(
            tuple(slot for part in parts for slot in part.uninitialized),
            tuple(reason for part in parts for reason in part.unwatched),
        )

    def _executable(self) -> Executable:
        runner = runner_of(self.case.target, delegated=self.build.delegated)
        if self._not_simulated:
            if not self.build.graphs:
                raise RunnerUnavailableError(
                    f"the simulation lacks {self._not_simulated}, and the shipped program's TOSA is unknown: "
                    "give the target `fvp:` or `command:`"
                )
            runner = self._runner_with(Capability.SPECIFICATION)
        if runner.has(Capability.WALKS_GRAPH) and not self.build.graphs:
            raise RunnerUnavailableError(
                f"the shipped program is not what the target builds from the source, so {runner.name} cannot "
                "run it: give the target `fvp:` or `command:`"
            )
        deadline = time.monotonic() + _RUNNER_SHARE * self.case.timeout
        return Executable(runner, self.build, self.case.target, self.folder, deadline=deadline)

    def _runner_with(self, capability: Capability) -> RunnerSpec:
        runner = runner_with(capability, self.case.target.backend)
        assert runner
        return runner

    def _execute(self, executable: Executable, repeats: int = 1) -> tuple[Executed, Results]:
        return isolated(partial(execute, executable, self.methods, repeats))

    def _matcher(self, method: ExportedMethod, samples: Sequence[Sample]) -> OutputMatcher:
        return OutputMatcher(method, samples, self.backend.arithmetic(method.program), self.case.tolerances)

    def _wrong_when_lowered(self, method: ExportedMethod, matcher: OutputMatcher) -> bool:
        if not self.build.graphs:
            return False
        sample_runner = SampleRunner(replace(self._executable(), runner=LOWERED_GRAPH), method)
        try:
            return isolated(lambda: matcher.match(list(sample_runner.feed(method.source.samples))).wrong)
        except EtdriftError:  # a backend's own operators may have no kernels in torch
            return False

    def _written_inputs(self, method: ExportedMethod) -> list[Comparison]:
        if not method.written_inputs:
            return []
        arguments = method, self._executable(), self.backend, self.case.tolerances
        return isolated(partial(state.match_written_inputs, *arguments))

    def _zero_inputs(self) -> bool:
        samples = (sample for method in self.methods for sample in method.source.samples)
        tensors = [
            each for sample in samples for each in flat_inputs(sample) if isinstance(each, torch.Tensor)
        ]
        return bool(tensors) and not any(each.any() for each in tensors)

    def _relaid_inputs(self) -> tuple[str, ...]:
        found: dict[str, None] = {}
        for method in self.methods:
            declared = user_inputs(method.exported), self.build.program.methods[method.name].inputs
            for sample in method.source.samples:
                for value, node, spec in zip(method.inputs(sample), *declared, strict=True):
                    if spec and value.dim() == len(spec.dim_order) and is_relaid(value, spec.dim_order):
                        found[node.name] = None
        return tuple(found)

    def _strided_inputs(self) -> tuple[str, ...]:
        if self.backend.channels_last_inputs:  # the user did not choose their layout
            return ()
        nodes = (node for method in self.methods for node in user_inputs(method.exported))
        return tuple(node.name for node in nodes if not is_contiguous(node))

    def _generations(self, matcher: OutputMatcher) -> tuple[GenerationRow, ...]:
        generation, method = self.model.generation, self.methods[0]
        arguments = method, matcher, self._results[method.name], self._executable()
        return tuple(match_generations(generation, *arguments)) if generation else ()

    def _metrics(self, matcher: OutputMatcher) -> Metrics | None:
        metric, method = self.model.metric, self.methods[0]
        return score_method(metric, method, matcher, self._results[method.name]) if metric else None


if TYPE_CHECKING:
    CASE.implemented_by(Session)
