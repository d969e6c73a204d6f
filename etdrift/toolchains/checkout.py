"""The state of the source checkout that an ExecuTorch was installed from."""

import logging
import os
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from etdrift.support.digests import digest, file_digest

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
        commit = _git(root, "rev-parse", "HEAD").decode().strip()
        changes = _git(root, "diff", "HEAD", "--binary", "--no-color", "--no-ext-diff", "--submodule=diff")
        untracked = os.fsdecode(_git(root, "ls-files", "--others", "--exclude-standard", "-z")).split("\0")
        new = [name for name in untracked if name.endswith(_SOURCE_SUFFIXES) and (root / name).is_file()]
        contents = [part for name in new for part in (os.fsencode(name), file_digest(root / name))]
    except (OSError, subprocess.CalledProcessError) as error:
        log.warning("The commit of ExecuTorch in %s is not recorded: %s", root, error)
        return None, None
    return commit, digest(changes, *contents) if changes or new else None


def _checkout(origin: Mapping[str, Any], folders: Sequence[str]) -> Path | None:
    roots = [Path(unquote(urlsplit(origin["url"]).path))] if "dir_info" in origin else []
    for folder in map(Path, folders):
        # Not any repository above the package: a virtual environment often lies in the user's own.
        real = folder.resolve()
        roots += [real, real.parent.parent] if real.parent.name == "src" else [real]
    return next((root for root in roots if (root / ".git").exists()), None)


def _git(root: Path, *arguments: str) -> bytes:
    # A git hook that runs etdrift has GIT_DIR set, to another repository.
    environment = {key: value for key, value in os.environ.items() if not key.startswith("GIT_")}
    command = ["git", "--no-optional-locks", "-C", str(root), *arguments]
    return subprocess.run(command, capture_output=True, check=True, env=environment).stdout
