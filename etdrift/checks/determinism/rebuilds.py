"""The steps that build and run a case again."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from etdrift.checks.determinism import verdicts as determinism
from etdrift.compare import coverage
from etdrift.compare.failures import judge_failure
from etdrift.compare.measurements import Built, Executed, Loaded
from etdrift.errors import EtdriftError, ProgramTimeoutError
from etdrift.findings import Finding, Kind
from etdrift.pipeline.attempt import Attempt
from etdrift.pipeline.plain_builds import build_digest
from etdrift.pool.child import Child
from etdrift.protocol import CASE, CaseService
from etdrift.pte.reader import read_program
from etdrift.registry.runners import Capability
from etdrift.results import Shortcuts
from etdrift.vocabulary import CheckName, Stage


class _TooSlowError(Exception):
    """A plain build timed out, which is no fault of a case that the shortcuts keep within its time."""


def vary_threads(attempt: Attempt) -> None:
    """Also judges the repeats of the first run."""
    try:
        other = attempt.worker.run_on_more_threads()
    except EtdriftError as error:
        attempt.add([judge_failure(error, Stage.RUN, "on more than one thread, ")], CheckName.DETERMINISM)
        other = None
    variations = [("thread count", "on several threads than on one", other.passes[0])] if other else []
    attempt.add(determinism.judge_runs(attempt.executed, variations))


def rebuild(attempt: Attempt) -> None:
    """Starts again from the factory, under another hash seed. That also runs it in a fresh process."""
    builds = 2 if attempt.case.model.program else attempt.case.determinism.builds
    for build_number in range(2, builds + 1):
        if attempt.audited and build_number == 2:
            with suppress(_TooSlowError), attempt.start_child(build_number, plain=True) as child:
                _rebuild(attempt, child, build_number, plain=True)
                continue
        with attempt.start_child(build_number) as child:
            _rebuild(attempt, child, build_number)
    settings = replace(attempt.case.determinism, builds=builds)
    left_out = "with `builds: 1`, it was not built again" if builds == 1 else None
    findings = coverage.judge_repetition(settings, attempt.runner.has(Capability.THREADS))
    attempt.conclude(CheckName.DETERMINISM, findings, left_out)


def _rebuild(attempt: Attempt, child: Child, build_number: int, plain: bool = False) -> None:
    stage = Stage.LOAD
    try:
        worker = attempt.open(CASE, child, build_number, timed_as="rebuild")
        loaded = worker.load()
        stage = Stage.EXPORT
        worker.export()
        stage = Stage.QUANTIZE
        worker.quantize()
        stage = Stage.LOWER
        built = worker.lower()
    except EtdriftError as error:
        if plain and isinstance(error, ProgramTimeoutError):
            raise _TooSlowError from None
        _blame_build(attempt, error, stage, build_number)
        return
    if plain and build_digest(built, attempt.build_folder(build_number)) == attempt.result.build_digest:
        attempt.measured(shortcuts=Shortcuts.CONFIRMED)
    rows = (digest.row(build_number, attempt.hash_seed(build_number)) for digest in built.stages)
    attempt.update(builds=(*attempt.result.builds, *rows))
    first, second = (attempt.build_folder(each) / "program.pte" for each in (1, build_number))
    try:
        if built.digest == attempt.built.digest:
            again: Executed | None = worker.run(1)
        else:
            _judge_other_program(attempt, worker, build_number, built, _locate_difference(first, second))
            again = worker.run_file(first)
    except EtdriftError as error:
        _blame_build(attempt, error, Stage.RUN, build_number)
    else:
        _judge_fresh_process(attempt, loaded, again)


def _blame_build(attempt: Attempt, error: EtdriftError, stage: Stage, build_number: int) -> None:
    seed = attempt.hash_seed(build_number)
    failure = judge_failure(error, stage, f"only on build {build_number}, with hash seed {seed}: ")
    attempt.add([failure.with_details(hash_seed=seed)], CheckName.DETERMINISM)


def _judge_fresh_process(attempt: Attempt, loaded: Loaded, again: Executed | None) -> None:
    if attempt.result.identity and attempt.result.identity.inputs_digest != loaded.identity.inputs_digest:
        message = "the factory gives other inputs each time that it is called: seed what it draws them from"
        attempt.add([Finding(Kind.NONDETERMINISTIC_RUN, Stage.LOAD, message, code="inputs")])
    elif again and not any(each.kind is Kind.NONDETERMINISTIC_RUN for each in attempt.result.findings):
        variation = ("fresh process", "in another process", again.passes[0])
        attempt.add(determinism.judge_runs(attempt.executed, [variation]))


def _judge_other_program(
    attempt: Attempt, worker: CaseService, build_number: int, built: Built, difference: str | None
) -> None:
    try:
        moved = worker.run(1).output_digest != attempt.executed.output_digest
    except EtdriftError:
        moved = None
    seeds = attempt.hash_seed(1), attempt.hash_seed(build_number)
    attempt.add(determinism.judge_rebuild(attempt.built, built, seeds, difference, moved))


def _locate_difference(first: Path, second: Path) -> str | None:
    ours, theirs = (
        [delegate for method in read_program(path).methods.values() for delegate in method.delegates]
        for path in (first, second)
    )
    for index, (one, other) in enumerate(zip(ours, theirs, strict=False)):
        if found := determinism.locate_difference(f"delegate {index} ({one.backend})", one.blob, other.blob):
            return found
    return determinism.locate_difference(
        "the file", np.memmap(first, mode="r").data, np.memmap(second, mode="r").data
    )
