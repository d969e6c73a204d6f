"""The steps that build and run a case again."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from etdrift.compare import coverage, determinism
from etdrift.compare.failures import judge_failure
from etdrift.compare.measurements import Built, Executed
from etdrift.errors import EtdriftError
from etdrift.findings import Finding, Kind
from etdrift.pipeline.attempt import Attempt
from etdrift.pool.child import Child
from etdrift.protocol import CASE, CaseService
from etdrift.pte.reader import read_program
from etdrift.vocabulary import CheckName, Stage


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
        with attempt.start_child(build_number) as child:
            _rebuild(attempt, child, build_number)
    settings = replace(attempt.case.determinism, builds=builds)
    left_out = "with `builds: 1`, it was not built again" if builds == 1 else None
    attempt.conclude(
        CheckName.DETERMINISM, coverage.judge_repetition(settings, attempt.runner.threaded), left_out
    )


def _rebuild(attempt: Attempt, child: Child, build_number: int) -> None:
    seed, stage = attempt.hash_seed(build_number), Stage.LOAD
    try:
        worker = attempt.open(CASE, child, build_number, timed_as="rebuild")
        loaded = worker.load()
        stage = Stage.EXPORT
        worker.export()
        stage = Stage.QUANTIZE
        worker.quantize()
        stage = Stage.LOWER
        built = worker.lower()
        stage = Stage.RUN
        attempt.update(
            builds=(*attempt.result.builds, *(each.row(build_number, seed) for each in built.stages))
        )
        if built.digest == attempt.built.digest:
            again: Executed | None = worker.run(1)
        else:
            _judge_other_program(attempt, worker, build_number, built)
            again = worker.run_file(attempt.build_folder(1) / "program.pte")
    except EtdriftError as error:
        failure = judge_failure(error, stage, f"only on build {build_number}, with hash seed {seed}: ")
        attempt.add([failure.with_details(hash_seed=seed)], CheckName.DETERMINISM)
        return
    if attempt.result.identity and attempt.result.identity.inputs_digest != loaded.identity.inputs_digest:
        message = "the factory gives other inputs each time that it is called: seed what it draws them from"
        attempt.add([Finding(Kind.NONDETERMINISTIC_RUN, Stage.LOAD, message, code="inputs")])
    elif again and not any(each.kind is Kind.NONDETERMINISTIC_RUN for each in attempt.result.findings):
        attempt.add(
            determinism.judge_runs(
                attempt.executed, [("fresh process", "in another process", again.passes[0])]
            )
        )


def _judge_other_program(attempt: Attempt, worker: CaseService, build_number: int, built: Built) -> None:
    try:
        moved = worker.run(1).output_digest != attempt.executed.output_digest
    except EtdriftError:
        moved = None
    difference = _locate_difference(
        *(attempt.build_folder(each) / "program.pte" for each in (1, build_number))
    )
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
