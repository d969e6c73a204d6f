"""The two loops of a worker's process: forking a child for each request, and answering calls in the child.

A request carries three file descriptors: the child's connection, its log, and a pipe on which this
process reports the child's pid and then its exit code.
"""

import contextlib
import faulthandler
import gc
import os
import pkgutil
import random
import select
import signal
import socket
import sys
import traceback
from collections.abc import Callable
from functools import partial
from multiprocessing.connection import Connection
from multiprocessing.reduction import recv_handle
from typing import Any, NoReturn

from etdrift.protocol import WAIT_FOR_FORKS
from etdrift.support.clock import CLOCK
from etdrift.worker.process.isolation import die_with_parent, reply_to

Serve = Callable[[Connection], None]
# Tracing makes garbage far faster than the default threshold expects, and each pass finds little.
_COLLECT_AFTER_OBJECTS = 200_000


def serve_forks(control: socket.socket, prepare: Callable[[str], Serve]) -> NoReturn:
    """Until `control` closes. `prepare` takes a request's text, and gives what its child does."""
    wake_read, wake_write = os.pipe2(os.O_NONBLOCK)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    signal.set_wakeup_fd(wake_write, warn_on_full_buffer=False)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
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
                serve = prepare(request.decode())
                if descriptors:
                    _fork(descriptors, status_pipes, [control.fileno(), wake_read, wake_write], serve)
    except Exception:
        traceback.print_exc()
    finally:
        # The one clean-up that still happens when the flow is killed.
        for pid in status_pipes:
            _kill_group(pid)
            os.kill(pid, signal.SIGTERM)  # one that forks in its turn has left its group
        sys.stderr.flush()
        os._exit(0)  # after gc.freeze(), a normal exit prints pages of leak warnings


def _fork(descriptors: list[int], status_pipes: dict[int, int], inherited: list[int], serve: Serve) -> None:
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
        for handled in (signal.SIGCHLD, signal.SIGTERM):
            signal.signal(handled, signal.SIG_DFL)
        for stream in (1, 2):
            os.dup2(log, stream)
        for descriptor in (log, status, *inherited, *status_pipes.values()):
            os.close(descriptor)
        os.set_inheritable(connection, False)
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


def serve(connection: Connection, service: Any = None) -> None:
    """The first call names a service as `module:class`, unless there is one, and the others its methods."""
    faulthandler.enable()
    gc.set_threshold(_COLLECT_AFTER_OBJECTS)
    gc.enable()
    CLOCK.tell_parent = connection.send_bytes

    def call(name: str, arguments: tuple[Any, ...]) -> Any:
        nonlocal service
        if service is not None:
            return getattr(service, name)(*arguments)
        service = pkgutil.resolve_name(name)(*arguments)
        return None

    while True:
        try:
            request = connection.recv()
        except (EOFError, ConnectionError):
            return
        if request == WAIT_FOR_FORKS:
            _wait_for_forks(connection, service)
        connection.send_bytes(reply_to(partial(call, *request)))


def _wait_for_forks(connection: Connection, service: Any) -> NoReturn:
    """Becomes a fork server, whose children each go on with the service as it now is."""
    control = socket.socket(fileno=recv_handle(connection))
    control.set_inheritable(False)
    connection.close()
    # It must live to kill its children's groups. So it leaves its own, and asks for a signal it can catch.
    os.setpgid(0, os.getpgid(os.getppid()))
    die_with_parent(signal.SIGTERM)
    gc.freeze()
    drawn = random.getstate()  # Python seeds it anew in a fork

    def go_on(connection: Connection) -> None:
        random.setstate(drawn)
        serve(connection, service)

    serve_forks(control, lambda _: go_on)
