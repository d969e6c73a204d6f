"""Puts the stand-ins where a user would have the real things."""

import json
import shlex
import sys
from pathlib import Path
from typing import Any

from tests.runners.stand_in.fvp import MACS

REPOSITORY = Path(__file__).parents[3]


def install(folder: Path) -> Path:
    """Writes each FVP and `board` into a folder for PATH."""
    folder.mkdir(parents=True, exist_ok=True)
    for name, module in {**{name: f"fvp {name}" for name in MACS}, "board": "firmware"}.items():
        (folder / name).write_text(
            f"#!/bin/sh\nexport PYTHONPATH={shlex.quote(str(REPOSITORY))} OPENBLAS_NUM_THREADS=1\n"
            f'exec {shlex.quote(sys.executable)} -m tests.runners.stand_in.{module} "$@"\n'
        )
        (folder / name).chmod(0o755)
    return folder


def write_elf(path: Path, **built: Any) -> Path:
    path.write_text(json.dumps(built))
    return path
