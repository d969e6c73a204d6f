"""Arm's Corstone FVPs."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from etdrift.registry.discovery import Conflict, Locate
from etdrift.registry.runners import Capability, RunnerSpec
from etdrift.suite import references
from etdrift.suite.fields import PositiveBytes, Seconds, Section, Text


class FvpEntry(Section):
    """Runs the program on a Corstone FVP. Paths may hold {toolchain}."""

    shorthand = "elf"

    elf: Text | None = None
    """ExecuTorch's `arm_executor_runner`, built for semihosting."""
    executable: Text | None = None
    """The FVP, or a script that starts it. By default, the target's usual FVP on `PATH`."""
    fast: bool = False
    """Drops the NPU's timing, and with it `npu_cycles` and the other counters."""
    time_limit: Seconds = 300
    """Seconds for one execution."""
    file_pool_bytes: PositiveBytes = 60 * 2**20  # the default of the ELF's build script
    """The room that the ELF was built with, for the program and its inputs."""


def _rules(target: Any) -> Iterator[Conflict]:
    if not target.fvp.elf:
        yield "fvp", "needs `elf`, the runner to load"


def _resolve(values: dict[str, Any], folder: Path, _: Locate) -> dict[str, Any]:
    fvp = values["fvp"]
    executable = fvp["executable"]
    if executable and ("/" in executable or references.is_file(folder / executable)):
        executable = str(references.absolute(folder, executable))
    return {"fvp": fvp | {"elf": str(references.absolute(folder, fvp["elf"])), "executable": executable}}


SPEC = RunnerSpec(
    name="fvp",
    implementation="etdrift.runners.fvp.runner:FvpRunner",
    options=FvpEntry,
    rules=_rules,
    resolve=_resolve,
    paths=("fvp.elf", "fvp.executable"),
    outside_series=("fvp.time_limit", "fvp.file_pool_bytes"),
    key="fvp",
    headline="on an FVP",
    backends=("ethos-u", "cortex-m"),
    capabilities=(Capability.EXTERNAL, Capability.COUNTERS),
    tap_room_bytes=2**20,  # half of the scratch pool of Corstone-300's runner
    tools="etdrift.runners.fvp.corstone:installed_fvps",
)
