"""Runs one program to its end, within limits."""

import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from etdrift.errors import ProgramError

MAX_LOG_BYTES = 16 * 2**20  # a healthy run prints a few KiB; this much is a loop, and would fill the disk
POLL_SECONDS = 0.25


@dataclass(frozen=True)
class Ending:
    status: int  # negative for a signal
    log: str  # stdout and stderr together
    timed_out: bool = False
    flooded: bool = False


def decode_log(raw: bytes) -> str:
    """A UART ends its lines with CR LF and its output with EOT, and a fault can garble both."""
    return raw.translate(None, b"\r\x04\x00").decode(errors="replace")


def execute(
    arguments: Sequence[str], folder: Path, seconds: float, environment: Mapping[str, str] | None = None
) -> Ending:
    """The child stays in this process group, so whatever kills the worker's group kills it too."""
    # A file, since a daemon that the child leaves behind (adb does) would hold a pipe open for ever.
    with tempfile.TemporaryFile(dir=folder.parent) as log:
        try:
            child = subprocess.Popen(
                arguments, cwd=folder, env=environment, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )
        except OSError as error:
            raise ProgramError(f"{arguments[0]} cannot be started: {error.strerror}", "not_started") from None
        deadline = time.monotonic() + seconds
        timed_out = False
        try:
            while child.poll() is None and os.fstat(log.fileno()).st_size <= MAX_LOG_BYTES:
                if timed_out := time.monotonic() > deadline:
                    break
                with suppress(subprocess.TimeoutExpired):
                    child.wait(POLL_SECONDS)
        finally:
            if child.poll() is None:
                _kill_tree(child.pid)
                child.wait()
        raw = os.pread(log.fileno(), MAX_LOG_BYTES + 1, 0)
    return Ending(child.returncode, decode_log(raw), timed_out, flooded=len(raw) > MAX_LOG_BYTES)


def _kill_tree(root: int) -> None:
    """The simulator is often the child of a wrapper script."""
    with suppress(ProcessLookupError, PermissionError):
        os.kill(root, signal.SIGSTOP)  # so that it starts nothing more
        for child in _children(root):
            _kill_tree(child)
        os.kill(root, signal.SIGKILL)


def _children(parent: int) -> list[int]:
    found = []
    for entry in filter(str.isdigit, os.listdir("/proc")):  # noqa: PTH208
        with suppress(OSError, IndexError):  # it ended meanwhile
            if int(Path("/proc", entry, "stat").read_bytes().rpartition(b")")[2].split()[1]) == parent:
                found.append(int(entry))
    return found
