"""A case's steps. Each has the worker measure, and `compare` judge."""

from etdrift.checks.bounds import verdicts as bounds
from etdrift.checks.determinism import rebuilds as determinism
from etdrift.checks.limits import verdicts as budgets
from etdrift.checks.outputs import verdicts as accuracy
from etdrift.compare import coverage, generations, runtimes
from etdrift.compare.failures import judge_compiler, judge_failure
from etdrift.compare.measurements import Comparison, Outputs, Probe, TapMeasure
from etdrift.compare.noise import with_added_noise
from etdrift.compare.outcomes import applicable_checks
from etdrift.errors import (
    EtdriftError,
    InputWrittenError,
    NotSimulatedError,
    OverrunError,
    ProgramError,
    ProgramTimeoutError,
    StreamError,
)
from etdrift.pipeline.attempt import Attempt, CaseStoppedError
from etdrift.protocol import CASE
from etdrift.registry.runners import Capability, runner_with
from etdrift.vocabulary import Check, CheckName, Stage


def export(attempt: Attempt) -> None:
    with attempt.required(Stage.LOAD):
        attempt.worker = attempt.open(CASE, attempt.child, 1)
        loaded = attempt.loaded = attempt.worker.load()
    attempt.update(identity=loaded.identity, causes=loaded.causes)
    attempt.finish(Stage.LOAD)
    with attempt.required(Stage.RUN):
        attempt.update(causes={**loaded.causes, **attempt.worker.prepare_runner()})
    with attempt.required(Stage.EXPORT):
        attempt.conclude(CheckName.EXPORT, accuracy.judge_export(attempt.worker.export()))
        attempt.fingerprint = attempt.untimed(attempt.child).fingerprint()
    attempt.finish(Stage.EXPORT)


def lower(attempt: Attempt) -> None:
    case, target = attempt.case, attempt.case.target
    with attempt.required(Stage.QUANTIZE):
        attempt.update(io=attempt.worker.quantize())
        attempt.add(accuracy.judge_rewrites(attempt.untimed(attempt.child).rewrites()))
    attempt.finish(Stage.QUANTIZE)
    with attempt.required(Stage.LOWER):
        built = attempt.built = attempt.worker.lower()
    attempt.finish(Stage.PARTITION, Stage.LOWER)
    rows = tuple(stage.row(1, attempt.hash_seed(1)) for stage in built.stages)
    attempt.update(builds=rows, operators=built.operators, npu_layers=built.npu_layers)
    attempt.measured(
        pte_digest=built.digest,
        pte_bytes=built.pte_bytes,
        partitions=built.partitions,
        delegated_ops=built.delegated_ops,
        cpu_ops=sum(row.cpu for row in built.operators),
        cpu_macs=built.cpu_macs,
        graph_cpu_ops=built.graph_cpu_ops,
        planned_bytes=built.planned_bytes,
        sram_bytes=built.sram_bytes,
        flash_bytes=built.flash_bytes,
        npu_cycles_estimated=built.npu_cycles_estimated,
        memory_mode=target.options.get("memory_mode"),
    )
    attempt.add(judge_compiler(built.compiler_errors))
    if Check.BOUNDS in case.checks:
        attempt.add(bounds.judge_plan(built))
    attempt.add(budgets.judge_size(case.limits, built), CheckName.LIMITS)
    if CheckName.DELEGATION in applicable_checks(case):
        attempt.conclude(CheckName.DELEGATION, coverage.judge_delegation(target.backend, built))
    if case.model.program:
        attempt.add([coverage.SHIPPED_PROGRAM])


def run(attempt: Attempt) -> None:
    case = attempt.case
    repeats = case.determinism.repeats if Check.DETERMINISM in case.checks else 1
    try:
        with attempt.required(Stage.RUN):
            executed = attempt.executed = attempt.worker.run(repeats)
    except CaseStoppedError:
        attempt.add(accuracy.judge_order(None, attempt.built.misdeclared_outputs))
        raise
    if attempt.runner.has(Capability.SIMULATION) or executed.not_simulated:
        attempt.conclude(CheckName.SIMULATION, coverage.judge_simulation(executed.not_simulated))
    counters = dict(executed.counters)
    cycles = counters.pop("npu_cycles", None)
    attempt.update(counters=counters)
    attempt.measured(
        runner=executed.runner,
        output_digest=executed.output_digest,
        latency_ms=executed.latency_ms,
        npu_cycles=cycles,
    )
    attempt.add(budgets.judge_cycles(case.limits, attempt.built, cycles), CheckName.LIMITS)


def match(attempt: Attempt) -> None:
    case = attempt.case
    with attempt.required(Stage.RUN):
        outputs = attempt.outputs = attempt.worker.match_outputs()
    attempt.update(outputs=outputs.rows)
    if metrics := outputs.metrics:
        attempt.update(predictions=metrics.predictions)
        attempt.add(coverage.judge_labels(metrics.predictions))
        attempt.measured(
            metric_name=metrics.name,
            metric_eager=metrics.eager,
            metric_quantized=metrics.quantized,
            metric_runtime=metrics.runtime,
            metric_samples=metrics.samples,
            metric_chance=metrics.chance,
        )
    attempt.add(generations.judge_wrapper(outputs.wrapper_departure), CheckName.OUTPUTS)
    if rows := outputs.generations:
        attempt.update(generations=rows)
        attempt.measured(**generations.worst_figures(rows))
    against_tosa = _match_tosa(attempt)
    _match_simulation(attempt)
    if Check.DETERMINISM in case.checks:
        determinism.vary_threads(attempt)
    probes = _probe_bounds(attempt)
    _watch_memory(attempt)
    _match_calls(attempt, outputs)
    taps = _match_layers(attempt)  # last, since a tapped build that hangs takes the worker with it

    attempt.add(accuracy.judge_order(outputs, attempt.built.misdeclared_outputs))
    attempt.conclude(CheckName.OUTPUTS, accuracy.judge_numbers(outputs, taps, against_tosa, attempt.runner))
    attempt.add(coverage.judge_references(outputs, taps))
    if case.model.program:
        attempt.add(coverage.judge_shipped(outputs.rows))
    attempt.add(runtimes.judge_half_sums(taps, case.target.cpu))
    wrong_anyway = any(each.kind.traits.wrong_values for each in attempt.result.failures)
    attempt.add(bounds.judge_probes(probes, wrong_anyway))
    applicable = applicable_checks(case)
    if CheckName.QUANTIZATION in applicable:
        attempt.conclude(CheckName.QUANTIZATION, coverage.judge_quantization(attempt.built))
    if CheckName.LIMITS in applicable or metrics:  # a metric has a limit by default
        attempt.add(budgets.judge_loss(case.limits, outputs, taps), CheckName.LIMITS)
        attempt.add(generations.judge_limits(case.limits, outputs.generations), CheckName.LIMITS)
        attempt.conclude(CheckName.LIMITS, budgets.judge_metric(case.limits, attempt.result.figures))
    attempt.finish(Stage.RUN)


def _match_tosa(attempt: Attempt) -> Comparison | None:
    worst = None
    if attempt.runner.has(Capability.EXTERNAL) or attempt.runner.has(Capability.SIMULATION):
        with attempt.optional(CheckName.TOSA, "the TOSA was not run on the reference model"):
            if worst := attempt.worker.match_tosa():
                attempt.conclude(CheckName.TOSA)
    return worst


def _match_simulation(attempt: Attempt) -> None:
    """Beside an FVP or a board, which has the last word on numbers."""
    simulator = runner_with(Capability.SIMULATION, attempt.case.target.backend)
    if not (attempt.runner.has(Capability.EXTERNAL) and simulator and attempt.built.partitions):
        return
    with attempt.optional(CheckName.SIMULATION, "the simulation could not be compared with the device"):
        try:
            agrees = attempt.worker.match_simulation()
        except NotSimulatedError as error:
            attempt.conclude(CheckName.SIMULATION, coverage.judge_simulation(str(error), ran_tosa=False))
        except StreamError as error:
            attempt.conclude(CheckName.SIMULATION, [judge_failure(error, Stage.LOWER)])
        else:
            attempt.update(counters={**attempt.result.counters, "agrees_with_simulation": int(agrees)})
            attempt.conclude(
                CheckName.SIMULATION, left_out=None if agrees else "the device gives other outputs"
            )


def _match_calls(attempt: Attempt, outputs: Outputs) -> None:
    if not outputs.has_calls:
        attempt.add(coverage.judge_sharing(outputs))
        return
    with attempt.optional(CheckName.CALLS, "the `calls` were not run"):
        try:
            attempt.conclude(CheckName.CALLS, accuracy.judge_calls(attempt.worker.match_calls()))
        except ProgramError as error:
            attempt.conclude(CheckName.CALLS, [judge_failure(error, Stage.RUN, "in the `calls`, ")])


def _probe_bounds(attempt: Attempt) -> tuple[Probe, ...]:
    probes: tuple[Probe, ...] = ()
    if Check.BOUNDS in attempt.case.checks:
        with attempt.optional(CheckName.BOUNDS, "the bounds of the dynamic shapes were not probed"):
            probes = attempt.worker.probe_bounds() if attempt.built.dynamic else ()
            attempt.conclude(
                CheckName.BOUNDS, coverage.judge_probing(probes) if attempt.built.dynamic else ()
            )
    return probes


def _watch_memory(attempt: Attempt) -> None:
    if Check.BOUNDS not in attempt.case.checks or not attempt.runner.has(Capability.GUARDED_MEMORY):
        return
    with attempt.optional(CheckName.BOUNDS, "its memory was not watched"):
        try:
            watched = attempt.worker.watch_memory()
        except ProgramTimeoutError:
            raise
        except ProgramError as error:
            context = (
                "" if isinstance(error, OverrunError | InputWrittenError) else "with its arenas filled, "
            )
            attempt.add([judge_failure(error, Stage.RUN, context)], CheckName.BOUNDS)
        else:
            attempt.add([*bounds.judge_memory(watched), *coverage.judge_watching(watched)])


def name_releases(attempt: Attempt) -> None:
    """For a target with a `runtime`, once it has run or failed to."""
    target, result = attempt.case.target, attempt.result
    ran = (each for each in result.failures if each.stage is Stage.RUN or each.kind.traits.wrong_values)
    blamed = [each for each in ran if not each.machine_fault and each.stage is not Stage.EXPORT]
    if not (target.runtime and result.toolchain and blamed):
        return
    built_by = result.toolchain.packages.get("executorch", "from source")
    own = None if target.cpu else _on_own_runtime(attempt)
    named = {each.key: runtimes.with_releases(each, built_by, target.runtime, own) for each in blamed}
    attempt.update(findings=tuple(named.get(each.key, each) for each in result.findings))


def _on_own_runtime(attempt: Attempt) -> str:
    try:
        own = attempt.worker.run_on_own_runtime().output_digest
    except EtdriftError:
        return "fails too"
    if (other := attempt.result.figures.output_digest) is None:
        return "runs it"
    return "gives the same outputs" if own == other else "gives other outputs"


def _match_layers(attempt: Attempt) -> tuple[TapMeasure, ...]:
    taps: tuple[TapMeasure, ...] = ()
    if Check.LAYERS in attempt.case.checks and not attempt.case.model.program:
        with attempt.optional(CheckName.LAYERS, "the layers were not matched, so the outputs decide"):
            taps = attempt.worker.match_layers(attempt.keep_taps_in)
            attempt.conclude(CheckName.LAYERS, left_out=coverage.left_out_of_layers(taps))
    attempt.update(layers=with_added_noise(taps))
    attempt.measured(layers_matched=sum(tap.local is not None for tap in taps))
    return taps
