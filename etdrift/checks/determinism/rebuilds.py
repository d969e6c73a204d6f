"""Builds a case again from its factory, under another hash seed. That also runs it in a fresh process."""

from contextlib import suppress
from pathlib import Path

import numpy as np

from etdrift.checks.determinism.verdicts import RUN_FILE, judge_rebuild, judge_runs
from etdrift.compare.failures import judge_failure
from etdrift.compare.measurements import Built, Executed, Loaded
from etdrift.errors import EtdriftError, ProgramTimeoutError
from etdrift.findings import Finding, Kind, vacuous
from etdrift.pipeline.attempt import Attempt
from etdrift.pipeline.plain_builds import build_digest
from etdrift.pool.pool import hash_seed
from etdrift.protocol import CASE, CaseService
from etdrift.pte.reader import read_program
from etdrift.registry.runners import Capability
from etdrift.results import Shortcuts
from etdrift.vocabulary import CheckName, Stage

_CONTEXT_BYTES = 24


def rebuild(attempt: Attempt) -> None:
    settings = attempt.case.determinism
    builds = 2 if attempt.case.model.program else settings.builds
    for build_number in range(2, builds + 1):
        # A plain build is slower. If it times out, build again with the shortcuts and do not fail the case.
        if attempt.audited and build_number == 2:
            with suppress(ProgramTimeoutError):
                _rebuild(attempt, build_number, plain=True)
                continue
        _rebuild(attempt, build_number)
    if builds == settings.repeats == 1 and not attempt.runner.has(Capability.THREADS):
        message = "with `builds: 1` and `repeats: 1`, nothing was done twice"
        attempt.add([vacuous(CheckName.DETERMINISM, "once", message)])
    left_out = "with `builds: 1`, it was not built again" if builds == 1 else None
    attempt.conclude(CheckName.DETERMINISM, left_out=left_out)


def _rebuild(attempt: Attempt, build_number: int, plain: bool = False) -> None:
    stage, seed = Stage.LOAD, hash_seed(build_number)
    with attempt.start_child(build_number, plain=plain) as child:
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
            rows = (each.row(build_number, seed) for each in built.stages)
            attempt.update(builds=(*attempt.result.builds, *rows))
            folder = attempt.build_folder(build_number)
            if plain and build_digest(built, folder) == attempt.result.build_digest:
                attempt.measured(shortcuts=Shortcuts.CONFIRMED)
            _judge_fresh_process(attempt, loaded, _run_first_program(attempt, worker, build_number, built))
        except EtdriftError as error:
            if plain and stage is not Stage.RUN and isinstance(error, ProgramTimeoutError):
                raise
            failure = judge_failure(error, stage, f"only on build {build_number}, with hash seed {seed}: ")
            attempt.add([failure.with_details(hash_seed=seed)], CheckName.DETERMINISM)


def _run_first_program(
    attempt: Attempt, worker: CaseService, build_number: int, built: Built
) -> Executed | None:
    """Runs the first build's program in a later build's worker, and reports if the two programs differ."""
    if built.digest == attempt.built.digest:
        return worker.run(1)
    first, second = (attempt.build_folder(each) / "program.pte" for each in (1, build_number))
    difference = _difference_between(first, second)
    try:
        moved = worker.run(1).output_digest != attempt.executed.output_digest
    except EtdriftError:
        moved = None
    seeds = hash_seed(1), hash_seed(build_number)
    attempt.add([judge_rebuild(attempt.built, built, seeds, difference, moved)])
    return RUN_FILE(worker, first)


def _judge_fresh_process(attempt: Attempt, loaded: Loaded, again: Executed | None) -> None:
    if attempt.loaded.identity.inputs_digest != loaded.identity.inputs_digest:
        message = "the factory gives other inputs each time that it is called: seed what it draws them from"
        attempt.add([Finding(Kind.NONDETERMINISTIC_RUN, Stage.LOAD, message, code="inputs")])
    elif again and not any(each.kind is Kind.NONDETERMINISTIC_RUN for each in attempt.result.findings):
        attempt.add(judge_runs(attempt.executed, [("fresh process", "in another process", again.passes[0])]))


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
