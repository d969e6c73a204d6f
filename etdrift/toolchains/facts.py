"""What a toolchain really holds. Nothing here writes to it."""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

from etdrift.errors import UserError
from etdrift.results import ToolchainFacts
from etdrift.toolchains import probe
from etdrift.toolchains.checkout import source_state

OLDEST_PYTHON = (3, 11)
# The probe takes a fraction of a second, or some seconds from a cold network disk.
_PROBE_SECONDS = 120


def current_facts(name: str) -> ToolchainFacts:
    return _facts(name, Path(sys.executable), probe.describe())


def facts_of(name: str, python: Path) -> ToolchainFacts:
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
        description = json.loads(done.stdout.splitlines()[-1])
    except (IndexError, ValueError):
        said = "".join(f" ({line})" for line in done.stderr.decode(errors="replace").splitlines()[-1:])
        raise UserError(f"toolchain {name}: {python} is not a working Python 3.11 or later{said}") from None
    return _facts(name, python, description)


def _facts(name: str, python: Path, description: dict[str, Any]) -> ToolchainFacts:
    version = description["python_version"]
    if tuple(map(int, version.split(".")[:2])) < OLDEST_PYTHON:
        raise UserError(
            f"toolchain {name}: {python} is Python {version}, and a toolchain needs 3.11 or later"
        )
    if not description["folders"]:
        raise UserError(
            f"toolchain {name}: {python} has no ExecuTorch; install it there, or name a release such as 1.6.0"
        )
    commit, changes_digest = source_state(description["origin"], description["folders"])
    folders, others = (tuple(map(Path, description[key])) for key in ("folders", "other_folders"))
    return ToolchainFacts(
        name, python, version, description["packages"], commit, changes_digest, folders, others
    )
