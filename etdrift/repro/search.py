"""Makes a reproducer: drafts from the smallest to the whole model, until one shows the failure."""

import logging
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from etdrift.case import Case
from etdrift.errors import EtdriftError, MachineError, RunnerUnavailableError, UserError
from etdrift.findings import Kind, Scenario
from etdrift.history.analysis.changes import edited_parts
from etdrift.history.queries.case_details import StoredCase
from etdrift.history.storage.redaction import REDACTED, redact, register_secrets
from etdrift.history.storage.rows import FindingRow
from etdrift.pipeline.attempt import Attempt, WorkerLostError
from etdrift.pipeline.workers import Workers, local_workers
from etdrift.protocol import REPRO, SCRIPTS, ReproService
from etdrift.registry.backends import BACKENDS, BackendSpec, lowering_keys
from etdrift.registry.plugins import require_usable
from etdrift.registry.runners import Capability, RunnerSpec, runner_of, script_runner
from etdrift.repro.bug_report import CompilerReport, Reproduction, write_report
from etdrift.repro.drafts import REPORT, SCRIPT, Draft, Scope, ScriptRun
from etdrift.repro.output import check_output, copy_into
from etdrift.repro.plan import Plan, describe_ending, reaches
from etdrift.repro.script import write_script
from etdrift.results import ToolchainFacts
from etdrift.suite.entries import check_present
from etdrift.support.variables import read_variables
from etdrift.vocabulary import Stage, Triage

logger = logging.getLogger(__name__)

# The case may have failed by its own short timeout, which must not stop the drafting too.
_LEAST_SECONDS = 600
# A script goes through every stage, and may build several times.
_STAGES_IN_A_SCRIPT = 12

# One way to write the model into a script: its name, the last stage that the worker must pass, and the call.
_Strategy = tuple[str, Stage | None, Callable[[ReproService], list[Draft]]]
# Gives a smaller case with the same failure, and a note that says so.
Shrink = Callable[[Case, FindingRow, Workers], tuple[StoredCase, str] | None]
Log = Callable[..., None]


def reproduce(
    stored: StoredCase,
    output: Path,
    kind: Kind | None = None,
    force: bool = False,
    shrink: Shrink | None = None,
    log: Log = logger.info,
) -> Reproduction | CompilerReport:
    """Writes the folder even when no draft shows the failure: see `Reproduction.shown`."""
    if stored.summary.in_memory:
        raise UserError(
            f"{stored.case.model.name} was a module in memory, which history does not keep. Return it from "
            "a factory in a suite's file, run that, and reproduce the failure from there"
        )
    plan, case = Plan(_choose_failure(stored, kind)), stored.case
    require_usable(case)
    runner = script_runner(case.target, delegated=stored.summary.figures.partitions != 0)
    if runner is None and plan.until is Stage.RUN:
        raise UserError(
            f"the {plan.finding.kind} of {case.key} shows only when the program runs, and a script cannot "
            f"run it: the runner {runner_of(case.target).name} works only inside etdrift. Scripts can show "
            "this backend's failures up to and including the lowering"
        )
    check_output(output, case.folder, force)
    if REDACTED in repr(case.model):
        raise UserError(
            f"the options of {case.model.name} hold a secret that was not stored. Write the option as "
            "${env:NAME}, run the case again, and keep that variable set for `etdrift repro`"
        )
    read_variables(case.model)
    register_secrets([case.model.options, case.target.options, case.check_options])
    check_present(case.toolchain)
    with local_workers() as workers:
        toolchain, environment = workers.toolchain(case.toolchain), workers.environment(case)
        folder = Path(tempfile.mkdtemp(dir=workers.scratch))
        patient = replace(workers.equipped(case), timeout=max(case.timeout, _LEAST_SECONDS))
        attempt = Attempt(patient, toolchain, workers.pool, environment, folder)
        try:
            if backend := _with_faulty_compiler(case, plan):
                report = _report_to_compiler(attempt, backend, toolchain, folder / "report")
                copy_into(output, report.folder, case.folder, force)
                return replace(report, folder=output)
            if shrink and (shrunk := shrink(case, plan.finding, workers)):
                small = reproduce(shrunk[0], folder / "small", plan.finding.kind, log=log)
                if isinstance(small, Reproduction) and small.shown:
                    write_report(small := replace(small, notes=(shrunk[1], *small.notes)))
                    copy_into(output, small.draft.folder, case.folder, force)
                    return replace(small, draft=replace(small.draft, folder=output))
            draft, run = _search(attempt, stored, plan, runner, log)
        except WorkerLostError as error:
            raise MachineError(str(error)) from None
        notes = tuple(_notes(stored, attempt, plan, draft))
        found = Reproduction(case, plan, draft, run, toolchain, attempt.result.machine, environment, notes)
        write_report(found)
        copy_into(output, draft.folder, case.folder, force)
    return replace(found, draft=replace(draft, folder=output))


def _choose_failure(stored: StoredCase, kind: Kind | None) -> FindingRow:
    """Prefers an unexpected failure, then a graver one, then an overflow at run time to a bad memory plan."""
    summary = stored.summary
    where = f"{summary.key} in run {summary.owner.run_id}"
    failures = [each for each in summary.failures if kind in (None, each.kind)]
    if not failures:
        others = ", ".join(dict.fromkeys(each.kind for each in summary.failures))
        if others:
            raise UserError(f"{where} has no {kind}, only {others}")
        raise UserError(
            f"{where} has no failure to reproduce: its status is {summary.status}. "
            "Name the --toolchain or --suite in which it fails"
        )
    usable = [each for each in failures if each.key.scenario and not each.machine_fault]
    if not usable:
        first = failures[0]
        hint = "`etdrift trend` shows when a figure moved, and `etdrift bisect` with which release"
        if first.kind is Kind.CHECK_FAILED:
            hint = f"A script cannot run the `{first.data.check}` check. Run the case again to see it"
        raise UserError(
            f"{where} has no fault that a script could show, only {first.kind}: {first.message}\n{hint}"
        )
    return min(
        usable,
        key=lambda each: (
            each.triage is Triage.EXPECTED,
            list(Kind).index(each.kind),
            Plan(each).scenario is Scenario.PLAN,
        ),
    )


def _search(
    attempt: Attempt, stored: StoredCase, plan: Plan, runner: RunnerSpec | None, log: Log
) -> tuple[Draft, ScriptRun]:
    """The first draft that shows the failure, or else the first of the whole model."""
    fallback, problem = None, None
    for name, through, make_drafts in _strategies(stored.case, plan):
        log("Drafting %s", name)
        try:
            with _worker(attempt, through) as worker:
                drafts = make_drafts(worker)
        except (MachineError, RunnerUnavailableError):
            raise
        except EtdriftError as error:
            log("  not possible: %s", problem := error)
            continue
        if not drafts:
            log("  no layer is wrong by itself")
        for draft in drafts:
            draft = write_script(stored.case, plan, draft, runner)
            run = _run_script(attempt, draft, plan)
            log("  repro.py %s", describe_ending(run))
            if plan.shown_by(run):
                return draft, run
            if fallback is None and draft.scope is not Scope.LAYER:
                fallback = draft, run
    if fallback is None:
        raise EtdriftError(f"no reproducer can be written for {stored.case.key}: {redact(str(problem))}")
    return fallback


def _strategies(case: Case, plan: Plan) -> Iterator[_Strategy]:
    """From the smallest script to the largest. None has the worker take a step that is known to fail."""
    finding, until = plan.finding, plan.until
    is_layer = (
        plan.scenario is Scenario.OUTPUTS
        and finding.kind is Kind.MISMATCH
        and finding.key.identity.code is None
    )
    if is_layer and not case.model.program:
        yield "the layer at fault", Stage.RUN, lambda worker: worker.draft_layer(finding.layer)
    usual = Stage.QUANTIZE if plan.compares else Stage.EXPORT
    before = {Stage.LOAD: None, Stage.EXPORT: Stage.LOAD}.get(until, usual)
    # A graph that was exported once cannot show that the factory or the export fails or varies.
    if finding.stage not in (Stage.LOAD, Stage.EXPORT):
        # The quantizer runs where it can, since a fix may be in it. It makes no quantized inputs or outputs.
        if case.target.io == "float" or until is Stage.QUANTIZE:
            yield "the whole graph", before, lambda worker: worker.draft_graph(until, plan.compares, False)
        if (case.target.quantization or case.target.quantize) and until is not Stage.QUANTIZE:
            name = "the whole graph, already quantized"
            yield name, Stage.QUANTIZE, lambda worker: worker.draft_graph(until, plan.compares, True)
    yield "the model's own code", before, lambda worker: worker.draft_source(until, plan.compares)


@contextmanager
def _worker(attempt: Attempt, through: Stage | None) -> Iterator[ReproService]:
    """A new worker, which has taken the case's steps up to and including `through`."""
    with attempt.start_child(1) as child:
        worker = attempt.open(REPRO, child, 1)
        if reaches(through, Stage.LOAD):
            attempt.update(identity=worker.load().identity)
        steps = {Stage.EXPORT: worker.export, Stage.QUANTIZE: worker.quantize, Stage.LOWER: worker.lower}
        for stage, step in steps.items():
            if reaches(through, stage):
                step()
        if reaches(through, Stage.RUN):
            worker.prepare_runner()
            worker.run(1)
            worker.match_outputs()
        yield worker


def _with_faulty_compiler(case: Case, plan: Plan) -> BackendSpec | None:
    """The backend whose compiler is blamed. A user's own lowering may have called another backend's."""
    blamed = None if case.model.program else plan.finding.data.fault_of
    return next((each for each in BACKENDS if blamed and each.compiler_report), None)


def _report_to_compiler(
    attempt: Attempt, backend: BackendSpec, toolchain: ToolchainFacts, folder: Path
) -> CompilerReport:
    assert backend.compiler_report and backend.npu_compiler
    names = (name for name in (*backend.packages, "executorch") if name in toolchain.packages)
    versions = ", ".join(f"{name} {toolchain.packages[name]}" for name in names)
    folder.mkdir()
    with _worker(attempt, Stage.LOWER) as worker:
        fault = worker.report_compiler_fault(backend.compiler_report, folder / REPORT, versions)
    return CompilerReport(attempt.case, folder, backend.npu_compiler.capitalize(), fault)


def _run_script(attempt: Attempt, draft: Draft, plan: Plan) -> ScriptRun:
    with attempt.start_child(1) as child:
        scripts = child.open(SCRIPTS, _STAGES_IN_A_SCRIPT * attempt.case.timeout)
        run = scripts.run(draft.folder / SCRIPT, plan.hash_seed)
    return replace(run, output=redact(run.output))


def _notes(stored: StoredCase, attempt: Attempt, plan: Plan, draft: Draft) -> Iterator[str]:
    """Why the script may pass or fail otherwise than the case did."""
    row, result, target = stored.summary.row, attempt.result, stored.case.target
    if result.identity and (edited := edited_parts(row.parts, replace(row.parts, **vars(result.identity)))):
        yield f"Changed since the run: {', '.join(edited)}."
    version = result.toolchain.packages.get("executorch") if result.toolchain else None
    if row.executorch_version not in (None, version):
        yield f"The run had ExecuTorch {row.executorch_version}, and this toolchain now has {version}."
    if runner_of(target).has(Capability.SIMULATION) and row.figures.partitions:
        yield "The case ran in simulation, and the script runs its TOSA on the reference model."
    if runner_of(target).has(Capability.EXTERNAL):
        yield "The case ran on an FVP or a device, and the script runs on this machine."
    elif runner_of(target).plugin and plan.until is Stage.RUN:
        yield f"The case ran on the runner {runner_of(target).name}, which the script does not use."
    if REDACTED in repr(lowering_keys(target)):
        yield "One of the target's keys held a secret that was not stored, so the script lacks it."
    if target.cpu or target.runtime:
        runtime = target.runtime and f"the runtime of {target.runtime}"
        where = " and ".join(filter(None, (target.cpu, runtime)))
        yield f"The case ran on {where}, and the script runs on this machine, in the toolchain's own runtime."
    if any(each.triage is Triage.FLAKY or each.data.repeated is False for each in stored.summary.failures):
        yield "The failure is flaky."
    if draft.scope is not Scope.LAYER and plan.finding.data.other_layers:
        yield (
            f"Other layers than {plan.finding.layer} are wrong too. The script judges the whole model's "
            "outputs, so it fails until all of them are right."
        )
