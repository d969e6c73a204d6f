"""Writes a report where the user asked for it."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from etdrift.errors import MachineError, UserError
from etdrift.history.storage.files import written_aside

_MACHINE_FAULTS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EIO)


def write_output(path: Path, content: bytes) -> None:
    """Whole or not at all, so that a reader never meets half a report. Missing folders are made."""
    path = path.expanduser()
    with writing_to(path):
        if path.exists() and not path.is_file():  # /dev/stdout or a pipe, which must not be replaced
            path.write_bytes(content)
        else:
            with written_aside(path.resolve()) as aside:
                aside.write_bytes(content)


@contextmanager
def writing_to(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno else str(error)
        if error.errno in _MACHINE_FAULTS:
            raise MachineError(f"cannot write {path}: {reason}; make room, or name another place") from error
        raise UserError(
            f"cannot write {path}: {reason}; name a place in a folder that you can write"
        ) from error
