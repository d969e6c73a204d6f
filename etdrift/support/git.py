"""Calls git, and reads the state of the two checkouts that history records: the suite's and ExecuTorch's."""

import hashlib
import logging
import os
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

from etdrift.errors import UserError
from etdrift.support.digests import digest, file_digest
from etdrift.support.text import as_utf8

logger = logging.getLogger(__name__)

# A git hook that runs etdrift has these set, to its own repository. The user's other GIT_ variables stay,
# since a service or a container sets safe.directory through them.
_OF_ONE_REPOSITORY = frozenset(
    {"GIT_DIR", "GIT_COMMON_DIR", "GIT_WORK_TREE", "GIT_IMPLICIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_PREFIX"}
    | {"GIT_OBJECT_DIRECTORY", "GIT_ALTERNATE_OBJECT_DIRECTORIES", "GIT_GRAFT_FILE", "GIT_SHALLOW_FILE"}
)
# CI systems check out a commit, and name its branch in one of these. A pull request's own comes first.
_BRANCH_VARIABLES = (
    "GITHUB_HEAD_REF",
    "GITHUB_REF_NAME",
    "CI_MERGE_REQUEST_SOURCE_BRANCH_NAME",
    "CI_COMMIT_REF_NAME",
    "BUILDKITE_BRANCH",
    "CIRCLE_BRANCH",
    "CHANGE_BRANCH",
    "BRANCH_NAME",
)
# Programs and dumps lie around in a checkout of ExecuTorch, and are no change to it.
_SOURCE_SUFFIXES = (".py", ".pyi", ".c", ".cc", ".cpp", ".h", ".hpp", ".fbs", ".yaml", ".ini", ".cmake")
_SUBMODULE_MODE = "160000 "
_SUITE_SECONDS = 30
UNKNOWN = "unknown"


class GitError(UserError):
    """git is missing, or a command of it failed."""


class ForeignRepositoryError(GitError):
    """git refuses a repository that another user owns, since its configuration can run commands."""


@dataclass(frozen=True)
class Checkout:
    commit: str | None = None
    branch: str | None = None
    changes_digest: str | None = None  # of the uncommitted changes

    @property
    def dirty(self) -> bool | None:
        return bool(self.changes_digest) if self.commit and self.changes_digest != UNKNOWN else None


def git_environment() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if name not in _OF_ONE_REPOSITORY}


def git(folder: Path, *arguments: str | Path, timeout: float | None = None) -> str:
    """Runs git with its hooks off. `os.fsencode` turns the result back into the bytes that git printed."""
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


def submodules(checkout: Path) -> dict[str, str]:
    """The commit of each, by its path."""
    entries = (entry.split("\t", 1) for entry in git(checkout, "ls-files", "--stage", "-z").split("\0"))
    return {entry[1]: entry[0].split()[1] for entry in entries if entry[0].startswith(_SUBMODULE_MODE)}


def read_checkout(folder: Path) -> Checkout:
    """The state of the repository that a suite is in. Only changes to tracked files count."""

    def ask(*arguments: str) -> str | None:
        try:
            return git(folder, *arguments, timeout=_SUITE_SECONDS)
        except GitError as error:  # it is normal to have no git, or no repository
            if isinstance(error, ForeignRepositoryError):
                logger.warning("The suite's commit is not recorded: %s", error)
            return None

    if not (commit := ask("rev-parse", "--verify", "HEAD")):
        return Checkout()
    branch = (ask("symbolic-ref", "--short", "HEAD") or "").strip()
    from_ci = next((os.environ[name] for name in _BRANCH_VARIABLES if os.environ.get(name)), None)
    changes = ask("diff", "--no-ext-diff", "--no-textconv", "--no-color", "HEAD")
    if changes is None:
        logger.warning("`git diff` failed in %s, so its uncommitted edits are unknown", folder)
    edits = hashlib.sha256(os.fsencode(changes)).hexdigest() if changes else None
    return Checkout(commit.strip(), as_utf8(branch) or from_ci, UNKNOWN if changes is None else edits)


def read_executorch_checkout(root: Path) -> Checkout:
    """The state of ExecuTorch's repository. New source files, and changes to submodules, count too."""
    try:
        commit = git(root, "rev-parse", "HEAD").strip()
        changes = git(root, "diff", "HEAD", "--binary", "--no-color", "--no-ext-diff", "--submodule=diff")
        untracked = git(root, "ls-files", "--others", "--exclude-standard", "-z").split("\0")
        new = [name for name in untracked if name.endswith(_SOURCE_SUFFIXES) and (root / name).is_file()]
        contents = [part for name in new for part in (os.fsencode(name), file_digest(root / name))]
    except (OSError, GitError) as error:
        logger.warning("The commit of ExecuTorch in %s is not recorded: %s", root, error)
        return Checkout()
    return Checkout(commit, None, digest(os.fsencode(changes), *contents) if changes or new else None)
