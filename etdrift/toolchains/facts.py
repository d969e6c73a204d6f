"""Finds out what a toolchain holds: its Python, its packages, and the commit of its ExecuTorch."""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from etdrift.errors import UserError
from etdrift.results import ToolchainFacts
from etdrift.support.git import Checkout, read_executorch_checkout
from etdrift.toolchains import probe

OLDEST_PYTHON = (3, 11)
# The probe takes a fraction of a second, or some seconds from a cold network disk.
_PROBE_SECONDS = 120


def facts_of(name: str, python: Path | None) -> ToolchainFacts:
    """With no `python`, it describes the one that runs etdrift."""
    description = _run_probe(name, python) if python else probe.describe()
    python = python or Path(sys.executable)
    version = description["python_version"]
    if tuple(map(int, version.split(".")[:2])) < OLDEST_PYTHON:
        raise UserError(
            f"toolchain {name}: {python} is Python {version}, and a toolchain needs 3.11 or later"
        )
    if not description["folders"]:
        raise UserError(
            f"toolchain {name}: {python} has no ExecuTorch; install it there, or name a release such as 1.6.0"
        )
    folders, others = (tuple(map(Path, description[key])) for key in ("folders", "other_folders"))
    source = _source(description["origin"], folders)
    return ToolchainFacts(
        name, python, version, description["packages"], source.commit, source.changes_digest, folders, others
    )


def _run_probe(name: str, python: Path) -> Any:
    environment = {key: value for key, value in os.environ.items() if key not in ("PYTHONPATH", "PYTHONHOME")}
    try:
        done = subprocess.run(
            [python, "-B", "-"],
            input=Path(probe.__file__).read_bytes(),
            capture_output=True,
            timeout=_PROBE_SECONDS,
            env=environment,
            cwd="/",  # a folder called executorch in the current one would pass for the package
        )
    except OSError as error:
        raise UserError(f"toolchain {name}: cannot start {python}: {error.strerror}") from None
    except subprocess.TimeoutExpired:
        raise UserError(f"toolchain {name}: {python} gave no answer in {_PROBE_SECONDS} s") from None
    try:
        return json.loads(done.stdout.splitlines()[-1])
    except (IndexError, ValueError):
        said = "".join(f" ({line})" for line in done.stderr.decode(errors="replace").splitlines()[-1:])
        raise UserError(f"toolchain {name}: {python} is not a working Python 3.11 or later{said}") from None


def _source(origin: dict[str, Any], folders: tuple[Path, ...]) -> Checkout:
    """The checkout that ExecuTorch was installed from. `origin` is the package's direct_url.json."""
    if commit := origin.get("vcs_info", {}).get("commit_id"):
        return Checkout(commit)
    roots = [Path(unquote(urlsplit(origin["url"]).path))] if "dir_info" in origin else []
    for folder in map(Path.resolve, folders):
        # Only these two count: further up may be the user's own repository, around a virtual environment.
        roots += [folder, folder.parent.parent] if folder.parent.name == "src" else [folder]
    return next((read_executorch_checkout(root) for root in roots if (root / ".git").exists()), Checkout())
