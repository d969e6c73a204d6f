"""The one way in which etdrift calls git."""

import os
import re
import subprocess
from pathlib import Path

from etdrift.errors import UserError

# A git hook that runs etdrift has these set, to its own repository. The user's other GIT_ variables stay,
# since a service or a container sets safe.directory through them.
_OF_ONE_REPOSITORY = frozenset(
    {"GIT_DIR", "GIT_COMMON_DIR", "GIT_WORK_TREE", "GIT_IMPLICIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_PREFIX"}
    | {"GIT_OBJECT_DIRECTORY", "GIT_ALTERNATE_OBJECT_DIRECTORIES", "GIT_GRAFT_FILE", "GIT_SHALLOW_FILE"}
)


class GitError(UserError):
    """git is missing, or a command of it failed."""


class ForeignRepositoryError(GitError):
    """git refuses a repository that another user owns, since its configuration can run commands."""


def git_environment() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if name not in _OF_ONE_REPOSITORY}


def git(folder: Path, *arguments: str | Path, timeout: float | None = None) -> str:
    """Its output, from which `os.fsencode` gives back the bytes. It runs no hook."""
    command = ["git", "--no-optional-locks", "-c", f"core.hooksPath={os.devnull}", "-C", folder, *arguments]
    try:
        done = subprocess.run(
            list(map(str, command)),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=timeout,
            env=git_environment(),
        )
    except FileNotFoundError:
        raise GitError("git is not on PATH; install it") from None
    except (OSError, subprocess.TimeoutExpired) as error:
        raise GitError(f"git {arguments[0]} failed in {folder}: {error}") from None
    if not done.returncode:
        return os.fsdecode(done.stdout)
    said = os.fsdecode(done.stderr).strip()
    if advice := re.search(r"--add safe\.directory (.+)", said):
        raise ForeignRepositoryError(
            f"git refuses {folder}, which is in another user's repository. If you trust "
            f"it, run this as the user that runs etdrift: git config --global {advice[0]}"
        )
    raise GitError(f"git {arguments[0]} failed in {folder}: {said}")
