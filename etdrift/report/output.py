"""Writes a report where the user asked for it."""

import errno
import os
from pathlib import Path

from etdrift.errors import MachineError, UserError
from etdrift.history.storage.files import written_aside

_MACHINE_FAULTS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EIO)


def write_output(path: Path, content: bytes) -> None:
    """Whole or not at all, so that a reader never meets half a report. Missing folders are made."""
    path = path.expanduser()
    try:
        if path.exists() and not path.is_file():  # /dev/stdout or a pipe, which must not be replaced
            path.write_bytes(content)
        else:
            with written_aside(path.resolve()) as aside:
                aside.write_bytes(content)
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno else str(error)
        if error.errno in _MACHINE_FAULTS:
            raise MachineError(f"cannot write {path}: {reason}; make room, or name another file") from error
        raise UserError(
            f"cannot write {path}: {reason}; name a file in a folder that you can write"
        ) from error
