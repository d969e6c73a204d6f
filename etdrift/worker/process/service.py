"""A child's loop: answers calls until its connection closes."""

import faulthandler
import gc
import os
import pkgutil
import random
import signal
import socket
from functools import partial
from multiprocessing.connection import Connection
from multiprocessing.reduction import recv_handle
from typing import Any, NoReturn

from etdrift.protocol import WAIT_FOR_FORKS
from etdrift.worker.process.forking import serve_forks
from etdrift.worker.process.isolation import die_with_parent, reply_to

# Tracing makes garbage far faster than the default threshold expects, and each pass finds little.
_COLLECT_AFTER_OBJECTS = 200_000


def serve(connection: Connection, service: Any = None) -> None:
    """The first call names a service as `module:class`, unless there is one, and the others its methods."""
    faulthandler.enable()
    gc.set_threshold(_COLLECT_AFTER_OBJECTS)
    gc.enable()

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
