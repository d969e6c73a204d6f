"""A case from start to end, with its second try."""

import shutil
import tempfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from etdrift.case import Case
from etdrift.compare.evidence import CULPRIT_FILE
from etdrift.compare.failures import judge_failure
from etdrift.errors import EtdriftError, MachineError, RunnerUnavailableError
from etdrift.findings import Finding, FindingKey, Kind
from etdrift.pipeline import determinism, steps
from etdrift.pipeline.attempt import Attempt, CaseStoppedError, WorkerLostError
from etdrift.pipeline.workers import Workers
from etdrift.pool.machine import machine_facts
from etdrift.pool.pool import PoolClosedError
from etdrift.results import CaseResult
from etdrift.vocabulary import Check, CheckName, Stage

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
    known: frozenset[FindingKey] = frozenset()  # the identities of the failures that history already has
    keep_taps_in: Path | None = None  # a folder for the tensors of every tap


PLAIN_STEPS = Steps()


def run_job(job: Job, workers: Workers, steps: Steps = PLAIN_STEPS) -> CaseResult:
    """Raises only when the run is being stopped. Call `discard` once the result is recorded."""
    case = job.case
    result = _attempt(job, workers, steps)
    if doubted := {each.key.identity: each for each in result.failures if _deserves_second_try(each, job)}:
        rebuilds = any(each.check in (None, CheckName.DETERMINISM) for each in doubted.values())
        checks = case.checks if rebuilds else case.checks - {Check.DETERMINISM}
        again = _attempt(Job(replace(case, checks=checks)), workers, steps)
        discard(again, workers)
        if not any(each.machine_fault for each in again.findings):
            result = replace(
                result, flaky=frozenset(doubted.keys() - {each.key.identity for each in again.failures})
            )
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
    expected = any(entry.covers(finding.key) for entry in job.case.expected)
    return finding.kind.traits.retried and not (
        expected or finding.machine_fault or finding.key.identity in job.known
    )


def _attempt(job: Job, workers: Workers, steps: Steps) -> CaseResult:
    toolchain = None
    try:
        toolchain = workers.toolchain(job.case.toolchain)
        with suppress(WorkerLostError):  # the pool replaces a dead fork server
            return _run_steps(job, workers, steps)
        return _run_steps(job, workers, steps)
    except RunnerUnavailableError as error:
        return CaseResult(toolchain, machine_facts(), skip_reason=str(error))
    except (EtdriftError, WorkerLostError, OSError) as error:
        if workers.pool.closed:
            raise PoolClosedError from None
        finding = judge_failure(MachineError(str(error)), Stage.LOAD)
        return CaseResult(toolchain, machine_facts(), findings=(finding,))


def _run_steps(job: Job, workers: Workers, steps: Steps) -> CaseResult:
    case = job.case
    toolchain, environment = workers.toolchain(case.toolchain), workers.environment(case)
    attempt = Attempt(
        case,
        toolchain,
        workers.pool,
        environment,
        Path(tempfile.mkdtemp(dir=workers.scratch)),
        job.keep_taps_in,
    )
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
        paths[CULPRIT_FILE] = built / CULPRIT_FILE
    return {name: path for name, path in paths.items() if path.exists()}
