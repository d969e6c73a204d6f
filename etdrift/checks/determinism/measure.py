"""Runs the program again, with one thing changed."""

from dataclasses import replace
from pathlib import Path

from etdrift.checks.determinism.verdicts import RUN_FILE, RUN_ON_MORE_THREADS
from etdrift.compare.measurements import Executed
from etdrift.pte.reader import read_program
from etdrift.registry.runners import Capability
from etdrift.worker.session import Session

# Enough to split any loop differently from one thread, and few enough for a small machine.
_OTHER_THREAD_COUNT = 3


@RUN_ON_MORE_THREADS.served_by
def run_on_more_threads(session: Session) -> Executed | None:
    threaded = session.executable().runner.has(Capability.THREADS)
    return session.execute(threads=_OTHER_THREAD_COUNT)[0] if threaded else None


@RUN_FILE.served_by
def run_file(session: Session, path: Path) -> Executed | None:
    """Another build's program, if the runner needs no more than the file."""
    if session.executable().runner.has(Capability.WALKS_GRAPH):
        return None
    data = session.build.data_path and path.with_suffix(".ptd")
    build = replace(session.build, path=path, program=read_program(path), data_path=data)
    return session.execute(build=build)[0]
