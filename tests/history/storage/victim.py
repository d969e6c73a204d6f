"""Processes that work on a store until they are killed, or until the kernel refuses a write.

Each is a fork of one parent, so that the imports are paid for once.
"""

import json
import os
import resource
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path
from typing import Any

from etdrift.cli import main as cli
from etdrift.history.recording import begin_run, maintain
from etdrift.history.storage import batches, compaction
from etdrift.history.storage.database import Database
from etdrift.history.storage.files import PARTIAL_SUFFIX
from etdrift.history.storage.store import Store
from tests.history.nights import case, request, result

# Every table is written in the same way, and each one more is a step more to be killed at.
LEAN = replace(result(), outputs=(), builds=(), operators=(), seconds={}, artifacts={})
PROGRAM_BYTES = 100_000
RESULTS = {"a": LEAN, "b": replace(LEAN, artifacts={"program.pte": bytes(PROGRAM_BYTES)})}


@dataclass(frozen=True)
class Ending:
    exit_code: int  # negative for a signal
    lines: list[str]  # of stdout and stderr


@dataclass(frozen=True)
class Victims:
    _parent: subprocess.Popen[str]

    def run(self, job: str, store: Store, *, kill_at: int = 0, file_bytes: int | None = None) -> Ending:
        """`job` is one of `_JOBS`, or else a command line."""
        assert self._parent.stdin and self._parent.stdout
        print(json.dumps([job, str(store.path), kill_at, file_bytes]), file=self._parent.stdin, flush=True)
        lines = []
        for line in self._parent.stdout:
            if line.startswith("ended "):
                return Ending(int(line.split()[1]), lines)
            lines.append(line.rstrip())
        raise AssertionError(f"the parent died: {lines}")


@contextmanager
def started() -> Iterator[Victims]:
    pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    command = [sys.executable, "-u", "-B", "-m", __name__]
    with subprocess.Popen(command, cwd=Path(__file__).parents[3], text=True, **pipes) as parent:
        yield Victims(parent)


def _record(store: Store) -> None:
    with begin_run(store, request(store, [case(name) for name in RESULTS])) as run:
        for name, outcome in RESULTS.items():
            run.record(case(name), outcome)
            print(name)


def merge_fully(store: Store) -> None:
    for _ in ("stage", "commit", "clear"):
        compaction.merge(store, grace_seconds=0)


def _keep_up(store: Store) -> None:
    with closing(Database(store)) as database:
        maintain(database, after_run=True)


_JOBS = {"record": _record, "merge": merge_fully, "maintenance": _keep_up}


def _changes_a_file(event: str, arguments: tuple[Any, ...]) -> bool:
    """A file that is being written aside shows at the next step, its rename."""
    if event == "open":
        path, _, flags = arguments
        return bool(flags & os.O_CREAT) and not os.path.lexists(path) and PARTIAL_SUFFIX not in str(path)
    return event in ("os.rename", "os.remove", "os.utime") and os.path.lexists(arguments[0])


def _work(job: str, path: str, kill_at: int, file_bytes: int | None) -> None:
    steps = count(1)

    def before(event: str, arguments: tuple[Any, ...]) -> None:
        in_store = event.startswith(("open", "os.")) and arguments and str(arguments[0]).startswith(path)
        if in_store and _changes_a_file(event, arguments) and next(steps) == kill_at:
            os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(before)
    if file_bytes is not None:
        resource.setrlimit(resource.RLIMIT_FSIZE, (file_bytes, file_bytes))
    if job in _JOBS:
        cli.create_app = lambda _: lambda **_: _JOBS[job](Store.create(Path(path)))  # type: ignore[assignment]
    sys.argv = ["etdrift", *job.split(), "--store", path]
    cli.main()


def _serve() -> None:
    compaction.FAN_IN = 2
    batches.to_arrow("runs", [])  # PyArrow imports more on first use
    for line in sys.stdin:
        if (child := os.fork()) == 0:
            try:
                _work(*json.loads(line))
            except SystemExit as ended:
                os._exit(int(ended.code or 0))
            os._exit(0)
        print("ended", os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))


if __name__ == "__main__":
    _serve()
