"""Which core a runner takes itself to be on, since XNNPACK chooses its kernels by that.

XNNPACK asks the library cpuinfo. That reads the core's name in /proc/cpuinfo, and its features in the
process's hardware capabilities.
"""

import re
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from etdrift.errors import RunnerUnavailableError
from etdrift.support.cores import CORES, Core

# The features that choose kernels, by their bits in Linux's AT_HWCAP and, from 64 on, AT_HWCAP2.
_FEATURE_BITS = {"fp16": 10, "dot": 20, "i8mm": 64 + 13, "sme": 64 + 23}
_ANSWER = re.compile(r"^core ([0-9a-f]+) ([0-9a-f]+) ([0-9a-f]+)$", re.MULTILINE)
_ANSWER_SECONDS = 120


class Identity(NamedTuple):
    uarch: int
    features: tuple[str, ...]

    def __str__(self) -> str:
        names = (name for name, core in CORES.items() if core.uarch == self.uarch)
        name = next(names, f"cpuinfo's core {self.uarch:#x}") if self.uarch else "an unknown core"
        return f"{name} with {', '.join(self.features) or 'plain NEON'}"


def identify(command: Sequence[str]) -> Identity:
    """Asks the runner that `command` starts."""
    try:
        done = subprocess.run(
            [*command, "--core"], capture_output=True, errors="replace", timeout=_ANSWER_SECONDS
        )
        answer, said = _ANSWER.search(done.stdout), done.stderr.strip() or f"exit status {done.returncode}"
    except (OSError, subprocess.TimeoutExpired) as error:
        answer, said = None, str(error)
    if not answer:
        raise RunnerUnavailableError(
            f"the runner could not say which core it is on ({said.splitlines()[-1]}): "
            f"check that `{' '.join(command)} --core` runs"
        )
    uarch, low, high = (int(word, 16) for word in answer.groups())
    return Identity(
        uarch, tuple(name for name, bit in _FEATURE_BITS.items() if (high << 64 | low) >> bit & 1)
    )


def require_core(cpu: str, command: Sequence[str], where: str, remedy: str) -> Identity:
    found, wanted = identify(command), Identity(CORES[cpu].uarch, CORES[cpu].features)
    if found != wanted:
        raise RunnerUnavailableError(
            f"{where}, XNNPACK would not take the kernels of {cpu}: it finds {found}, "
            f"and needs {wanted}. {remedy}"
        )
    return found


def guest_files(core: Core) -> dict[str, str]:
    """What Linux shows on a machine with that one core. QEMU would otherwise show the host's own files."""
    fields = {
        "processor": 0,
        "CPU implementer": f"{core.midr >> 24:#04x}",
        "CPU architecture": 8,
        "CPU variant": f"{core.midr >> 20 & 0xF:#x}",
        "CPU part": f"{core.part:#05x}",
        "CPU revision": core.midr & 0xF,
    }
    return {
        "proc/cpuinfo": "".join(f"{name}\t: {value}\n" for name, value in fields.items()),
        "sys/devices/system/cpu/possible": "0\n",
        "sys/devices/system/cpu/present": "0\n",
    }


def write_root(core: Core, sysroot: Path | None, root: Path) -> None:
    """A folder for QEMU's -L, where the guest looks for each file first. `sysroot` has its C library."""
    for name, text in guest_files(core).items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    for entry in sysroot.iterdir() if sysroot else ():
        if not (root / entry.name).exists():
            (root / entry.name).symlink_to(entry)
