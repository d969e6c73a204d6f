"""The steps that build and run a case again."""

from functools import partial
from pathlib import Path

import numpy as np

from etdrift.compare import determinism
from etdrift.compare.failures import judge_failure
from etdrift.compare.measurements import Built, Executed, Loaded
from etdrift.errors import EtdriftError
from etdrift.pipeline.attempt import Trial
from etdrift.pool.child import Child
from etdrift.pte.reader import read_program
from etdrift.results import Finding
from etdrift.vocabulary import Kind, Stage


def vary_threads(trial: Trial) -> None:
    """Also judges the repeats of the first run."""
    try:
        other: Executed | None = trial.call("run_on_more_threads")
    except EtdriftError as error:
        trial.add([judge_failure(error, Stage.RUN, "on more than one thread, ")])
        other = None
    variations = [("thread count", "on several threads than on one", other.passes[0])] if other else []
    trial.add(determinism.judge_runs(trial.executed, variations))


def rebuild(trial: Trial) -> None:
    """Starts again from the factory, under another parent. That also runs the program in a fresh process."""
    builds = 2 if trial.case.model.program else trial.case.determinism.builds
    for attempt in range(2, builds + 1):
        with trial.start_child(attempt) as child:
            _rebuild(trial, child, attempt)


def _rebuild(trial: Trial, child: Child, attempt: int) -> None:
    call = partial(trial.call, child=child, timed_as="rebuild")
    seed, stage = trial.hash_seed(attempt), Stage.LOAD
    try:
        trial.open_session(child, attempt)
        loaded: Loaded = call("load")
        stage = Stage.EXPORT
        call("export")
        stage = Stage.QUANTIZE
        call("quantize")
        stage = Stage.LOWER
        built: Built = call("lower")
        stage = Stage.RUN
        trial.update(builds=(*trial.result.builds, *(each.row(attempt, seed) for each in built.stages)))
        if built.digest == trial.built.digest:
            again = call("run", 1)
        else:
            _judge_other_program(trial, child, attempt, built)
            again = call("run_file", trial.build_folder(1) / "program.pte")
    except EtdriftError as error:
        trial.add([judge_failure(error, stage, f"only on build {attempt}, with hash seed {seed}: ")])
        return
    if trial.result.identity and trial.result.identity.inputs_digest != loaded.identity.inputs_digest:
        message = "the factory gives other inputs each time that it is called: seed what it draws them from"
        trial.add([Finding(Kind.NONDETERMINISTIC_RUN, Stage.LOAD, message, code="inputs")])
    elif again and not any(each.kind is Kind.NONDETERMINISTIC_RUN for each in trial.result.findings):
        trial.add(
            determinism.judge_runs(trial.executed, [("fresh process", "in another process", again.passes[0])])
        )


def _judge_other_program(trial: Trial, child: Child, attempt: int, built: Built) -> None:
    try:
        moved = (
            trial.call("run", 1, child=child, timed_as="rebuild").output_digest
            != trial.executed.output_digest
        )
    except EtdriftError:
        moved = None
    difference = _locate_difference(*(trial.build_folder(each) / "program.pte" for each in (1, attempt)))
    seeds = trial.hash_seed(1), trial.hash_seed(attempt)
    trial.add(determinism.judge_rebuild(trial.built, built, seeds, difference, moved))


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
