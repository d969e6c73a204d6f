"""A case's steps. Each has the worker measure, and `compare` judge."""

from typing import Any

from etdrift.compare import accuracy, bounds, budgets
from etdrift.compare.failures import explain_error, judge_failure
from etdrift.compare.measurements import Comparison, Loaded, Probe, TapMeasure
from etdrift.errors import EtdriftError, MachineError
from etdrift.pipeline import determinism
from etdrift.pipeline.attempt import Attempt, CaseStoppedError
from etdrift.results import unchecked
from etdrift.vocabulary import Backend, Check, Kind, Stage

_DELEGATING = frozenset({Backend.XNNPACK, Backend.TOSA, Backend.ETHOS_U, Backend.VGF})


def export(attempt: Attempt) -> None:
    try:
        attempt.open_session(attempt.child, build_number=1)
    except EtdriftError as error:
        raise attempt.stopped_by(error, Stage.LOAD) from None
    loaded: Loaded = attempt.require(Stage.LOAD, "load")
    attempt.update(identity=loaded.identity, causes=loaded.causes)
    attempt.finish(Stage.LOAD)
    attempt.update(causes={**loaded.causes, **attempt.require(Stage.RUN, "prepare_runner")})
    attempt.add(accuracy.judge_export(attempt.require(Stage.EXPORT, "export")))
    attempt.finish(Stage.EXPORT)


def lower(attempt: Attempt) -> None:
    case, target = attempt.case, attempt.case.target
    attempt.update(io=attempt.require(Stage.QUANTIZE, "quantize"))
    attempt.finish(Stage.QUANTIZE)
    built = attempt.built = attempt.require(Stage.LOWER, "lower")
    attempt.finish(Stage.PARTITION, Stage.LOWER)
    rows = tuple(stage.row(1, attempt.hash_seed(1)) for stage in built.stages)
    attempt.update(builds=rows, operators=built.operators, npu_layers=built.npu_layers)
    attempt.measured(
        pte_digest=built.digest,
        pte_bytes=built.pte_bytes,
        partitions=built.partitions,
        delegated_ops=built.delegated_ops,
        cpu_ops=sum(row.cpu for row in built.operators),
        planned_bytes=built.planned_bytes,
        sram_bytes=built.sram_bytes,
        flash_bytes=built.flash_bytes,
        npu_cycles_estimated=built.npu_cycles_estimated,
        memory_mode=target.vela.memory_mode if target.vela else None,
    )
    if Check.BOUNDS in case.checks:
        attempt.add(bounds.judge_plan(built))
    attempt.add(budgets.judge_size(case.limits, built))
    if target.backend in _DELEGATING and not built.partitions and not target.lower:
        message = (
            f"the partitioner delegated nothing, so this case tests CPU kernels and not {target.backend}"
        )
        attempt.add([unchecked("no delegate", message, Stage.PARTITION)])
    if case.model.program:
        message = (
            "a shipped program is not built here: its layers and its build's determinism are not checked"
        )
        attempt.add([unchecked("shipped program", message, Stage.LOWER)])


def run(attempt: Attempt) -> None:
    case = attempt.case
    repeats = case.determinism.repeats if Check.DETERMINISM in case.checks else 1
    try:
        executed = attempt.executed = attempt.require(Stage.RUN, "run", repeats)
    except CaseStoppedError:
        attempt.add(accuracy.judge_order(None, attempt.built.misdeclared_outputs))
        raise
    counters = dict(executed.counters)
    cycles = counters.pop("npu_cycles", None)
    attempt.update(counters=counters)
    attempt.measured(
        runner=executed.runner,
        output_digest=executed.output_digest,
        latency_ms=executed.latency_ms,
        npu_cycles=cycles,
    )
    attempt.add(budgets.judge_cycles(case.limits, attempt.built, cycles))


def match(attempt: Attempt) -> None:
    case = attempt.case
    outputs = attempt.outputs = attempt.require(Stage.RUN, "match_outputs")
    attempt.update(outputs=outputs.rows)
    if metrics := outputs.metrics:
        attempt.measured(
            metric_name=metrics.name,
            metric_eager=metrics.eager,
            metric_quantized=metrics.quantized,
            metric_runtime=metrics.runtime,
        )
    against_tosa: Comparison | None = None
    if case.target.fvp or case.target.command:
        against_tosa = _optional(attempt, "match_tosa", "the TOSA was not run on the reference model")
    if Check.DETERMINISM in case.checks:
        determinism.vary_threads(attempt)
    probes = _probe_bounds(attempt)
    # Last, since a tapped build that hangs takes the worker with it.
    taps: tuple[TapMeasure, ...] = ()
    if Check.LAYERS in case.checks and not case.model.program:
        taps = _optional(attempt, "match_layers", "the layers were not matched, so the outputs decide") or ()
    attempt.update(layers=tuple(tap.row for tap in taps))
    attempt.measured(layers_matched=sum(tap.local is not None for tap in taps))
    attempt.add(accuracy.judge_order(outputs, attempt.built.misdeclared_outputs))
    attempt.add(accuracy.judge_numbers(outputs, taps, against_tosa))
    wrong_anyway = any(each.kind in (Kind.MISMATCH, Kind.OUTPUT_ORDER) for each in attempt.result.failures)
    attempt.add(bounds.judge_probes(probes, wrong_anyway))
    attempt.add(budgets.judge_loss(case.limits, outputs, taps))
    attempt.add(budgets.judge_metric(case.limits, attempt.result.figures))
    attempt.finish(Stage.RUN)


def _probe_bounds(attempt: Attempt) -> tuple[Probe, ...]:
    if Check.BOUNDS not in attempt.case.checks or not attempt.built.dynamic:
        return ()
    return _optional(attempt, "probe_bounds", "the bounds of the dynamic shapes were not probed") or ()


def _optional(attempt: Attempt, step: str, consequence: str) -> Any:
    """A check whose own failure is no failure of the program. It is reported, and the others go on."""
    try:
        return attempt.call(step)
    except MachineError as error:
        attempt.add([judge_failure(error, Stage.RUN)])
    except EtdriftError as error:
        attempt.add([unchecked(step.partition("_")[2], f"{consequence}: {explain_error(error)}")])
    return None
