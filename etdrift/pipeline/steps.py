"""A case's steps. Each has the worker do its part of the build or the run, and then calls on every check."""

import pickle
import pkgutil
import traceback
from dataclasses import replace
from typing import Any

from etdrift.compare.failures import judge_compiler
from etdrift.errors import EtdriftError, PluginError
from etdrift.findings import Finding, Kind
from etdrift.pipeline.attempt import Attempt, CaseStoppedError
from etdrift.protocol import CASE
from etdrift.registry.checks import CheckSpec, Failure, checks_of
from etdrift.vocabulary import Stage


def export(attempt: Attempt) -> None:
    with attempt.required(Stage.LOAD):
        attempt.worker = attempt.open(CASE, attempt.child, 1)
        loaded = attempt.loaded = attempt.worker.load()
    attempt.update(identity=loaded.identity, causes=loaded.causes)
    attempt.finish(Stage.LOAD)
    with attempt.required(Stage.RUN):
        attempt.update(causes={**loaded.causes, **attempt.worker.prepare_runner()})
    with attempt.required(Stage.EXPORT):
        comparisons = attempt.worker.export()
        for check in checks_of(attempt.case):
            check.after_export(attempt, comparisons)
        attempt.fingerprint = attempt.untimed(attempt.child).fingerprint()
    attempt.finish(Stage.EXPORT)


def lower(attempt: Attempt) -> None:
    checks = checks_of(attempt.case)
    with attempt.required(Stage.QUANTIZE):
        attempt.update(io=attempt.worker.quantize())
        for check in checks:
            check.after_quantize(attempt)
    attempt.finish(Stage.QUANTIZE)
    with attempt.required(Stage.LOWER):
        built = attempt.built = attempt.worker.lower()
    attempt.finish(Stage.PARTITION, Stage.LOWER)
    rows = tuple(stage.row(1, attempt.first_seed) for stage in built.stages)
    tables = ("operators", "npu_layers", "npu_modes", "fallbacks", "memory", "passes")
    attempt.update(builds=rows, **{name: getattr(built, name) for name in tables})
    # A figure of the build has the name of its column.
    figures = {name: value for name, value in vars(built).items() if hasattr(attempt.result.figures, name)}
    attempt.measured(
        **figures,
        pte_digest=built.digest,
        cpu_ops=sum(row.cpu for row in built.operators),
        memory_mode=attempt.case.target.options.get("memory_mode"),
    )
    attempt.add(judge_compiler(built.compiler_errors))
    for check in checks:
        check.after_lower(attempt)


def run(attempt: Attempt) -> None:
    checks = checks_of(attempt.case)
    repeats = max(check.repeats(attempt.case) for check in checks)
    try:
        with attempt.required(Stage.RUN):
            executed = attempt.executed = attempt.worker.run(repeats)
    except CaseStoppedError:
        for check in checks:
            check.after_failed_run(attempt)
        raise
    counters = dict(executed.counters)
    attempt.measured(
        runner=executed.runner,
        output_digest=executed.output_digest,
        latency_ms=executed.latency_ms,
        npu_cycles=counters.pop("npu_cycles", None),
    )
    attempt.update(counters=counters)
    for check in checks:
        check.after_run(attempt)


def match(attempt: Attempt) -> None:
    """Every check measures before any concludes, since one's verdict may rest on another's measurement."""
    checks, measured = checks_of(attempt.case), {}
    for check in checks:
        if check.judge or check.plugin:
            _measure_and_judge(attempt, check)
        else:
            measured[check.name] = check.measure(attempt)
    for check in checks:
        check.conclude(attempt, measured)
    attempt.finish(Stage.RUN)


def rebuild(attempt: Attempt) -> None:
    for check in checks_of(attempt.case):
        if check.rebuild:
            pkgutil.resolve_name(check.rebuild)(attempt)


def _measure_and_judge(attempt: Attempt, check: CheckSpec) -> None:
    """For a check that is one function in the toolchain, and its judge."""
    with attempt.optional(check.name, f"the `{check.name}` check broke off"):
        if not check.judge:
            raise PluginError("its spec has no `judge`")
        written = attempt.case.check_options.get(check.name, {})
        try:
            options = check.options and check.options.model_validate(written)
        except ValueError as error:  # a stored plan may have the options of another version
            raise PluginError(f"its options are not valid: {error}") from None
        values = options.model_dump(mode="json") if options else {}
        data = attempt.worker.run_check(check.implementation, values)
        try:
            findings = [_as_finding(check, each) for each in check.judge(pickle.loads(data), options)]
        except (Exception, SystemExit) as error:
            attempt.log.write(traceback.format_exc().encode(errors="replace"))
            raise PluginError(f"its judge raised {type(error).__name__}: {error}") from None
        attempt.conclude(check.name, findings)


def _as_finding(check: CheckSpec, failure: Any) -> Finding:
    if not isinstance(failure, Failure):
        raise TypeError(f"a judge must yield etdrift.plugin.spec.Failure, not {type(failure).__name__}")
    layer = None if failure.layer is None else str(failure.layer)
    code = check.name if failure.code is None else f"{check.name}/{failure.code}"  # checks may share a code
    return Finding(Kind.CHECK_FAILED, Stage.RUN, f"{check.name}: {failure.message}", layer, code)


def name_releases(attempt: Attempt) -> None:
    """For a target with a `runtime`: each failure of the run gets to say which two releases it involves."""
    target, result = attempt.case.target, attempt.result
    ran = (each for each in result.failures if each.stage is Stage.RUN or each.kind.traits.wrong_values)
    blamed = [each for each in ran if not each.machine_fault and each.stage is not Stage.EXPORT]
    if not (target.runtime and result.toolchain and blamed):
        return
    built_by = result.toolchain.packages.get("executorch", "from source")
    text = f"ExecuTorch {built_by} built the program, and it ran on the runtime of {target.runtime}"
    text += "" if target.cpu else f"; that of {built_by} {_on_own_runtime(attempt)}"
    named = {each.key: replace(each, message=f"{each.message.rstrip('.')}. {text}") for each in blamed}
    attempt.update(findings=tuple(named.get(each.key, each) for each in result.findings))


def _on_own_runtime(attempt: Attempt) -> str:
    try:
        own = attempt.worker.run_on_own_runtime().output_digest
    except EtdriftError:
        return "fails too"
    if (other := attempt.result.figures.output_digest) is None:
        return "runs it"
    return "gives the same outputs" if own == other else "gives other outputs"
