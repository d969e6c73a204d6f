"""The state of the git repository that a suite is in."""

import hashlib
import logging
import os
from dataclasses import dataclass
from pathlib import Path

from etdrift.support.git import ForeignRepositoryError, GitError, git
from etdrift.support.text import as_utf8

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
UNKNOWN = "unknown"

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Checkout:
    commit: str | None = None
    branch: str | None = None
    changes_digest: str | None = None  # of the uncommitted changes to tracked files

    @property
    def dirty(self) -> bool | None:
        return bool(self.changes_digest) if self.commit and self.changes_digest != UNKNOWN else None


def read_checkout(folder: Path) -> Checkout:
    if not (commit := _git(folder, "rev-parse", "--verify", "HEAD")):
        return Checkout()
    branch = (_git(folder, "symbolic-ref", "--short", "HEAD") or "").strip()
    from_ci = next((os.environ[name] for name in _BRANCH_VARIABLES if os.environ.get(name)), None)
    changes = _git(folder, "diff", "--no-ext-diff", "--no-textconv", "--no-color", "HEAD")
    if changes is None:
        logger.warning("`git diff` failed in %s, so its uncommitted edits are unknown", folder)
    digest = hashlib.sha256(os.fsencode(changes)).hexdigest() if changes else None
    return Checkout(commit.strip(), as_utf8(branch) or from_ci, UNKNOWN if changes is None else digest)


def _git(folder: Path, *arguments: str) -> str | None:
    """None when it fails, as it does with no git or no repository."""
    try:
        return git(folder, *arguments, timeout=_GIT_SECONDS)
    except ForeignRepositoryError as error:
        logger.warning("The suite's commit is not recorded: %s", error)
    except GitError:
        pass
    return None
