"""A case's steps. Each has the worker measure, and `compare` judge."""

from typing import Any

from etdrift.compare import accuracy, bounds, budgets
from etdrift.compare.failures import explain_error, judge_failure
from etdrift.compare.measurements import Comparison, Loaded, Probe, TapMeasure
from etdrift.errors import EtdriftError, MachineError
from etdrift.pipeline import determinism
from etdrift.pipeline.attempt import CaseStoppedError, Trial
from etdrift.results import unchecked
from etdrift.vocabulary import Backend, Check, Kind, Stage

_DELEGATING = frozenset({Backend.XNNPACK, Backend.TOSA, Backend.ETHOS_U, Backend.VGF})


def export(trial: Trial) -> None:
    try:
        trial.open_session(trial.child, attempt=1)
    except EtdriftError as error:
        raise trial.stopped_by(error, Stage.LOAD) from None
    loaded: Loaded = trial.require(Stage.LOAD, "load")
    trial.update(identity=loaded.identity, causes=loaded.causes)
    trial.finish(Stage.LOAD)
    trial.update(causes={**loaded.causes, **trial.require(Stage.RUN, "prepare_runner")})
    trial.add(accuracy.judge_export(trial.require(Stage.EXPORT, "export")))
    trial.finish(Stage.EXPORT)


def lower(trial: Trial) -> None:
    case, target = trial.case, trial.case.target
    trial.update(io=trial.require(Stage.QUANTIZE, "quantize"))
    trial.finish(Stage.QUANTIZE)
    built = trial.built = trial.require(Stage.LOWER, "lower")
    trial.finish(Stage.PARTITION, Stage.LOWER)
    rows = tuple(stage.row(1, trial.hash_seed(1)) for stage in built.stages)
    trial.update(builds=rows, operators=built.operators, npu_layers=built.npu_layers)
    trial.measured(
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
        trial.add(bounds.judge_plan(built))
    trial.add(budgets.judge_size(case.limits, built))
    if target.backend in _DELEGATING and not built.partitions and not target.lower:
        message = (
            f"the partitioner delegated nothing, so this case tests CPU kernels and not {target.backend}"
        )
        trial.add([unchecked("no delegate", message, Stage.PARTITION)])
    if case.model.program:
        message = (
            "a shipped program is not built here: its layers and its build's determinism are not checked"
        )
        trial.add([unchecked("shipped program", message, Stage.LOWER)])


def run(trial: Trial) -> None:
    case = trial.case
    repeats = case.determinism.repeats if Check.DETERMINISM in case.checks else 1
    try:
        executed = trial.executed = trial.require(Stage.RUN, "run", repeats)
    except CaseStoppedError:
        trial.add(accuracy.judge_order(None, trial.built.misdeclared_outputs))
        raise
    counters = dict(executed.counters)
    cycles = counters.pop("npu_cycles", None)
    trial.update(counters=counters)
    trial.measured(
        runner=executed.runner,
        output_digest=executed.output_digest,
        latency_ms=executed.latency_ms,
        npu_cycles=cycles,
    )
    trial.add(budgets.judge_cycles(case.limits, trial.built, cycles))


def match(trial: Trial) -> None:
    case = trial.case
    outputs = trial.outputs = trial.require(Stage.RUN, "match_outputs")
    trial.update(outputs=outputs.rows)
    if metrics := outputs.metrics:
        trial.measured(
            metric_name=metrics.name,
            metric_eager=metrics.eager,
            metric_quantized=metrics.quantized,
            metric_runtime=metrics.runtime,
        )
    against_tosa: Comparison | None = None
    if case.target.fvp or case.target.command:
        against_tosa = _optional(trial, "match_tosa", "the TOSA was not run on the reference model")
    if Check.DETERMINISM in case.checks:
        determinism.vary_threads(trial)
    probes = _probe_bounds(trial)
    # Last, since a tapped build that hangs takes the worker with it.
    taps: tuple[TapMeasure, ...] = ()
    if Check.LAYERS in case.checks and not case.model.program:
        taps = _optional(trial, "match_layers", "the layers were not matched, so the outputs decide") or ()
    trial.update(layers=tuple(tap.row for tap in taps))
    trial.measured(layers_matched=sum(tap.local is not None for tap in taps))
    trial.add(accuracy.judge_order(outputs, trial.built.misdeclared_outputs))
    trial.add(accuracy.judge_numbers(outputs, taps, against_tosa))
    wrong_anyway = any(each.kind in (Kind.MISMATCH, Kind.OUTPUT_ORDER) for each in trial.result.failures)
    trial.add(bounds.judge_probes(probes, wrong_anyway))
    trial.add(budgets.judge_loss(case.limits, outputs, taps))
    trial.add(budgets.judge_metric(case.limits, trial.result.figures))
    trial.finish(Stage.RUN)


def _probe_bounds(trial: Trial) -> tuple[Probe, ...]:
    if Check.BOUNDS not in trial.case.checks or not trial.built.dynamic:
        return ()
    return _optional(trial, "probe_bounds", "the bounds of the dynamic shapes were not probed") or ()


def _optional(trial: Trial, step: str, consequence: str) -> Any:
    """A check whose own failure is no failure of the program. It is reported, and the others go on."""
    try:
        return trial.call(step)
    except MachineError as error:
        trial.add([judge_failure(error, Stage.RUN)])
    except EtdriftError as error:
        trial.add([unchecked(step.partition("_")[2], f"{consequence}: {explain_error(error)}")])
    return None
