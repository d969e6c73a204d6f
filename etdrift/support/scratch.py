"""Temporary folders that the next command removes if their owner was killed."""

import fcntl
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from etdrift.support.git import GitError, git

PREFIX = "etdrift-scratch-"
WORKTREES = "worktrees"  # the subfolder of a scratch folder that holds git worktrees
# Its owner holds a lock on this file, and the kernel releases that however the owner ends.
_CLAIM = ".etdrift-claim"


@contextmanager
def scratch_folder() -> Iterator[Path]:
    _remove_abandoned()
    folder = Path(tempfile.mkdtemp(prefix=PREFIX))
    try:
        # Locked before it has its name, so that no other command finds it free.
        with (unnamed := folder / f"{_CLAIM}.new").open("w") as claim:
            with suppress(OSError):  # a file system with no locks leaves it unclaimed, and never removed
                fcntl.flock(claim, fcntl.LOCK_EX)
                unnamed.rename(folder / _CLAIM)
            yield folder
    finally:
        _remove(folder)


def _remove_abandoned() -> None:
    for folder in Path(tempfile.gettempdir()).glob(f"{PREFIX}*"):
        with suppress(OSError):  # it is in use, or gone
            if folder.lstat().st_uid == os.getuid():
                with (folder / _CLAIM).open("r+") as claim:
                    fcntl.flock(claim, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    _remove(folder)


def _remove(folder: Path) -> None:
    """A git worktree in it is also listed in its repository, which must forget it."""
    for link in folder.glob(f"{WORKTREES}/*/.git"):
        with suppress(GitError):
            git(link.parent, "worktree", "remove", "--force", "--force", link.parent)
    shutil.rmtree(folder, ignore_errors=True)
