"""Checks what a method leaves behind: inputs that it wrote to, and buffers that other methods read."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from etdrift.case import Tolerances
from etdrift.compare.limits import Conditioning
from etdrift.compare.measurements import Calls, Comparison
from etdrift.worker.builder.backend import Backend
from etdrift.worker.checks.reference import Reference
from etdrift.worker.comparison import real_values, sqnr_between
from etdrift.worker.execution import Executable, SampleRunner
from etdrift.worker.graphs import (
    is_quantized,
    placeholders,
    random_outputs,
    result_qparams,
    user_inputs,
    user_outputs,
)
from etdrift.worker.models.exported_method import ExportedMethod
from etdrift.worker.models.model import Sample
from etdrift.worker.reference.conditioning import ConditioningTracker
from etdrift.worker.reference.eager import flat_inputs
from etdrift.worker.reference.float64 import recomputed_calls, recomputed_outputs
from etdrift.worker.reference.interpreter import Interpreter

Call = tuple[ExportedMethod, Sample]


def match_written_inputs(
    method: ExportedMethod, executable: Executable, backend: Backend, tolerances: Tolerances
) -> list[Comparison]:
    """A program returns them before its outputs. Call this in an isolated process."""
    arithmetic = backend.arithmetic(method.program)
    reference = Interpreter(method.program, arithmetic.overrides)
    unquantized, names = Interpreter(method.exported), [node.name for node in user_inputs(method.exported)]
    count = len(method.written_inputs) + len(method.output_names)
    samples, comparisons = method.source.samples, []
    returned = SampleRunner(executable, method, count).feed(samples)
    given = [method.inputs(sample) for sample in samples]
    recomputed = recomputed_outputs(method.program, given, method.source.sequence, arithmetic.half_sums)
    for index, (sample, inputs) in enumerate(zip(samples, given, strict=True)):
        if not method.source.sequence:
            reference.reset()
            unquantized.reset()
        reference.run(inputs)
        unquantized.run(flat_inputs(method.source.fitted(sample)))
        # A quantizer may drop a write, and the program then leaves the input as it was.
        kept = reference.written_inputs.keys() >= method.written_inputs
        actuals = next(returned) if kept else [inputs[each] for each in sorted(method.written_inputs)]
        written = zip(sorted(method.written_inputs), actuals, strict=False)
        for result, (position, actual) in enumerate(written, len(method.output_names)):
            wanted = unquantized.written_inputs[position]
            expected = reference.written_inputs[position] if kept else wanted
            recompute = recomputed[index].of(result) if kept else None
            judged = Reference(expected, None, _loss(method, expected, wanted), Conditioning(), recompute)
            comparisons.append(judged.judge(names[position], actual, tolerances).at(method.name, index))
    return comparisons


def shared_buffers(methods: Sequence[ExportedMethod]) -> tuple[str, ...]:
    def used(method: ExportedMethod) -> set[str]:
        buffers = method.exported.graph_signature.inputs_to_buffers
        read = (buffers.get(node.name) for node in placeholders(method.exported) if node.users)
        return {*filter(None, read), *method.state}

    pairs = ((one, other) for one in methods for other in methods if other is not one)
    return tuple(sorted({name for one, other in pairs for name in one.state & used(other)}))


def execute_calls(calls: Sequence[Call], executable: Executable) -> list[list[Any]]:
    """Call this in an isolated process."""
    runner = executable.load()
    returned = (runner.call(method.name, method.inputs(sample)) for method, sample in calls)
    return [
        values[len(values) - len(method.output_names) :]
        for values, (method, _) in zip(returned, calls, strict=True)
    ]


def match_calls(
    calls: Sequence[Call], results: Sequence[Sequence[Any]], backend: Backend, tolerances: Tolerances
) -> Calls:
    methods = {method.name: method for method, _ in calls}

    def compared(shared: bool) -> Iterator[Comparison]:
        references = _references(calls, backend, shared)
        for index, ((method, _), values, wanted) in enumerate(zip(calls, results, references, strict=True)):
            random = random_outputs(method.program)
            for position, name in enumerate(method.output_names):
                if position not in random:
                    yield wanted[position].judge(name, values[position], tolerances).at(method.name, index)

    found = Calls(tuple(method.name for method, _ in calls), tuple(compared(shared=True)))
    if all(each.score.passed for each in found.comparisons):
        return found
    apart = all(each.score.passed for each in compared(shared=False))
    return replace(found, unshared=shared_buffers(list(methods.values())) if apart else ())


def _references(calls: Sequence[Call], backend: Backend, shared: bool) -> Iterator[list[Reference]]:
    states: dict[tuple[str, bool], dict[str, Any]] = {}

    def state(name: str, quantized: bool) -> dict[str, Any]:
        return states.setdefault(("" if shared else name, quantized), {})

    half_sums = backend.arithmetic(calls[0][0].program).half_sums
    recomputed = recomputed_calls(
        [(method.program, method.inputs(sample)) for method, sample in calls], half_sums
    )
    for (method, sample), recomputation in zip(calls, recomputed, strict=True):
        arithmetic = backend.arithmetic(method.program)
        tracker = ConditioningTracker(arithmetic.slack, arithmetic.half_sums)
        reference = Interpreter(method.program, arithmetic.overrides, state=state(method.name, True))
        values = reference.run(method.inputs(sample), tracker.visit)
        unquantized = Interpreter(method.exported, state=state(method.name, False))
        floats = unquantized.run(flat_inputs(method.source.fitted(sample)))
        found: list[Reference] = []
        for node, value, wanted in zip(user_outputs(method.program), values, floats, strict=True):
            real = real_values(value, result_qparams(node))
            loss, recompute = _loss(method, real, wanted), recomputation.of(len(found)) if shared else None
            found.append(Reference(real, result_qparams(node), loss, tracker[node], recompute))
        yield found


def _loss(method: ExportedMethod, quantized: Any, unquantized: Any) -> float:
    loss = sqnr_between(quantized, unquantized) if is_quantized(method.program.graph) else None
    return math.inf if loss is None else loss
