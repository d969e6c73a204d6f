"""Runs a program at the bounds of its dynamic shapes and past them, and with its memory watched."""

import contextlib
import math
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import torch

from etdrift.checks.bounds.verdicts import PROBE_BOUNDS, WATCH_MEMORY, Probe, Watched
from etdrift.checks.outputs.matcher import OutputMatcher
from etdrift.compare.limits import MEANINGFUL_SQNR_DB, Score
from etdrift.compare.measurements import Comparison, Slot
from etdrift.errors import EtdriftError, MachineError, ProgramError, RunnerUnavailableError
from etdrift.registry.runners import Capability
from etdrift.runners.native.runner import NativeRunner
from etdrift.worker.builder.exporting import size_range
from etdrift.worker.comparison import compare
from etdrift.worker.execution import Executable, SampleRunner, output_digests
from etdrift.worker.graphs import random_outputs, tensor_of, user_inputs
from etdrift.worker.models.exported_method import ExportedMethod
from etdrift.worker.models.model import Sample
from etdrift.worker.process.isolation import isolated
from etdrift.worker.reference.eager import flat_inputs, with_inputs
from etdrift.worker.session import Session
from etdrift.worker.tensors import in_dim_order

Ranges = dict[Any, tuple[int, int]]  # the lowest and the highest value of each symbolic size
Shapes = tuple[tuple[int, ...] | None, ...]  # for each flat input that is a tensor

# Inputs that broadcast against one another can ask eager for the square of their size.
_MOST_PROBED_ELEMENTS = 2**26
# NaN in every float type, so that it shows even through a product with zero.
_POISON = 0xFF


@PROBE_BOUNDS.served_by
def probe_bounds(session: Session) -> tuple[Probe, ...]:
    runner = session.executable().runner
    if not runner.has(Capability.DYNAMIC_SHAPES):
        raise RunnerUnavailableError(f"the {runner.name} runner takes no other shapes than the largest")
    return tuple(probe for method in session.methods for probe in BoundsProber(session, method).probe())


@WATCH_MEMORY.served_by
def watch_memory(session: Session) -> list[Watched]:
    watch = partial(_watch, session.executable())
    return [isolated(partial(watch, method, session.results[method.name])) for method in session.methods]


def _watch(executable: Executable, method: ExportedMethod, results: Sequence[Sequence[Any]]) -> Watched:
    """Runs the method with its arenas filled with 0xFF. `results` are from the first run, with zeros."""
    samples = method.source.samples[: 1 if executable.runner.has(Capability.EMULATED) else None]
    random, unwatched = {method.output_names[at] for at in random_outputs(method.program)}, set[str | None]()

    def digests(outputs: Sequence[Sequence[Any]]) -> dict[Slot, str]:
        found = output_digests(method, outputs[: len(samples)])
        return {slot: digest for slot, digest in found.items() if slot.output not in random}

    def filled_with(pattern: int) -> dict[Slot, str]:
        def call(runner: NativeRunner, inputs: Sequence[Any]) -> list[Any]:
            unwatched.add(runner.unwatchable(method.name))
            return runner.call_watched(method.name, inputs, pattern, method.written_inputs)

        return digests(list(SampleRunner(executable, method).feed(samples, call)))

    poisoned, moved = filled_with(_POISON), []
    if poisoned != digests(results):
        # An output that also differs between two runs with the same filling is left to `determinism`.
        zeroed, again = filled_with(0), filled_with(_POISON)
        moved = [slot for slot, digest in poisoned.items() if zeroed[slot] != digest == again[slot]]
    return Watched(tuple(moved), tuple(filter(None, unwatched)))


class BoundsProber:
    def __init__(self, session: Session, method: ExportedMethod) -> None:
        self._session, self._method, self._executable = session, method, session.executable()
        tensors = map(tensor_of, user_inputs(method.exported))
        self._declared = [None if tensor is None else tuple(tensor.shape) for tensor in tensors]

    def probe(self) -> list[Probe]:
        """Empty when the source has no dynamic shapes."""
        if not (ranges := self._ranges()):
            return []
        highs = {symbol: high for symbol, (_, high) in ranges.items()}
        lowest = self._shapes({symbol: low for symbol, (low, _) in ranges.items()})
        highest = self._shapes(highs)
        # Down, up and down again on one loaded method: a buffer that shrank must be able to grow.
        within = [shapes for shapes in (lowest, highest, lowest) if self._eager_accepts(shapes)]
        beyond = [shapes for shapes in dict.fromkeys(self._beyond(highs)) if self._eager_accepts(shapes)]
        probes = [self._attempt([shapes], within_bounds=False) for shapes in beyond]
        return [self._attempt(within, within_bounds=True), *probes] if within else probes

    def _ranges(self) -> Ranges:
        planned = self._executable.build.program.methods[self._method.name].inputs
        dimensions: Ranges = {}
        derived: Ranges = {}
        for shape, spec in zip(self._declared, planned, strict=True):
            for axis, size in enumerate(shape or ()):
                if not (isinstance(size, torch.SymInt) and spec):
                    continue
                if not size.node.expr.is_Symbol:
                    derived |= self._root_of(size.node.expr, spec.sizes[axis])
                else:
                    low, high = size_range(size, self._method.exported)
                    # With no bound of its own, a size is bounded by what the program planned for.
                    dimensions[size.node.expr] = max(low, 1), high or spec.sizes[axis]
        return derived | dimensions

    def _root_of(self, size: Any, planned: int) -> Ranges:
        """The `Dim` that a size such as `2 * Dim` or `Dim + 1` is derived from."""
        if len(size.free_symbols) != 1:
            return {}
        (symbol,) = size.free_symbols
        offset = size.subs(symbol, 0)
        factor = size.subs(symbol, 1) - offset
        if not (factor > 0 and size == factor * symbol + offset):
            return {}
        ranges = self._method.exported.range_constraints
        if symbol in ranges:
            low, high = ranges[symbol].lower, ranges[symbol].upper
        elif size in ranges:
            low, high = ((bound - offset) / factor for bound in (ranges[size].lower, ranges[size].upper))
        else:
            return {}
        return {symbol: (max(int(low), 1), int(high if high.is_Integer else (planned - offset) // factor))}

    def _shapes(self, sizes: Mapping[Any, int]) -> Shapes:
        def concrete(size: Any) -> int:
            if isinstance(size, int):
                return size
            known = size.node.expr.subs(sizes)
            return int(known if known.is_number else size.node.hint)

        return tuple(None if shape is None else tuple(map(concrete, shape)) for shape in self._declared)

    def _beyond(self, highs: dict[Any, int]) -> Iterator[Shapes]:
        highest = self._shapes(highs)
        for symbol, high in highs.items():
            yield self._shapes(highs | {symbol: high + 1})
        yield self._shapes({symbol: 4 * high for symbol, high in highs.items()})
        # The same number of elements fits each input's buffer, and may still not fit the results'.
        for squeeze in (_all_into, _half_into):
            reshaped = tuple(
                shape and (squeeze(shape, axis) if (axis := _dynamic_axis(declared)) is not None else shape)
                for shape, declared in zip(highest, self._declared, strict=True)
            )
            if reshaped != highest:
                yield reshaped

    def _sample(self, shapes: Shapes) -> Sample:
        """Repeats a real sample along each axis, so that token ids and masks stay valid."""
        example = self._method.source.samples[0]
        values = flat_inputs(example)
        return with_inputs(example, [_resized(*pair) for pair in zip(values, shapes, strict=True)])

    def _eager_accepts(self, shapes: Shapes) -> bool:
        """Shapes that the model itself refuses have no right answer."""
        with contextlib.suppress(RuntimeError):  # they do not broadcast, so nothing is squared
            if math.prod(torch.broadcast_shapes(*filter(None, shapes))) > _MOST_PROBED_ELEMENTS:
                return False
        try:
            self._method.source.eager([self._sample(shapes)])
        except (RuntimeError, IndexError, ValueError, AssertionError):
            return False
        return True

    def _attempt(self, calls: Sequence[Shapes], within_bounds: bool) -> Probe:
        described = [_listed(shapes) for shapes in dict.fromkeys(calls)]
        samples = [self._sample(shapes) for shapes in calls]
        try:
            # One probe that hangs must leave the others their share of the stage's time.
            results = isolated(partial(self._execute, samples), self._session.case.timeout / 4)
        except MachineError:
            raise
        except EtdriftError as error:
            return Probe(described, within_bounds, error=error)
        try:
            comparisons = OutputMatcher(self._session, self._method, samples).match(results).comparisons
        except RuntimeError:  # the graph holds for its declared range only, so eager must judge
            comparisons = self._against_eager(samples, results)
        wrong = next((each for each in comparisons if not each.score.passed), None)
        return Probe([_listed(calls[wrong.sample])] if wrong else described, within_bounds, wrong=wrong)

    def _against_eager(self, samples: Sequence[Sample], results: list[list[Any]]) -> tuple[Comparison, ...]:
        """The results may be quantized, so they need only resemble eager's."""
        eager = self._method.source.eager(samples)
        return tuple(
            compare(name, got, wanted, lambda error: Score(error.sqnr_db(), MEANINGFUL_SQNR_DB))
            for values, named in zip(results, eager, strict=True)
            for got, (name, wanted) in zip(values, named, strict=True)
        )

    def _execute(self, samples: Sequence[Sample]) -> list[list[Any]]:
        sample_runner, refusal = SampleRunner(self._executable, self._method), None
        try:
            results = list(sample_runner.feed(samples))
        except ProgramError as error:
            # A copy, since the traceback would keep the method loaded through the clean-up.
            refusal = type(error)(str(error), error.code)
        sample_runner.unload()
        if refusal:
            raise refusal
        return results


def _dynamic_axis(shape: Sequence[Any] | None) -> int | None:
    return next((axis for axis, size in enumerate(shape or ()) if isinstance(size, torch.SymInt)), None)


def _all_into(shape: tuple[int, ...], axis: int) -> tuple[int, ...]:
    return tuple(math.prod(shape) if each == axis else 1 for each in range(len(shape)))


def _half_into(shape: tuple[int, ...], axis: int) -> tuple[int, ...]:
    donor = next((each for each, size in enumerate(shape) if each != axis and size % 2 == 0), None)
    if donor is None:
        return shape
    return tuple(
        size * 2 if each == axis else size // 2 if each == donor else size for each, size in enumerate(shape)
    )


def _resized(example: Any, shape: tuple[int, ...] | None) -> Any:
    value = example
    for axis, size in enumerate(shape or ()):
        value = value.index_select(axis, torch.arange(size) % value.shape[axis])
    return in_dim_order(value, example.dim_order()) if shape else value


def _listed(shapes: Shapes) -> list[list[int]]:
    return [list(shape) for shape in shapes if shape is not None]
