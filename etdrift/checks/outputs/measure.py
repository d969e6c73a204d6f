"""Measures the outputs of every method, and what a method writes to its inputs."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from etdrift.checks.calls.measure import shared_buffers
from etdrift.checks.outputs.matcher import OutputMatcher
from etdrift.checks.outputs.scores import match_generations, score_method
from etdrift.compare.limits import Conditioning
from etdrift.compare.measurements import Comparison, Outputs
from etdrift.errors import EtdriftError
from etdrift.protocol import WorkerCall
from etdrift.runners.graph import LOWERED_GRAPH
from etdrift.worker.comparison import Reference, quantization_loss
from etdrift.worker.execution import SampleRunner
from etdrift.worker.graphs import is_contiguous, user_inputs
from etdrift.worker.models.exported_method import ExportedMethod
from etdrift.worker.process.isolation import isolated
from etdrift.worker.reference.eager import flat_inputs
from etdrift.worker.reference.float64 import recomputed_outputs
from etdrift.worker.reference.interpreter import Interpreter
from etdrift.worker.session import Session
from etdrift.worker.tensors import is_relaid


@WorkerCall[[], Outputs]("match_outputs").served_by
def match_outputs(session: Session) -> Outputs:
    methods, metric, generation = session.methods, session.model.metric, session.model.generation
    matchers = [OutputMatcher(session, method) for method in methods]
    parts = [each.match(session.results[each.method.name], session.folder) for each in matchers]
    session.misplaced = {each.method: each.holds for part in parts for each in part.misplaced}
    # What a matcher finds is all in tuples, so the methods' are simply joined.
    tuples = (name for name, value in vars(parts[0]).items() if isinstance(value, tuple))
    joined: dict[str, Any] = {name: sum((getattr(part, name) for part in parts), ()) for name in tuples}
    writers = (partial(_written_inputs, session, method) for method in methods if method.written_inputs)
    first = matchers[0], session.results[methods[0].name]  # metrics and generations are of the first method
    return replace(
        Outputs(**joined),
        strided_inputs=_strided_inputs(session),
        relaid_inputs=_relaid_inputs(session),
        written=tuple(each for writer in writers for each in isolated(writer)),
        zero_inputs=_zero_inputs(methods),
        shared_buffers=shared_buffers(methods),
        has_calls=bool(session.model.calls),
        metrics=score_method(metric, *first) if metric else None,
        generations=tuple(match_generations(generation, *first, session.executable())) if generation else (),
        wrapper_departure=generation.departure if generation else None,
        wrong_when_lowered=any(
            part.wrong and _wrong_when_lowered(session, matcher)
            for matcher, part in zip(matchers, parts, strict=True)
        ),
    )


def _wrong_when_lowered(session: Session, matcher: OutputMatcher) -> bool:
    if not session.build.graphs:
        return False
    sample_runner = SampleRunner(replace(session.executable(), runner=LOWERED_GRAPH), matcher.method)
    try:
        return isolated(lambda: matcher.match(list(sample_runner.feed(matcher.method.source.samples))).wrong)
    except EtdriftError:  # a backend's own operators may have no kernels in torch
        return False


def _written_inputs(session: Session, method: ExportedMethod) -> list[Comparison]:
    """Compares the inputs that the method writes to. Call this in an isolated process."""
    arithmetic, tolerances = session.backend.arithmetic(method.program), session.case.tolerances
    sequence, names = method.source.sequence, [node.name for node in user_inputs(method.exported)]
    reference = Interpreter(method.program, arithmetic.overrides, sequence=sequence)
    unquantized = Interpreter(method.exported, sequence=sequence)
    count = len(method.written_inputs) + len(method.output_names)  # it returns them before its outputs
    samples, comparisons = method.source.samples, []
    returned = SampleRunner(session.executable(), method, count).feed(samples)
    given = [method.inputs(sample) for sample in samples]
    recomputed = recomputed_outputs(method.program, given, sequence, arithmetic.half_sums)
    for index, (sample, inputs) in enumerate(zip(samples, given, strict=True)):
        reference.run(inputs)
        unquantized.run(flat_inputs(method.source.fitted(sample)))
        # A quantizer may drop a write, and the program then leaves the input as it was.
        kept = reference.written_inputs.keys() >= method.written_inputs
        actuals = next(returned) if kept else [inputs[each] for each in sorted(method.written_inputs)]
        written = zip(sorted(method.written_inputs), actuals, strict=False)
        for result, (position, actual) in enumerate(written, len(method.output_names)):
            wanted = unquantized.written_inputs[position]
            expected = reference.written_inputs[position] if kept else wanted
            loss = quantization_loss(method.program, expected, wanted)
            recompute = partial(recomputed, index, result) if kept else None
            judged = Reference(expected, None, Conditioning(), loss, recompute)
            comparisons.append(judged.judge(names[position], actual, tolerances).at(method.name, index))
    return comparisons


def _zero_inputs(methods: Sequence[ExportedMethod]) -> bool:
    samples = (sample for method in methods for sample in method.source.samples)
    tensors = [each for sample in samples for each in flat_inputs(sample) if isinstance(each, torch.Tensor)]
    return bool(tensors) and not any(each.any() for each in tensors)


def _relaid_inputs(session: Session) -> tuple[str, ...]:
    found: dict[str, None] = {}
    for method in session.methods:
        declared = user_inputs(method.exported), session.build.program.methods[method.name].inputs
        for sample in method.source.samples:
            for value, node, spec in zip(method.inputs(sample), *declared, strict=True):
                if spec and value.dim() == len(spec.dim_order) and is_relaid(value, spec.dim_order):
                    found[node.name] = None
    return tuple(found)


def _strided_inputs(session: Session) -> tuple[str, ...]:
    if session.backend.channels_last_inputs:  # the user did not choose their layout
        return ()
    nodes = (node for method in session.methods for node in user_inputs(method.exported))
    return tuple(node.name for node in nodes if not is_contiguous(node))
