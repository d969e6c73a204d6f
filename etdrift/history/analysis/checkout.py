"""The state of the git repository that a suite is in."""

import hashlib
import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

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
_GIT_SECONDS = 30


@dataclass(frozen=True)
class Checkout:
    commit: str | None = None
    branch: str | None = None
    changes_digest: str | None = None  # of the uncommitted changes to tracked files


def read_checkout(folder: Path) -> Checkout:
    commit = _git(folder, "rev-parse", "--verify", "HEAD").decode().strip()
    if not commit:
        return Checkout()
    branch = _git(folder, "symbolic-ref", "--short", "HEAD").decode(errors="replace").strip()
    from_ci = next((os.environ[name] for name in _BRANCH_VARIABLES if os.environ.get(name)), None)
    changes = _git(folder, "diff", "--no-ext-diff", "--no-textconv", "--no-color", "HEAD")
    return Checkout(commit, branch or from_ci, hashlib.sha256(changes).hexdigest() if changes else None)


def _git(folder: Path, *arguments: str) -> bytes:
    """Empty when there is no git or no repository."""
    command = ["git", "--no-optional-locks", "-C", str(folder), *arguments]
    try:
        return subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, check=True, timeout=_GIT_SECONDS
        ).stdout
    except (OSError, subprocess.SubprocessError):
        return b""
