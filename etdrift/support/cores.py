"""The Arm cores that a target's `cpu` can name. Each takes other kernels of XNNPACK's."""

import functools
import re
from dataclasses import dataclass
from pathlib import Path

ARM = "aarch64"
THIS_CPU = "native"  # among a target's cores
# These x86 wheels were built without XNNPACK's AVX512-FP16 kernels. A build from source may have them.
_WHEEL_WITHOUT_FLOAT16 = re.compile(r"1\.[0-4]\.\d+(\+cpu)?")


@dataclass(frozen=True)
class Core:
    qemu_cpu: str
    midr: int  # the register that names it, as QEMU has it
    uarch: int  # its number in the library cpuinfo, by which XNNPACK takes tuned kernels; 0 is unknown
    features: tuple[str, ...] = ()  # with fp16, XNNPACK sums in float16
    # Older releases of QEMU are known to compute wrongly as this core, or were not shown to be right.
    right_since: tuple[int, ...] = ()

    @property
    def part(self) -> int:
        return self.midr >> 4 & 0xFFF


_DOT = ("fp16", "dot")
_I8MM = (*_DOT, "i8mm")
CORES = {
    "cortex-a53": Core("cortex-a53", 0x410FD034, 0x300353),
    "cortex-a72": Core("cortex-a72", 0x410FD083, 0x300372),
    "cortex-a55": Core("cortex-a55", 0x412FD050, 0x300355, _DOT),
    "cortex-a76": Core("cortex-a76", 0x414FD0B1, 0x300376, _DOT),
    "neoverse-n1": Core("neoverse-n1", 0x414FD0C1, 0x300400, _DOT),
    "cortex-a710": Core("cortex-a710", 0x412FD471, 0x300571, _I8MM),
    "neoverse-v1": Core("neoverse-v1", 0x411FD402, 0x300402, _I8MM),
    "neoverse-n2": Core("neoverse-n2", 0x410FD493, 0x300403, _I8MM),
    "max-no-sme": Core("max,sme=off", 0x000F0510, 0, _I8MM),
    # With SME, QEMU 7.2 gives garbage in int8.
    "max": Core("max", 0x000F0510, 0, (*_I8MM, "sme"), right_since=(10, 2)),
}


def is_own_core(name: str | None) -> bool:
    """Whether every core of this machine is that one, since a thread may run on any."""
    part = CORES[name].part if name else None
    parts = set(zip(_cpuinfo("CPU implementer"), _cpuinfo("CPU part"), strict=False))
    return part is not None and parts == {("0x41", f"{part:#x}")}


def sums_in_float16(name: str | None, runtime_release: str) -> bool:
    """Whether that release's XNNPACK does, on that core. None is this machine."""
    if name:
        return "fp16" in CORES[name].features
    # Arm's kernels list "Features", and x86's "flags".
    features = {word for line in (*_cpuinfo("Features"), *_cpuinfo("flags")) for word in line.split()}
    if "avx512_fp16" in features:
        return not _WHEEL_WITHOUT_FLOAT16.fullmatch(runtime_release)
    return "asimdhp" in features


@functools.cache
def _cpuinfo(field: str) -> list[str]:
    return re.findall(rf"^{field}\s*: (.*)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
