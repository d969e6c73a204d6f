"""The state of the source checkout that an ExecuTorch was installed from."""

import logging
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from etdrift.support.digests import digest, file_digest
from etdrift.support.git import GitError, git

log = logging.getLogger(__name__)

# Programs and dumps lie around in a checkout, and are no change to ExecuTorch.
_SOURCE_SUFFIXES = (".py", ".pyi", ".c", ".cc", ".cpp", ".h", ".hpp", ".fbs", ".yaml", ".ini", ".cmake")


def source_state(origin: Mapping[str, Any], folders: Sequence[str]) -> tuple[str | None, str | None]:
    """The commit, and a digest of the uncommitted changes. `origin` is the package's direct_url.json."""
    if commit := origin.get("vcs_info", {}).get("commit_id"):
        return commit, None
    if not (root := _checkout(origin, folders)):
        return None, None
    try:
        commit = git(root, "rev-parse", "HEAD").strip()
        changes = git(root, "diff", "HEAD", "--binary", "--no-color", "--no-ext-diff", "--submodule=diff")
        untracked = git(root, "ls-files", "--others", "--exclude-standard", "-z").split("\0")
        new = [name for name in untracked if name.endswith(_SOURCE_SUFFIXES) and (root / name).is_file()]
        contents = [part for name in new for part in (os.fsencode(name), file_digest(root / name))]
    except (OSError, GitError) as error:
        log.warning("The commit of ExecuTorch in %s is not recorded: %s", root, error)
        return None, None
    return commit, digest(os.fsencode(changes), *contents) if changes or new else None


def _checkout(origin: Mapping[str, Any], folders: Sequence[str]) -> Path | None:
    roots = [Path(unquote(urlsplit(origin["url"]).path))] if "dir_info" in origin else []
    for folder in map(Path, folders):
        # Not any repository above the package: a virtual environment often lies in the user's own.
        real = folder.resolve()
        roots += [real, real.parent.parent] if real.parent.name == "src" else [real]
    return next((root for root in roots if (root / ".git").exists()), None)
