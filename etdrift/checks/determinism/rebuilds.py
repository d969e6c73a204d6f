"""Builds a case again from its factory, under another hash seed. That also runs it in a fresh process."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from etdrift.checks.determinism.verdicts import RUN_FILE, judge_rebuild, judge_runs
from etdrift.compare.failures import judge_failure
from etdrift.compare.measurements import Built, Executed, Loaded
from etdrift.errors import EtdriftError, ProgramTimeoutError
from etdrift.findings import Finding, Kind, vacuous
from etdrift.pipeline.attempt import Attempt
from etdrift.pipeline.plain_builds import build_digest
from etdrift.pool.pool import FIRST_NIGHTLY_SEED, hash_seed
from etdrift.protocol import CASE, CaseService
from etdrift.pte.reader import read_program
from etdrift.registry.runners import Capability
from etdrift.results import Shortcuts
from etdrift.vocabulary import CheckName, Stage

_CONTEXT_BYTES = 24
_PROGRAM = "program.pte"


def rebuild(attempt: Attempt) -> None:
    settings = attempt.case.determinism
    builds = 2 if attempt.case.model.program else settings.builds
    seeds = [hash_seed(build_number) for build_number in range(2, builds + 1)]
    if seeds:  # a failure that a quiet night's seed found is fixed only if that seed no longer shows it
        seeds += sorted(seed for seed in attempt.failing_seeds if seed >= FIRST_NIGHTLY_SEED)
    # The stored run was another process too, so its outputs answer for that variation.
    confirmed = attempt.stored and attempt.stored.output_digest == attempt.executed.output_digest
    for build_number, seed in enumerate(seeds, 2):
        # A plain build is slower. If it times out, build again with the shortcuts and do not fail the case.
        if attempt.audited and build_number == 2:
            with suppress(ProgramTimeoutError):
                _rebuild(attempt, build_number, attempt.first_seed if confirmed else seed, plain=True)
                continue
        if not (confirmed and build_number == 2):
            _rebuild(attempt, build_number, seed)
    if attempt.set_aside:
        _judge_set_aside(attempt, attempt.set_aside, len(seeds) + 2)
    if builds == settings.repeats == 1 and not attempt.runner.has(Capability.THREADS):
        message = "with `builds: 1` and `repeats: 1`, nothing was done twice"
        attempt.add([vacuous(CheckName.DETERMINISM, "once", message)])
    left_out = "with `builds: 1`, it was not built again" if builds == 1 else None
    attempt.conclude(CheckName.DETERMINISM, left_out=left_out)


def _rebuild(attempt: Attempt, build_number: int, seed: int, plain: bool = False) -> None:
    stage, folder = Stage.LOAD, attempt.build_folder(build_number)
    with attempt.start_child(build_number, plain, seed) as child:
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
            _record(attempt, built, build_number, seed)
            if plain and build_digest(built, folder) == attempt.result.build_digest:
                attempt.measured(shortcuts=Shortcuts.CONFIRMED)
            again: Executed | None
            if built.digest == attempt.built.digest:
                again = worker.run(1)
            else:
                _add_other_program(attempt, built, folder, seed, _output_digest(worker))
                again = RUN_FILE(worker, attempt.build_folder(1) / _PROGRAM)
            _add(attempt, _judge_fresh_process(attempt, loaded, again), seed)
        except EtdriftError as error:
            if plain and stage is not Stage.RUN and isinstance(error, ProgramTimeoutError):
                raise
            _add_failure(attempt, judge_failure(error, stage), build_number, seed)


def _judge_set_aside(attempt: Attempt, other: Attempt, build_number: int) -> None:
    """Judges the try that a quiet night set aside, as one more build of the case.

    If the model has changed since last night, that try agrees with tonight's first build, and nothing fails.
    """
    seed, outputs = other.first_seed, other.result.figures.output_digest
    if other.result.builds:
        _record(attempt, other.built, build_number, seed)
        if other.built.digest != attempt.built.digest:
            _add_other_program(attempt, other.built, other.build_folder(1), seed, outputs)
            return
    if outputs:
        _add(attempt, _judge_fresh_process(attempt, other.loaded, other.executed), seed)
    for failure in other.result.failures:
        if failure.kind.traits.unfinished and not failure.machine_fault:
            attempt.log.heading(f"build {build_number}, with hash seed {seed}")
            attempt.log.write(other.log.content())
            _add_failure(attempt, failure, build_number, seed)


def _record(attempt: Attempt, built: Built, build_number: int, seed: int) -> None:
    attempt.update(builds=(*attempt.result.builds, *(each.row(build_number, seed) for each in built.stages)))


def _output_digest(worker: CaseService) -> str | None:
    with suppress(EtdriftError):
        return worker.run(1).output_digest
    return None


def _add_other_program(attempt: Attempt, built: Built, folder: Path, seed: int, outputs: str | None) -> None:
    difference = _difference_between(attempt.build_folder(1) / _PROGRAM, folder / _PROGRAM)
    moved = None if outputs is None else outputs != attempt.executed.output_digest
    _add(attempt, [judge_rebuild(attempt.built, built, (attempt.first_seed, seed), difference, moved)], seed)


def _add_failure(attempt: Attempt, failure: Finding, build_number: int, seed: int) -> None:
    message = f"only on build {build_number}, with hash seed {seed}: {failure.message}"
    attempt.add([replace(failure, message=message).with_details(hash_seed=seed)], CheckName.DETERMINISM)


def _add(attempt: Attempt, findings: Iterable[Finding], seed: int) -> None:
    """Notes a quiet night's seed, since no later run would try that one by itself."""
    nightly = next((each for each in (attempt.first_seed, seed) if each >= FIRST_NIGHTLY_SEED), None)
    attempt.add(each.with_details(hash_seed=nightly) for each in findings)


def _judge_fresh_process(attempt: Attempt, loaded: Loaded, again: Executed | None) -> Iterator[Finding]:
    if attempt.loaded.identity.inputs_digest != loaded.identity.inputs_digest:
        message = "the factory gives other inputs each time that it is called: seed what it draws them from"
        yield Finding(Kind.NONDETERMINISTIC_RUN, Stage.LOAD, message, code="inputs")
    elif again and not any(each.kind is Kind.NONDETERMINISTIC_RUN for each in attempt.result.findings):
        yield from judge_runs(attempt.executed, [("fresh process", "in another process", again.passes[0])])


def _difference_between(first: Path, second: Path) -> str | None:
    ours, theirs = (
        [delegate for method in read_program(path).methods.values() for delegate in method.delegates]
        for path in (first, second)
    )
    for index, (one, other) in enumerate(zip(ours, theirs, strict=False)):
        if found := locate_difference(f"delegate {index} ({one.backend})", one.blob, other.blob):
            return found
    return locate_difference("the file", np.memmap(first, mode="r").data, np.memmap(second, mode="r").data)


def locate_difference(name: str, ours: bytes | memoryview, theirs: bytes | memoryview) -> str | None:
    left, right = (np.frombuffer(data, np.uint8) for data in (ours, theirs))
    shared = min(left.size, right.size)
    unequal = left[:shared] != right[:shared]
    count = int(np.count_nonzero(unequal))
    if not count and left.size == right.size:
        return None
    offset = int(unequal.argmax()) if count else shared
    extent = (
        f"{count} of {shared} bytes" if left.size == right.size else f"{left.size} against {right.size} bytes"
    )
    shown = " against ".join(
        _excerpt(bytes(data[offset : offset + _CONTEXT_BYTES])) for data in (ours, theirs)
    )
    return f"{name}, {extent}, from byte {offset} ({shown})"


def _excerpt(data: bytes) -> str:
    text = data.split(b"\0")[0].decode("ascii", errors="replace")
    return repr(text) if len(text) > 3 and text.isascii() and text.isprintable() else data[:8].hex(" ")
