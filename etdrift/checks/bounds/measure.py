"""Runs a program at the bounds of its dynamic shapes and past them, and with its memory watched."""

import contextlib
import math
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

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
from etdrift.worker.execution import Executable, SampleRunner
from etdrift.worker.graphs import random_outputs, tensor_of, user_inputs
from etdrift.worker.models.exported_method import ExportedMethod
from etdrift.worker.models.model import Sample
from etdrift.worker.process.isolation import isolated
from etdrift.worker.reference.eager import flat_inputs, with_inputs
from etdrift.worker.session import Session
from etdrift.worker.tensors import in_dim_order, values_digest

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
def watch_memory(session: Session) -> Watched:
    executable = session.executable()
    parts = [
        isolated(partial(_watch, executable, each, session.results[each.name])) for each in session.methods
    ]
    return Watched(
        tuple(slot for part in parts for slot in part.uninitialized),
        tuple(reason for part in parts for reason in part.unwatched),
    )


def _watch(executable: Executable, method: ExportedMethod, results: Sequence[Sequence[Any]]) -> Watched:
    """Executes the method on filled arenas, watching each instruction. `results` are of arenas of zeros."""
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
        zeroed, again = filled_with(0), filled_with(_POISON)
        moved = [slot for slot, digest in poisoned.items() if zeroed[slot] != digest == again[slot]]
    return Watched(tuple(moved), tuple(filter(None, unwatched)))


class _Dimension(NamedTuple):
    low: int
    high: int


class BoundsProber:
    def __init__(self, session: Session, method: ExportedMethod) -> None:
        self._session, self._method, self._executable = session, method, session.executable()
        tensors = map(tensor_of, user_inputs(method.exported))
        self._declared = [None if tensor is None else tuple(tensor.shape) for tensor in tensors]
        self._dimensions = self._find_dimensions()

    def probe(self) -> list[Probe]:
        """Empty when the source has no dynamic shapes."""
        if not self._dimensions:
            return []
        lowest = self._shapes({symbol: each.low for symbol, each in self._dimensions.items()})
        highest = self._shapes(self._highs())
        # Down, up and down again on one loaded method: a buffer that shrank must be able to grow.
        within = [shapes for shapes in (lowest, highest, lowest) if self._eager_accepts(shapes)]
        beyond = [shapes for shapes in dict.fromkeys(self._beyond(highest)) if self._eager_accepts(shapes)]
        probes = [self._attempt([shapes], within_bounds=False) for shapes in beyond]
        return [self._attempt(within, within_bounds=True), *probes] if within else probes

    def _find_dimensions(self) -> dict[Any, _Dimension]:
        planned = self._executable.build.program.methods[self._method.name].inputs
        dimensions: dict[Any, _Dimension] = {}
        derived: dict[Any, _Dimension] = {}
        for shape, spec in zip(self._declared, planned, strict=True):
            for axis, size in enumerate(shape or ()):
                if not (isinstance(size, torch.SymInt) and spec):
                    continue
                if not size.node.expr.is_Symbol:
                    derived |= self._root_of(size.node.expr, spec.sizes[axis])
                else:
                    low, high = size_range(size, self._method.exported)
                    # With no bound of its own, a size is bounded by what the program planned for.
                    dimensions[size.node.expr] = _Dimension(max(low, 1), high or spec.sizes[axis])
        return derived | dimensions

    def _root_of(self, size: Any, planned: int) -> dict[Any, _Dimension]:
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
        return {
            symbol: _Dimension(
                max(int(low), 1), int(high if high.is_Integer else (planned - offset) // factor)
            )
        }

    def _highs(self) -> dict[Any, int]:
        return {symbol: each.high for symbol, each in self._dimensions.items()}

    def _shapes(self, sizes: Mapping[Any, int]) -> Shapes:
        def concrete(size: Any) -> int:
            if isinstance(size, int):
                return size
            known = size.node.expr.subs(sizes)
            return int(known if known.is_number else size.node.hint)

        return tuple(None if shape is None else tuple(map(concrete, shape)) for shape in self._declared)

    def _beyond(self, highest: Shapes) -> Iterator[Shapes]:
        highs = self._highs()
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
        sample_runner = SampleRunner(self._executable, self._method)
        try:
            results = list(sample_runner.feed(samples))
        except ProgramError as error:
            # A copy, since the traceback would keep the method loaded through the clean-up.
            refusal = type(error)(str(error), error.code)
        else:
            sample_runner.unload()
            return results
        sample_runner.unload()
        raise refusal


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
