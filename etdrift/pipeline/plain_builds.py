"""Checks the shortcuts against a plain build, which patches nothing and shares nothing with another case."""

import shutil
import tempfile
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path

from etdrift.case import Case
from etdrift.compare.measurements import Built
from etdrift.errors import EtdriftError, MachineError, ProgramTimeoutError
from etdrift.pipeline.attempt import WorkerLostError
from etdrift.pipeline.sharing import SharedModel, Shares
from etdrift.pipeline.workers import Workers
from etdrift.protocol import CASE
from etdrift.support.digests import digest, file_digest

# In place of a digest, when the build raised or crashed. None stands for one that says nothing of the case.
NO_PROGRAM = ""


def build_digest(built: Built, folder: Path) -> str:
    """Of the program, and of the weights that it keeps in a file beside it."""
    data = folder / "program.ptd"
    return digest(built.digest, file_digest(data) if data.exists() else "")


def plain_build(case: Case, workers: Workers, build_number: int = 1) -> str | None:
    return _build(replace(case, shortcuts=False), workers, build_number)


def differs_each_time(case: Case, shares: Shares | None, workers: Workers, plain: str) -> bool:
    """Whether further plain builds all give `plain`, and none with the shortcuts does.

    A model that builds otherwise by chance, or only the first time, seldom keeps that up.
    """

    def differs() -> bool:
        return _build_with_shortcuts(case, shares, workers) not in (plain, None)

    return differs() and all(plain_build(case, workers) == plain for _ in range(2)) and differs()


def _build_with_shortcuts(case: Case, shares: Shares | None, workers: Workers) -> str | None:
    """A partner's shared build is made anew, since the run's own would only give the same bytes again."""
    if not (shares and shares.partner):
        return _build(case, workers)
    with closing(SharedModel(Path(tempfile.mkdtemp(dir=workers.scratch)))) as model:
        _build(shares.partner, workers, shared=(model, shares))
        return _build(case, workers, shared=(model, shares))


def _build(
    case: Case, workers: Workers, build_number: int = 1, shared: tuple[SharedModel, Shares] | None = None
) -> str | None:
    try:
        with ExitStack() as stack:
            attempt = workers.attempt(case, shared=shared)
            stack.callback(shutil.rmtree, attempt.folder, ignore_errors=True)
            worker = attempt.open(CASE, stack.enter_context(attempt.start_child(build_number)), build_number)
            worker.load()
            worker.export()
            worker.quantize()
            return build_digest(worker.lower(), attempt.build_folder(build_number))
    except (MachineError, ProgramTimeoutError, WorkerLostError, OSError):
        return None
    except EtdriftError:
        return NO_PROGRAM
