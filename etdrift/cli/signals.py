"""Ctrl-C and SIGTERM."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager

from etdrift.errors import EtdriftError

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


class StoppedError(EtdriftError):
    """The user, or a service manager, stopped the command."""


@contextmanager
def stoppable(message: str) -> Iterator[None]:
    """Either signal unwinds the block, so that it cleans up, and ends the command with this message."""
    received = []

    def interrupt(number: int, _: object) -> None:
        received.append(number)
        raise KeyboardInterrupt

    previous = {number: signal.signal(number, interrupt) for number in STOP_SIGNALS}
    try:
        yield
    except BaseException:
        # DuckDB and Prefect each turn the interruption into an error of their own.
        if received:
            raise StoppedError(message) from None
        raise
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
