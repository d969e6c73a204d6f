"""Finds a QEMU whose user mode is right for a core."""

import os
import re
import shutil
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from etdrift.errors import RunnerUnavailableError
from etdrift.support.cores import CORES
from etdrift.support.health import Health, Part

_NAMES = ("qemu-aarch64", "qemu-aarch64-static", "qemu-execve-aarch64")
NEWER_QEMU = "install QEMU 10.2 or later, such as conda-forge's qemu-execve-aarch64"


@dataclass(frozen=True)
class Qemu:
    path: Path
    release: tuple[int, ...]
    cpus: frozenset[str]

    @property
    def version(self) -> str:
        return ".".join(map(str, self.release))

    def objection(self, cpu: str) -> str | None:
        core = CORES[cpu]
        if core.qemu_cpu.partition(",")[0] not in self.cpus:
            return f"QEMU {self.version} has no {cpu}"
        if self.release < core.right_since:
            return f"QEMU {self.version} is refused for {cpu}, where 7.2 computes int8 wrongly"
        return None


def installed_qemus() -> list[Qemu]:
    """The newest first."""
    paths = (shutil.which(name, path=folder) for folder in os.get_exec_path() for name in _NAMES)
    found = map(_described, dict.fromkeys(Path(path).absolute() for path in paths if path))
    if qemus := sorted(filter(None, found), key=lambda each: each.release, reverse=True):
        return qemus
    raise RunnerUnavailableError(
        "QEMU's user mode is not on PATH: install Debian's qemu-user, or conda-forge's qemu-execve-aarch64"
    )


def find_qemu(cpu: str) -> Qemu:
    qemus = installed_qemus()
    if fitting := next((each for each in qemus if not each.objection(cpu)), None):
        return fitting
    others = ", ".join(name for name in CORES if not qemus[0].objection(name))
    raise RunnerUnavailableError(f"{qemus[0].objection(cpu)}: {NEWER_QEMU}, or choose from {others}")


def _described(path: Path) -> Qemu | None:
    version, cpus = (
        subprocess.run([path, *options], capture_output=True, errors="replace").stdout
        for options in (["--version"], ["-cpu", "help"])
    )
    found = re.search(r"version (\d+(?:\.\d+)+)", version)
    return Qemu(path, tuple(map(int, found[1].split("."))), frozenset(cpus.split())) if found else None


def emulators(if_missing: Health = Health.ABSENT) -> Iterator[Part]:
    try:
        qemus = installed_qemus()
    except RunnerUnavailableError as error:
        yield Part("qemu", if_missing, str(error))
        return
    cores = [name for name in CORES if not all(qemu.objection(name) for qemu in qemus)]
    yield Part("qemu", Health.OK, f"{qemus[0].version}, for {', '.join(cores)}")
    if others := [name for name in CORES if name not in cores]:
        yield Part("qemu", Health.ABSENT, f"for {', '.join(others)}, {NEWER_QEMU}")
