"""Runs a factory's `calls` on one loaded program, beside a reference whose methods share their buffers."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from etdrift.checks.calls import MATCH_CALLS, WrongCall
from etdrift.checks.outputs.matcher import run_reference
from etdrift.compare.measurements import Comparison
from etdrift.errors import RunnerUnavailableError
from etdrift.registry.runners import Capability
from etdrift.worker.comparison import quantization_loss
from etdrift.worker.graphs import placeholders, random_outputs
from etdrift.worker.models.exported_method import ExportedMethod
from etdrift.worker.models.model import Sample
from etdrift.worker.process.isolation import isolated
from etdrift.worker.reference.eager import flat_inputs
from etdrift.worker.reference.float64 import recomputed_calls
from etdrift.worker.reference.interpreter import Interpreter
from etdrift.worker.session import Session

Call = tuple[ExportedMethod, Sample]


@MATCH_CALLS.served_by
def match_calls(session: Session) -> WrongCall | None:
    executable, methods = session.executable(), {method.name: method for method in session.methods}
    if not executable.runner.has(Capability.STATE):
        raise RunnerUnavailableError(f"the {executable.runner.name} runner starts afresh for each call")
    names = tuple(name for name, _ in session.model.calls)
    calls = [(methods[name], sample) for name, sample in session.model.calls]

    def execute() -> list[list[Any]]:
        runner = executable.load()
        return [runner.call(method.name, method.inputs(sample)) for method, sample in calls]

    def first_wrong(shared: bool) -> Comparison | None:
        comparisons = _compare(session, calls, results, shared)
        return next((each for each in comparisons if not each.score.passed), None)

    results = isolated(execute)
    if not (wrong := first_wrong(shared=True)):
        return None
    unshared = () if first_wrong(shared=False) else shared_buffers([methods[name] for name in set(names)])
    return WrongCall(wrong, names[: wrong.sample], unshared)


def shared_buffers(methods: Sequence[ExportedMethod]) -> tuple[str, ...]:
    """The buffers that one method writes to and another uses."""

    def used(method: ExportedMethod) -> set[str]:
        buffers = method.exported.graph_signature.inputs_to_buffers
        read = (buffers.get(node.name) for node in placeholders(method.exported) if node.users)
        return {*filter(None, read), *method.state}

    pairs = ((one, other) for one in methods for other in methods if other is not one)
    return tuple(sorted({name for one, other in pairs for name in one.state & used(other)}))


def _compare(
    session: Session, calls: Sequence[Call], results: Sequence[Sequence[Any]], shared: bool
) -> Iterator[Comparison]:
    """Unless the buffers are `shared`, each method of the reference has a copy of its own."""
    states: defaultdict[str, tuple[dict[str, Any], dict[str, Any]]] = defaultdict(lambda: ({}, {}))
    half_sums = session.backend.arithmetic(calls[0][0].program).half_sums
    recomputed = recomputed_calls([(each.program, each.inputs(sample)) for each, sample in calls], half_sums)
    for index, ((method, sample), returned) in enumerate(zip(calls, results, strict=True)):
        state, float_state = states["" if shared else method.name]
        arithmetic, random = session.backend.arithmetic(method.program), random_outputs(method.program)
        interpreter = Interpreter(method.program, arithmetic.overrides, state=state)
        references = run_reference(interpreter, arithmetic, method.inputs(sample))
        unquantized = Interpreter(method.exported, state=float_state)
        floats = unquantized.run(flat_inputs(method.source.fitted(sample)))
        actuals = returned[len(returned) - len(references) :]  # inputs that it wrote to come first
        for at, (name, reference) in enumerate(zip(method.output_names, references, strict=True)):
            if at not in random:
                loss = quantization_loss(method.program, reference.value, floats[at])
                recompute = partial(recomputed, index, at) if shared else None
                reference = replace(reference, quantization_db=loss, recompute=recompute)
                yield reference.judge(name, actuals[at], session.case.tolerances).at(method.name, index)
