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
    part: int | None  # in its MIDR register
    float16: bool = True  # it has float16 arithmetic, and XNNPACK then sums in float16
    # Older releases of QEMU are known to compute wrongly as this core, or were not shown to be right.
    right_since: tuple[int, ...] = ()


CORES = {
    "cortex-a53": Core("cortex-a53", 0xD03, float16=False),
    "cortex-a72": Core("cortex-a72", 0xD08, float16=False),
    # With dot products.
    "cortex-a55": Core("cortex-a55", 0xD05),
    "cortex-a76": Core("cortex-a76", 0xD0B),
    "neoverse-n1": Core("neoverse-n1", 0xD0C),
    # And with i8mm.
    "cortex-a710": Core("cortex-a710", 0xD47),
    "neoverse-v1": Core("neoverse-v1", 0xD40),
    "neoverse-n2": Core("neoverse-n2", 0xD49),
    "max-no-sme": Core("max,sme=off", None),
    # And with SME, where QEMU 7.2 gives garbage in int8.
    "max": Core("max", None, right_since=(10, 2)),
}


def is_own_core(name: str | None) -> bool:
    """Whether every core of this machine is that one, since a thread may run on any."""
    part = CORES[name].part if name else None
    parts = set(zip(_cpuinfo("CPU implementer"), _cpuinfo("CPU part"), strict=False))
    return part is not None and parts == {("0x41", f"{part:#x}")}


def sums_in_float16(name: str | None, runtime_release: str) -> bool:
    """Whether that release's XNNPACK does, on that core. None is this machine."""
    if name:
        return CORES[name].float16
    # Arm's kernels list "Features", and x86's "flags".
    features = {word for line in (*_cpuinfo("Features"), *_cpuinfo("flags")) for word in line.split()}
    if "avx512_fp16" in features:
        return not _WHEEL_WITHOUT_FLOAT16.fullmatch(runtime_release)
    return "asimdhp" in features


@functools.cache
def _cpuinfo(field: str) -> list[str]:
    return re.findall(rf"^{field}\s*: (.*)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
