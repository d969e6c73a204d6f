"""Cases take turns on a runner that can serve only one at a time, such as a command that reaches a board."""

import errno
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from etdrift.case import Case
from etdrift.pool.pool import PoolClosedError
from etdrift.registry.runners import Capability, runner_of
from etdrift.support.digests import digest

# The worker's calls that execute no program, and so need no turn.
_BUILDING = frozenset({"load", "prepare_runner", "export", "quantize", "lower", "fit_board"})
_POLL_SECONDS = 0.05


@contextmanager
def in_turn(case: Case, step: str, stopped: Callable[[], bool]) -> Iterator[None]:
    """Waits until no other thread or process of this machine is using the case's runner, with these options.

    The lock is a name among Linux's abstract sockets, on which nothing listens. Unlike a file, it is the same
    for every user and TMPDIR, and is gone as soon as its holder is.
    """
    runner = runner_of(case.target)
    if not runner.has(Capability.ONE_AT_A_TIME) or step in _BUILDING:
        yield
        return
    # Two checkouts of a suite, such as the nightly's and a pull request's, reach the same board.
    options = case.target.options.get(runner.name, {}).items()
    device = [value for key, value in options if f"{runner.name}.{key}" not in runner.outside_series]
    name = digest(runner.name, ascii(device).replace(ascii(f"{case.folder}/")[1:-1], ""))
    with socket.socket(socket.AF_UNIX) as lock:
        while not _take(lock, f"\0etdrift-runner-{name}"):
            if stopped():
                raise PoolClosedError
            time.sleep(_POLL_SECONDS)
        yield


def _take(lock: socket.socket, name: str) -> bool:
    try:
        lock.bind(name)
    except OSError as error:
        if error.errno != errno.EADDRINUSE:
            raise
        return False
    return True
