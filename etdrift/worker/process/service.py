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
    """A name is `module:function`, or a method of the object that an earlier call was asked to keep."""
    faulthandler.enable()
    gc.set_threshold(_COLLECT_AFTER_OBJECTS)
    gc.enable()
    subject: Any = None

    def call(name: str, arguments: tuple[Any, ...], keep: bool) -> Any:
        nonlocal subject
        result = (pkgutil.resolve_name(name) if ":" in name else getattr(subject, name))(*arguments)
        if not keep:
            return result
        subject = result
        return None

    while True:
        try:
            request = connection.recv()
        except (EOFError, ConnectionError):
            return
        connection.send_bytes(reply_to(partial(call, *request)))
