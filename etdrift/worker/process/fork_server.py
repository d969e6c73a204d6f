"""The fork server: imports once, and forks a child for each request.

Its stdin is a socket. A request names the backend to warm up, and carries three file descriptors:
the child's connection, its log, and a pipe on which the fork server reports the child's pid and then its
exit code. The fork server stays single-threaded and loads no program, so that forking is safe.
"""

import contextlib
import gc
import os
import select
import signal
import socket
import sys
import traceback
from multiprocessing.connection import Connection

from etdrift.worker.process.isolation import die_with_parent
from etdrift.worker.process.service import serve


def main() -> None:
    control = socket.socket(fileno=os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)  # a model that reads stdin gets end-of-file
    wake_read, wake_write = os.pipe2(os.O_NONBLOCK)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    signal.set_wakeup_fd(wake_write, warn_on_full_buffer=False)
    status_pipes: dict[int, int] = {}
    try:
        while True:
            ready, _, _ = select.select([control.fileno(), wake_read], [], [])
            if wake_read in ready:
                os.read(wake_read, 4096)
                _reap(status_pipes)
            if control.fileno() in ready:
                request, descriptors, _, _ = socket.recv_fds(control, 256, 3)
                if not request:
                    break
                failure = _warm_up(request.decode())
                if descriptors:
                    _fork(descriptors, status_pipes, [control.fileno(), wake_read, wake_write], failure)
    except BaseException:
        traceback.print_exc()
    finally:
        # The one clean-up that still happens when the flow is killed.
        for pid in status_pipes:
            _kill_group(pid)
        sys.stderr.flush()
        os._exit(0)  # after gc.freeze(), a normal exit prints pages of leak warnings


def _warm_up(request: str) -> str | None:
    """Returns why it did not finish."""
    # Imported here, so that a toolchain without torch fails with the reason in the fork server's log.
    from etdrift.worker.process.warmup import failures, warm_up

    warm_up(request)
    gc.freeze()
    return failures().get(request)


def _fork(
    descriptors: list[int], status_pipes: dict[int, int], inherited: list[int], failure: str | None
) -> None:
    connection, log, status = descriptors
    sys.stdout.flush()
    pid = os.fork()
    if pid:
        os.close(connection)
        os.close(log)
        status_pipes[pid] = status
        _report(status, pid)
        return
    try:
        os.setpgid(0, 0)
        die_with_parent()
        signal.set_wakeup_fd(-1)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        for stream in (1, 2):
            os.dup2(log, stream)
        for descriptor in (log, status, *inherited, *status_pipes.values()):
            os.close(descriptor)
        os.set_inheritable(connection, False)
        if failure:
            print(f"The warm-up did not finish, so this case may be slow:\n{failure}")
        serve(Connection(connection))
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


def _reap(status_pipes: dict[int, int]) -> None:
    for pid in list(status_pipes):
        # Left as a zombie for now, so that its group's id cannot be reused before the group is killed.
        if os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT):
            _kill_group(pid)
            status = status_pipes.pop(pid)
            _report(status, os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
            os.close(status)


def _report(pipe: int, number: int) -> None:
    with contextlib.suppress(BrokenPipeError):
        os.write(pipe, number.to_bytes(4, "little", signed=True))


def _kill_group(pid: int) -> None:
    with contextlib.suppress(ProcessLookupError):
        os.killpg(pid, signal.SIGKILL)
