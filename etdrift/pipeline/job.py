"""A case from start to end, with its second try."""

import shutil
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from etdrift.case import Case, CaseKey
from etdrift.compare.evidence import CULPRIT_FILE
from etdrift.compare.failures import judge_failure
from etdrift.errors import EtdriftError, MachineError, RunnerUnavailableError
from etdrift.findings import Finding, FindingKey, Kind
from etdrift.pipeline import determinism, steps
from etdrift.pipeline.attempt import Attempt, CaseStoppedError, WorkerLostError
from etdrift.pipeline.fingerprints import case_fingerprint
from etdrift.pipeline.sharing import SharedModel, Shares
from etdrift.pipeline.steps import name_releases, switch_core
from etdrift.pipeline.workers import Workers
from etdrift.pool.machine import machine_facts
from etdrift.pool.pool import PoolClosedError
from etdrift.results import CaseResult
from etdrift.vocabulary import Check, CheckName, Stage

Step = Callable[[Attempt], None]
Shared = tuple[SharedModel, Shares]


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
    other_cores: tuple["Job", ...] = ()  # of the same model and target, which one build serves
    shares: Shares | None = None
    unless: str | None = None  # it stops after export if this is its fingerprint, and each core's is too


PLAIN_STEPS = Steps()


def run_job(job: Job, workers: Workers, steps: Steps = PLAIN_STEPS) -> CaseResult:
    """Raises only when the run is being stopped. Call `discard` once the result is recorded."""
    jobs = (job, *job.other_cores)
    with workers.shared.using(job.shares) as model:
        results = _attempt(jobs, workers, steps, (model, job.shares) if model and job.shares else None)
    first, *others = (_settled(each, results[each.case.key], workers, steps) for each in jobs)
    return replace(first, other_cores=tuple(others))


def _settled(job: Job, result: CaseResult, workers: Workers, steps: Steps) -> CaseResult:
    case = job.case
    if doubted := {each.key.identity: each for each in result.failures if _deserves_second_try(each, job)}:
        rebuilds = any(each.check in (None, CheckName.DETERMINISM) for each in doubted.values())
        checks = case.checks if rebuilds else case.checks - {Check.DETERMINISM}
        again = _attempt([Job(replace(case, checks=checks))], workers, steps)[case.key]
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


def _attempt(
    jobs: Sequence[Job], workers: Workers, steps: Steps, shared: Shared | None = None
) -> dict[CaseKey, CaseResult]:
    toolchain, results = None, {}
    try:
        toolchain, ready = workers.toolchain(jobs[0].case.toolchain), []
        for job in jobs:
            try:
                ready.append(replace(job, case=workers.equipped(job.case)))
            except RunnerUnavailableError as error:
                results[job.case.key] = CaseResult(toolchain, machine_facts(), skip_reason=str(error))
        while left := [job for job in ready if job.case.key not in results]:
            try:
                results |= _run_steps(left, workers, steps, shared)
            except WorkerLostError:  # the pool replaces a dead fork server
                results |= _run_steps(left, workers, steps)
        return results
    except RunnerUnavailableError as error:
        ending = CaseResult(toolchain, machine_facts(), skip_reason=str(error))
    except (EtdriftError, WorkerLostError, OSError) as error:
        if workers.pool.closed:
            raise PoolClosedError from None
        finding = judge_failure(MachineError(str(error)), Stage.LOAD)
        ending = CaseResult(toolchain, machine_facts(), findings=(finding,))
    return {job.case.key: results.get(job.case.key, ending) for job in jobs}


def _run_steps(
    jobs: Sequence[Job], workers: Workers, steps: Steps, shared: Shared | None = None
) -> dict[CaseKey, CaseResult]:
    """Leaves out the cores that come after one which cost the worker."""

    def folder() -> Path:
        return Path(tempfile.mkdtemp(dir=workers.scratch))

    case = jobs[0].case
    toolchain, environment = workers.toolchain(case.toolchain), workers.environment(case)
    around = workers.surroundings(case.toolchain)
    with Attempt(case, toolchain, workers.pool, environment, folder(), jobs[0].keep_taps_in, shared) as first:
        exported = _completes(first, steps.export)
        fingerprints = _fingerprints(first, jobs, around) if exported else {}
        if all(job.unless and job.unless == fingerprints.get(job.case.key) for job in jobs):
            return {job.case.key: CaseResult(toolchain, machine_facts(), unchanged=True) for job in jobs}
        built = exported and _completes(first, steps.lower)
        attempts = [first, *(first.for_core(job.case, folder(), job.keep_taps_in) for job in jobs[1:])]
        matched = []
        for position, attempt in enumerate(attempts if built else ()):
            if position and not first.child.alive:
                del attempts[position:]
                break
            if (not position or _completes(attempt, switch_core)) and _completes(
                attempt, steps.run, steps.match
            ):
                matched.append(attempt)
            name_releases(attempt)
    if matched and Check.DETERMINISM in case.checks:
        matched[0].other_cores = matched[1:]
        _completes(matched[0], steps.rebuild)
    if workers.pool.closed:
        raise PoolClosedError
    return {
        each.case.key: replace(
            each.result, artifacts=_artifacts(each), fingerprint=fingerprints.get(each.case.key)
        )
        for each in attempts
    }


def _fingerprints(attempt: Attempt, jobs: Sequence[Job], around: str | None) -> dict[CaseKey, str | None]:
    def causes(case: Case) -> Mapping[str, str]:
        launch = case.target.launch  # the worker has prepared the first core's alone
        return {**attempt.loaded.causes, **launch.causes} if launch else attempt.result.causes

    model = attempt.fingerprint
    return {
        job.case.key: case_fingerprint(job.case, attempt.result, causes(job.case), model, around)
        for job in jobs
    }


def _completes(attempt: Attempt, *steps: Step) -> bool:
    try:
        for step in steps:
            step(attempt)
    except CaseStoppedError:
        return False
    return True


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
