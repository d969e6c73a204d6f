"""A case from start to end, with its second try and its comparison with a plain build."""

import shutil
from collections.abc import Callable
from dataclasses import dataclass, replace
from operator import eq
from pathlib import Path

from etdrift.case import Case
from etdrift.compare.evidence import CULPRIT_FILE
from etdrift.compare.failures import judge_failure
from etdrift.errors import EtdriftError, MachineError, PluginError, RunnerUnavailableError
from etdrift.findings import Finding, FindingKey, Kind
from etdrift.pipeline import steps
from etdrift.pipeline.attempt import Attempt, CaseStoppedError, WorkerLostError
from etdrift.pipeline.fingerprints import Fingerprints
from etdrift.pipeline.plain_builds import NO_PROGRAM, build_digest, differs_each_time, plain_build
from etdrift.pipeline.quiet_nights import (
    forget_kept_builds,
    has_other_bytes,
    only_layers_got_worse,
    setup_digest,
)
from etdrift.pipeline.sharing import SharedModel, Shares
from etdrift.pipeline.steps import name_releases
from etdrift.pipeline.workers import Workers
from etdrift.pool.machine import machine_facts
from etdrift.pool.pool import HASH_SEEDS, PoolClosedError
from etdrift.registry.checks import rebuilding
from etdrift.results import CaseResult, Shortcuts, StoredBuild
from etdrift.vocabulary import Stage

Step = Callable[[Attempt], None]
Shared = tuple[SharedModel, Shares]


@dataclass(frozen=True)
class Steps:
    """The flow passes these as Prefect tasks."""

    export: Step = steps.export
    lower: Step = steps.lower
    run: Step = steps.run
    match: Step = steps.match
    rebuild: Step = steps.rebuild


@dataclass(frozen=True)
class Job:
    case: Case
    known: frozenset[FindingKey] = frozenset()  # the identities of the failures that history already has
    keep_taps_in: Path | None = None  # a folder for the tensors of every tap
    shares: Shares | None = None
    unless: str | None = None  # it stops as soon as this proves to be its fingerprint
    plain: bool = False  # it takes no shortcuts, whatever the case allows
    audited: bool = False  # its bytes are to be compared with a plain build's, even if it passes
    once: bool = False  # a failure gets no second try
    stored: StoredBuild | None = None  # its last build, if that may take the place of a second one
    tapped_folder: Path | None = None  # where tapped programs are kept from night to night
    failing_seeds: frozenset[int] = frozenset()  # its open failures show only under these hash seeds
    confirms: str | None = None  # the `build_digest` of a finished case: only a plain build is left to do

    @property
    def takes_shortcuts(self) -> bool:
        return self.case.shortcuts and not self.plain


PLAIN_STEPS = Steps()


def run_job(job: Job, workers: Workers, steps: Steps = PLAIN_STEPS) -> CaseResult:
    """Raises only when the run is being stopped. Call `discard` once the result is recorded."""
    if job.confirms is not None:
        ran = CaseResult(None, machine_facts(), build_digest=job.confirms).built_with(Shortcuts.ON)
        return _for_the_flow(_after_audit(job, ran, plain_build(job.case, workers), workers, steps), workers)
    if job.shares:
        shares = job.shares if job.takes_shortcuts else job.shares.without_shortcuts(job.case)
        with workers.shared.using(shares.model) as model:
            result = _attempt(job, workers, steps, (model, shares))
    else:
        result = _attempt(job, workers, steps)
    return _for_the_flow(_with_second_try(job, result, workers, steps), workers)


def _with_second_try(job: Job, result: CaseResult, workers: Workers, steps: Steps) -> CaseResult:
    """A new failure gets a second try. That is a plain one, so it also audits the shortcuts."""
    case = job.case
    if doubted := {each.key.identity: each for each in result.failures if _deserves_second_try(each, job)}:
        rebuilds = any(each.check in (None, *rebuilding(case)) for each in doubted.values())
        checks = case.checks if rebuilds else case.checks - rebuilding(case)
        seeds = frozenset(filter(None, (each.details.hash_seed for each in doubted.values())))
        again = _attempt(Job(replace(case, checks=checks), plain=True, failing_seeds=seeds), workers, steps)
        discard(again, workers)
        too_slow = any(
            each.kind is Kind.TIMEOUT and each.key.identity not in doubted for each in again.failures
        )
        if not (too_slow or any(each.machine_fault for each in again.findings)):
            result = replace(
                result, flaky=frozenset(doubted.keys() - {each.key.identity for each in again.failures})
            )
        return _after_audit(job, result, again.build_digest, workers, steps)
    if job.audited and result.figures.shortcuts is Shortcuts.ON and result.build_digest is not None:
        return _after_audit(job, result, plain_build(case, workers), workers, steps)
    return result


def _after_audit(
    job: Job, result: CaseResult, plain: str | None, workers: Workers, steps: Steps
) -> CaseResult:
    """The result that counts, given the digest of a plain build."""
    case, result = job.case, replace(result, audited=True)
    if result.figures.shortcuts is not Shortcuts.ON or plain is None or result.build_digest is None:
        return result
    if plain == result.build_digest:
        return result.built_with(Shortcuts.CONFIRMED)
    if not differs_each_time(case, job.shares, workers, plain):
        return result
    plain_job = Job(case, job.known, job.keep_taps_in, plain=True, failing_seeds=job.failing_seeds)
    plain_result = _attempt(plain_job, workers, steps)
    if plain_result.build_digest != plain:
        discard(plain_result, workers)
        return result
    discard(result, workers)
    result = _with_second_try(plain_job, plain_result, workers, steps)
    # Bytes that follow addresses or the hash seed differ between any two kinds of process.
    unsteady = any(each.kind is Kind.NONDETERMINISTIC_BUILD for each in result.findings)
    if unsteady or plain_build(case, workers, build_number=2) not in (plain, None):
        return result
    return replace(result.built_with(Shortcuts.DIFFERED), causes={**result.causes, "shortcuts": "off"})


def _for_the_flow(result: CaseResult, workers: Workers) -> CaseResult:
    """A flow on another machine gets the artifacts' contents in place of their paths."""
    if not workers.remote:
        return result
    contents = {name: path.read_bytes() for name, path in result.artifacts.items() if isinstance(path, Path)}
    discard(result, workers)
    return replace(result, artifacts=contents)


def discard(result: CaseResult, workers: Workers) -> None:
    log = result.artifacts.get("log.txt")
    if isinstance(log, Path) and log.is_relative_to(workers.scratch):
        shutil.rmtree(log.parent, ignore_errors=True)


def _deserves_second_try(finding: Finding, job: Job) -> bool:
    expected = any(entry.covers(finding.key) for entry in job.case.expected)
    return finding.kind.traits.retried and not (
        expected or job.once or finding.machine_fault or finding.key.identity in job.known
    )


def _attempt(job: Job, workers: Workers, steps: Steps, shared: Shared | None = None) -> CaseResult:
    """One try. What keeps the case from starting, or takes its fork server twice, becomes its result."""
    toolchain = None
    try:
        toolchain = workers.toolchain(job.case.toolchain)
        setup = setup_digest(job.case, workers)
        stored = job.stored if job.stored and job.stored.setup_digest == setup else None
        job = replace(job, case=workers.equipped(job.case), stored=stored)
        try:
            result = _run_steps(job, workers, steps, shared)
        except WorkerLostError:  # the pool replaces a dead fork server
            result = _run_steps(job, workers, steps)
        return replace(result, setup_digest=setup)
    except RunnerUnavailableError as error:
        return CaseResult(toolchain, machine_facts(), skip_reason=str(error))
    except (EtdriftError, WorkerLostError, OSError) as error:
        if workers.pool.closed:
            raise PoolClosedError from None
        failure = error if isinstance(error, PluginError) else MachineError(str(error))
        return CaseResult(toolchain, machine_facts(), findings=(judge_failure(failure, Stage.LOAD),))


def _run_steps(job: Job, workers: Workers, steps: Steps, shared: Shared | None = None) -> CaseResult:
    first = _first_build(job, workers, steps, shared)
    if not (has_other_bytes(first) or _seed_spoils_taps(job, first, workers, steps)):
        return _completed(first, steps)
    try:  # the night is not quiet after all
        usual = _first_build(replace(job, stored=None), workers, steps, shared)
        usual.set_aside = first
        return _completed(usual, steps)
    finally:
        shutil.rmtree(first.folder, ignore_errors=True)


def _first_build(job: Job, workers: Workers, steps: Steps, shared: Shared | None = None) -> Attempt:
    """Builds, runs and matches the case. It stops early if the case proves to be unchanged."""
    case, fast, stored = job.case, job.takes_shortcuts, job.stored
    around = workers.surroundings(case.toolchain)
    seed = stored.hash_seed if stored else HASH_SEEDS[0]
    with workers.attempt(
        case, keep_taps_in=job.keep_taps_in, shared=shared, plain=job.plain, first_seed=seed
    ) as attempt:
        attempt.stored, attempt.failing_seeds = stored, job.failing_seeds
        attempt.audited = fast and job.audited
        unchanged = replace(attempt.result, unchanged=True)
        attempt.measured(shortcuts=Shortcuts.ON if fast else Shortcuts.OFF)
        fingerprints = Fingerprints(attempt, around) if _completes(attempt, steps.export) else None
        if fingerprints and fingerprints.match(job.unless):
            attempt.result = unchanged
            return attempt
        built = bool(fingerprints) and _completes(attempt, steps.lower)
        attempt.update(build_digest=_build_digest(attempt, built))
        if built and has_other_bytes(attempt):
            _completes(attempt, _run_once)
        elif built and fingerprints:
            fingerprints.note_build()
            if fingerprints.match(job.unless):
                attempt.result = unchanged
                return attempt
            # A known failure is looked at with a fresh build, whose graph can name its layer.
            if job.tapped_folder and fast and not (job.known or workers.remote):
                attempt.kept_builds = fingerprints.kept_builds(job.tapped_folder)
            _run_and_match(attempt, steps, job.known)
        attempt.update(fingerprint=fingerprints.at_end() if fingerprints else None)
        return attempt


def _run_and_match(attempt: Attempt, steps: Steps, known: frozenset[FindingKey]) -> None:
    _completes(attempt, steps.run, steps.match)
    name_releases(attempt)
    if attempt.kept_builds and (attempt.result.failures or only_layers_got_worse(attempt, known)):
        forget_kept_builds(attempt.kept_builds)


def _seed_spoils_taps(job: Job, first: Attempt, workers: Workers, steps: Steps) -> bool:
    """Whether a quiet night's layers go wrong in the same way when the case is tried again under its seed.

    Then the fault may be in the tapped program alone, which nobody ships. If they do not, a layer is wrong by
    chance, and that is a failure on any night.
    """
    if not only_layers_got_worse(first, job.known):
        return False
    again = _first_build(replace(job, tapped_folder=None, keep_taps_in=None), workers, steps)
    shutil.rmtree(again.folder, ignore_errors=True)
    values = ([row.digest for row in each.result.layers] for each in (first, again))
    return only_layers_got_worse(again, job.known) and eq(*values)


def _completed(attempt: Attempt, steps: Steps) -> CaseResult:
    """The result, after the further builds that the checks ask for."""
    if attempt.result.unchanged:
        return attempt.result
    if Stage.RUN in attempt.result.stages_done and rebuilding(attempt.case):
        _completes(attempt, steps.rebuild)
    if attempt.stopped:
        raise PoolClosedError
    return replace(attempt.result, artifacts=_artifacts(attempt))


def _run_once(attempt: Attempt) -> None:
    """For a try that is set aside, so that its outputs can be compared too."""
    with attempt.required(Stage.RUN):
        attempt.executed = attempt.worker.run(1)
    attempt.measured(output_digest=attempt.executed.output_digest)


def _build_digest(attempt: Attempt, built: bool) -> str | None:
    if built:
        return build_digest(attempt.built, attempt.build_folder(1))
    stops = [each for each in attempt.result.failures if each.kind.traits.unfinished]
    # A runner that is missing or cannot start stops a case before its build is tried.
    in_doubt = any(
        each.machine_fault or each.kind is Kind.TIMEOUT or each.stage is Stage.RUN for each in stops
    )
    return NO_PROGRAM if stops and not in_doubt else None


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
