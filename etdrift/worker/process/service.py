"""A child's loop: answers calls until its connection closes."""

import faulthandler
import gc
import pkgutil
from functools import partial
from multiprocessing.connection import Connection
from typing import Any

from etdrift.worker.process.isolation import reply_to

# Tracing makes garbage far faster than the default threshold expects, and each pass finds little.
_COLLECT_AFTER_OBJECTS = 200_000


def serve(connection: Connection) -> None:
    """The first call names a service as `module:class`, and the others its methods."""
    faulthandler.enable()
    gc.set_threshold(_COLLECT_AFTER_OBJECTS)
    gc.enable()
    service: Any = None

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
        connection.send_bytes(reply_to(partial(call, *request)))
