"""A case from start to end, with its second try."""

import shutil
import tempfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from etdrift.case import Case
from etdrift.compare.failures import judge_failure
from etdrift.errors import EtdriftError, MachineError, RunnerUnavailableError
from etdrift.pipeline import determinism, steps
from etdrift.pipeline.attempt import Attempt, CaseStoppedError, WorkerLostError
from etdrift.pipeline.workers import Workers
from etdrift.pool.machine import machine_facts
from etdrift.pool.pool import PoolClosedError
from etdrift.results import CaseResult, Finding, FindingKey
from etdrift.vocabulary import Check, Kind, Stage

Step = Callable[[Attempt], None]


@dataclass(frozen=True)
class Steps:
    """The flow passes these as Prefect tasks."""

    export: Step = steps.export
    lower: Step = steps.lower
    run: Step = steps.run
    match: Step = steps.match
    rebuild: Step = determinism.rebuild


@dataclass(frozen=True)
class Job:
    case: Case
    known: frozenset[FindingKey] = frozenset()  # failures that history already has


PLAIN_STEPS = Steps()


def run_job(job: Job, workers: Workers, steps: Steps = PLAIN_STEPS) -> CaseResult:
    """Raises only when the run is being stopped. Call `discard` once the result is recorded."""
    case = job.case
    result = _attempt(case, workers, steps)
    if doubted := {each.key for each in result.failures if _deserves_second_try(each, job)}:
        rebuilds = any(
            key.kind not in (Kind.MISMATCH, Kind.OUTPUT_ORDER, Kind.BUFFER_OVERFLOW) for key in doubted
        )
        again = _attempt(
            case if rebuilds else replace(case, checks=case.checks - {Check.DETERMINISM}), workers, steps
        )
        discard(again, workers)
        if not any(each.machine_fault for each in again.findings):
            result = replace(result, flaky=frozenset(doubted - {each.key for each in again.failures}))
    if workers.remote:
        contents = {
            name: Path(path).read_bytes() for name, path in result.artifacts.items() if isinstance(path, Path)
        }
        discard(result, workers)
        result = replace(result, artifacts=contents)
    return result


def discard(result: CaseResult, workers: Workers) -> None:
    log = result.artifacts.get("log.txt")
    if isinstance(log, Path) and log.is_relative_to(workers.scratch):
        shutil.rmtree(log.parent, ignore_errors=True)


def _deserves_second_try(finding: Finding, job: Job) -> bool:
    expected = any(
        entry.kind is finding.kind
        and entry.stage in (None, finding.stage)
        and entry.layer in (None, finding.layer)
        for entry in job.case.expected
    )
    # A budget is a figure against a limit, and figures that wander are the determinism check's.
    return not (
        expected or finding.machine_fault or finding.kind is Kind.OVER_BUDGET or finding.key in job.known
    )


def _attempt(case: Case, workers: Workers, steps: Steps) -> CaseResult:
    toolchain = None
    try:
        toolchain = workers.toolchain(case.toolchain)
        with suppress(WorkerLostError):  # the pool replaces a dead parent
            return _run_steps(case, workers, steps)
        return _run_steps(case, workers, steps)
    except RunnerUnavailableError as error:
        return CaseResult(toolchain, machine_facts(), skip_reason=str(error))
    except (EtdriftError, WorkerLostError, OSError) as error:
        if workers.pool.closed:
            raise PoolClosedError from None
        finding = judge_failure(MachineError(str(error)), Stage.LOAD)
        return CaseResult(toolchain, machine_facts(), findings=(finding,))


def _run_steps(case: Case, workers: Workers, steps: Steps) -> CaseResult:
    toolchain, environment = workers.toolchain(case.toolchain), workers.environment(case)
    attempt = Attempt(case, toolchain, workers.pool, environment, Path(tempfile.mkdtemp(dir=workers.scratch)))
    with suppress(CaseStoppedError):
        with attempt:
            steps.export(attempt)
            steps.lower(attempt)
            steps.run(attempt)
            steps.match(attempt)
        if Check.DETERMINISM in case.checks:
            steps.rebuild(attempt)
    if workers.pool.closed:
        raise PoolClosedError
    return replace(attempt.result, artifacts=_artifacts(attempt))


def _artifacts(attempt: Attempt) -> dict[str, Path]:
    for finding in attempt.result.findings:
        attempt.log.heading(f"{finding.kind}: {finding.message}")
    log = attempt.folder / "log.txt"
    log.write_bytes(attempt.log.content())
    built, model = attempt.build_folder(1), attempt.case.model
    paths = {"log.txt": log}
    if attempt.result.figures.pte_digest:
        paths["program.pte"] = model.program or built / "program.pte"
        paths["program.ptd"] = model.program_data or built / "program.ptd"
    if any(finding.kind is Kind.MISMATCH for finding in attempt.result.findings):
        paths["tensors.npz"] = built / "tensors.npz"
    return {name: path for name, path in paths.items() if path.exists()}
