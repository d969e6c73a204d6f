"""The orchestrator's end of one forked worker."""

import contextlib
import os
import pickle
import signal
import time
from multiprocessing.connection import Connection, wait
from typing import Any, Self

from etdrift.errors import EtdriftError, MachineError, ProgramTimeoutError, death_error
from etdrift.pool.log import Log


class ForkServerDiedError(MachineError):
    """The fork server ended, and took its children with it."""


def read_number(pipe: int) -> int | None:
    data = os.read(pipe, 4)
    return int.from_bytes(data, "little", signed=True) if data else None


class Child:
    def __init__(self, pid: int, connection: Connection, log_pipe: int, status_pipe: int, log: Log) -> None:
        self.pid = pid
        self.log = log
        self.alive = True
        self._connection = connection
        self._log_pipe = log_pipe
        self._status_pipe = status_pipe
        os.set_blocking(log_pipe, False)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._kill()
        self._connection.close()
        os.close(self._log_pipe)
        os.close(self._status_pipe)

    def call(self, name: str, *arguments: Any, timeout: float = 600, keep: bool = False) -> Any:
        """Calls `module:function` in the worker, or a method of the object that it was told to keep.

        Arguments and results are pickled, and hold no torch or NumPy objects. Whatever goes wrong
        there, a crash and a hang included, is raised here as an `EtdriftError`.
        """
        try:
            self._connection.send((name, arguments, keep))
            self._await_reply(timeout)
            result = pickle.loads(self._connection.recv_bytes())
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

    def _await_reply(self, timeout: float) -> None:
        deadline = time.monotonic() + timeout
        watched: list[Any] = [self._connection, self._status_pipe, self._log_pipe]
        while (remaining := deadline - time.monotonic()) > 0:
            ready = wait(watched, remaining)
            if self._connection in ready:
                return
            if self._status_pipe in ready:
                raise EOFError
            if self._log_pipe in ready and not self._drain_log():
                watched.pop()
        self._kill()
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
