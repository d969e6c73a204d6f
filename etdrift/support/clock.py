"""The clock that `timeout` goes by. It stands still while an emulator computes, which is no fault of a model.

An emulation happens in a fork, or in a fork of a fork, and each process above it has a deadline of its own.
So a process tells its parent when its clock stops and starts, and the parent's clock follows.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

# Sent ahead of a reply. No pickle starts like these.
STOP, START = b"stop", b"start"


class Clock:
    def __init__(self) -> None:
        self.tell_parent: Callable[[bytes], None] = lambda _: None
        self._stopped_at: float | None = None
        self._left_out = 0.0

    @property
    def stopped(self) -> bool:
        return self._stopped_at is not None

    def now(self) -> float:
        return (time.monotonic() if self._stopped_at is None else self._stopped_at) - self._left_out

    def emulated_seconds(self) -> float:
        return time.monotonic() - self.now()

    def until(self, deadline: float | None) -> float | None:
        """How long a wait may last. None is for as long as it takes."""
        return None if deadline is None or self.stopped else max(0.0, deadline - self.now())

    def follow(self, message: bytes) -> bool:
        """False if the message is not about the clock."""
        if message not in (STOP, START):
            return False
        if self.stopped != (message == STOP):
            if self._stopped_at is not None:
                self._left_out += time.monotonic() - self._stopped_at
            self._stopped_at = None if self.stopped else time.monotonic()
            self.tell_parent(message)
        return True

    @contextmanager
    def emulating(self, condition: bool = True) -> Iterator[None]:
        """Stops it if `condition` holds. Afterwards it is as it was, even if a fork died while emulating."""
        before = STOP if self.stopped else START
        self.follow(STOP if condition else before)
        try:
            yield
        finally:
            self.follow(before)


CLOCK = Clock()  # of this worker
