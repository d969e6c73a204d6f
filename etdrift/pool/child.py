"""The orchestrator's end of one forked worker, and the log of what it prints."""

import contextlib
import os
import pickle
import signal
import socket
from functools import partial
from multiprocessing.connection import Connection, wait
from multiprocessing.reduction import send_handle
from typing import Any

from etdrift.errors import EtdriftError, MachineError, ProgramTimeoutError, death_error
from etdrift.protocol import WAIT_FOR_FORKS, Arguments, Interface, Service
from etdrift.support.clock import Clock
from etdrift.support.text import as_utf8

# The start says what ran and the end how it failed. Real logs are a few kilobytes.
KEPT_BYTES_AT_EACH_END = 2**20
# A service may have its backend to import, which no limit on the user's model is meant for.
_OPEN_SECONDS = 600
# A call may emulate for this many times its timeout. A program that loops forever looks like a slow one.
_EMULATION_TIMEOUTS = 10


class Log:
    """A case's log, bounded however much a model prints."""

    def __init__(self) -> None:
        self._head = bytearray()
        self._tail = bytearray()
        self._dropped = 0

    def write(self, data: bytes) -> None:
        room = KEPT_BYTES_AT_EACH_END - len(self._head)
        self._head += data[:room]
        self._tail += data[room:]
        excess = len(self._tail) - KEPT_BYTES_AT_EACH_END
        if excess > 0:
            del self._tail[:excess]
            self._dropped += excess

    def heading(self, text: str) -> None:
        self.write(f"== {as_utf8(text)}\n".encode())

    def content(self) -> bytes:
        if not self._dropped:
            return bytes(self._head + self._tail)
        # Cut between lines, since half a secret would not be recognised.
        start, end = self._head.rpartition(b"\n")[0], self._tail.partition(b"\n")[2]
        dropped = self._dropped + len(self._head) - len(start) + len(self._tail) - len(end)
        return bytes(start + f"\n[{dropped:,} bytes left out]\n".encode() + end)


class ForkServerDiedError(MachineError):
    """The fork server ended, and took its children with it."""


def read_number(pipe: int) -> int | None:
    data = os.read(pipe, 4)
    return int.from_bytes(data, "little", signed=True) if data else None


class Child(contextlib.AbstractContextManager["Child"]):
    def __init__(self, pid: int, connection: Connection, log_pipe: int, status_pipe: int, log: Log) -> None:
        self.pid = pid
        self.log = log
        self.alive = True
        self._lost: EtdriftError | None = None
        self._connection = connection
        self._log_pipe = log_pipe
        self._status_pipe = status_pipe
        os.set_blocking(log_pipe, False)

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._kill()
        self._connection.close()
        os.close(self._log_pipe)
        os.close(self._status_pipe)

    def open(
        self,
        service: Service[Arguments, Interface],
        timeout: float,
        *arguments: Arguments.args,
        **_: Arguments.kwargs,
    ) -> Interface:
        """Starts the worker's service. `timeout` is for each of its calls."""
        self.call(service.location, *arguments, timeout=max(timeout, _OPEN_SECONDS))
        return service.proxy(partial(self.call, timeout=timeout))

    def call(self, name: str, *arguments: Any, timeout: float) -> Any:
        """Whatever goes wrong in the worker, a crash and a hang included, is raised as an `EtdriftError`."""
        if self._lost:  # its exit status is that of our own kill, or has been read already
            raise self._lost
        try:
            return self._call(name, arguments, timeout)
        except EtdriftError as error:
            if not self.alive:
                self._lost = type(error)(f"its worker was lost in {name}: {error}")
            raise

    def wait_for_forks(self, control: socket.socket) -> None:
        """It takes no more calls, but forks when asked through `control`, and ends when that closes."""
        with contextlib.suppress(OSError):  # asking for a fork then fails
            self._connection.send(WAIT_FOR_FORKS)
            send_handle(self._connection, control.fileno(), self.pid)

    def swap(self, other: "Child") -> None:
        """Each goes on with the other's process."""
        self.__dict__, other.__dict__ = other.__dict__, self.__dict__

    def _call(self, name: str, arguments: tuple[Any, ...], timeout: float) -> Any:
        try:
            self._connection.send((name, arguments))
            result = pickle.loads(self._reply(timeout))
        except (EOFError, OSError):
            self.alive = False
            exit_code = read_number(self._status_pipe)
            if exit_code is None:
                raise ForkServerDiedError("the worker's fork server died") from None
            raise death_error(exit_code) from None
        finally:
            self._drain_log()
        if isinstance(result, EtdriftError):
            raise result
        return result

    def _reply(self, timeout: float) -> bytes:
        clock, allowance = Clock(), _EMULATION_TIMEOUTS * timeout
        deadline = clock.now() + timeout
        watched: list[Any] = [self._connection, self._status_pipe, self._log_pipe]
        while True:
            remaining = allowance - clock.emulated_seconds() if clock.stopped else deadline - clock.now()
            if remaining <= 0:
                break
            ready = wait(watched, remaining)
            if self._connection in ready:
                if not clock.follow(message := self._connection.recv_bytes()):
                    return message
            elif self._status_pipe in ready:
                raise EOFError
            if self._log_pipe in ready and not self._drain_log():
                watched.pop()
        self._kill()
        if clock.stopped:
            raise MachineError(
                f"the emulation was given up after {allowance:g} s, which is {_EMULATION_TIMEOUTS} times "
                "`timeout`. The model is too large to emulate in that time, or its program loops forever. "
                "Raise `timeout`, or give the model fewer or smaller samples"
            )
        raise ProgramTimeoutError(f"it did not finish in {timeout:g} s. If it is only slow, raise `timeout`")

    def _drain_log(self) -> bool:
        """Reads at most what the pipe can hold. False once nothing can write to it any more."""
        try:
            data = os.read(self._log_pipe, 2**20)
        except BlockingIOError:
            return True
        self.log.write(data)
        return bool(data)

    def _kill(self) -> None:
        if self.alive:
            self.alive = False
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.pid, signal.SIGKILL)
