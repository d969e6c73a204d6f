"""The Arm test programs as runners are given them."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from etdrift.pte.reader import parse_program
from etdrift.runners.base import Build
from tests.worker import arm_programs


def saved(folder: Path, pte: bytes) -> Build:
    (folder / "model.pte").write_bytes(pte)
    return Build(folder / "model.pte", parse_program(pte))


def ethos_u(folder: Path, *options: str) -> Build:
    return saved(folder, arm_programs.ethos_u(*options).pte)


def mixed(folder: Path) -> Build:
    pte, graph = arm_programs.mixed()
    return replace(saved(folder, pte), graphs={"forward": graph})


def with_method(build: Build, name: str = "forward", **changes: Any) -> Build:
    """Changes only what the runner is told of the program."""
    method = replace(build.program.methods["forward"], name=name, **changes)
    return replace(build, program=replace(build.program, methods={**build.program.methods, name: method}))
