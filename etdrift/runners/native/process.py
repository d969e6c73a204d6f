"""The runner's process. Reads and writes have a deadline, and the process never outlives this object."""

import os
import re
import select
import subprocess
import tempfile
import time
import weakref
from collections.abc import Sequence
from pathlib import Path
from typing import IO

from etdrift.errors import EtdriftError, MachineError, ProgramCrashError, ProgramTimeoutError, death_error
from etdrift.worker.process.isolation import die_with_parent

_LOG_BYTES = 2**20  # of one call
_COMPLAINTS_SHOWN = 2
# Such as "E 00:00:00.0024 executorch:method.cpp:1310] ", which differs from run to run.
_COMPLAINT = re.compile(r"^[EF] \S+ executorch:\S+\] (.*)$", re.MULTILINE)


class RunnerProcess:
    def __init__(self, command: Sequence[str], folder: Path, deadline: float | None) -> None:
        """`deadline` is a reading of `time.monotonic`."""
        self._deadline = deadline
        self._log = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        self._log_read = 0
        try:
            self._child = subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._log,
                cwd=folder,
                bufsize=0,
                preexec_fn=die_with_parent,
            )
        except OSError as error:
            raise MachineError(f"{command[0]} cannot be started: {error.strerror}") from None
        assert self._child.stdin and self._child.stdout
        self._requests, self._replies = self._child.stdin, self._child.stdout
        os.set_blocking(self._requests.fileno(), False)
        self.kill = weakref.finalize(self, _end, self._child, self._log)

    def send(self, data: bytes) -> None:
        rest = memoryview(data)
        while rest:
            self._await(self._requests, select.POLLOUT)
            try:
                rest = rest[os.write(self._requests.fileno(), rest) :]
            except BrokenPipeError:
                raise self._death() from None

    def read(self, size: int) -> bytes:
        data = bytearray()
        while len(data) < size:
            self._await(self._replies, select.POLLIN)
            if not (chunk := self._replies.read(min(size - len(data), 2**20))):
                raise self._death()
            data += chunk
        return bytes(data)

    def complaints(self) -> str:
        """The first errors that the runtime logged since the last call. The case's log gets all of it."""
        text = os.pread(self._log.fileno(), _LOG_BYTES, self._log_read).decode(errors="replace")
        self._log_read = os.fstat(self._log.fileno()).st_size
        print(text, end="")
        return "; ".join(each.strip() for each in _COMPLAINT.findall(text)[:_COMPLAINTS_SHOWN])

    def finish(self) -> None:
        """Lets the runner unload its program, which is when a corrupted heap often shows."""
        self._requests.close()
        self._await(self._replies, select.POLLIN)
        if self._child.wait():
            raise self._death()
        self.kill()

    def _await(self, pipe: IO[bytes], event: int) -> None:
        poller = select.poll()
        poller.register(pipe, event)
        if not poller.poll(self._deadline and 1000 * max(0, self._deadline - time.monotonic())):
            self.complaints()
            self.kill()
            raise ProgramTimeoutError(
                "the runner did not finish in time. If it is only slow, raise `timeout`"
            )

    def _death(self) -> EtdriftError:
        error, said = death_error(self._child.wait()), self.complaints()
        self.kill()
        if isinstance(error, ProgramCrashError) and said:
            return ProgramCrashError(f"{error}: {said}", error.code)
        return error


def _end(child: "subprocess.Popen[bytes]", log: IO[bytes]) -> None:
    with child, log:
        child.kill()
