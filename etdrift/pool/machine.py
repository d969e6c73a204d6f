"""What this machine is, and how many cases it can take at once."""

import functools
import os
import platform
from pathlib import Path

import psutil

from etdrift.results import MachineFacts

# Exporting and lowering a transformer of some hundred megabytes peaks at 3.6 GB.
MEMORY_PER_JOB_BYTES = 4 * 2**30
_CGROUP = Path("/sys/fs/cgroup")


@functools.cache
def machine_facts() -> MachineFacts:
    lines = (line.partition(":") for line in Path("/proc/cpuinfo").read_text().splitlines())
    fields = {name.strip(): value.strip() for name, _, value in lines}
    # Arm's kernels list a part number and "Features" where x86's list a name and "flags".
    model = fields.get("model name") or f"{platform.machine()} {fields.get('CPU part', '')}".strip()
    flags = fields.get("flags") or fields.get("Features", "")
    return MachineFacts(platform.node(), model, " ".join(sorted(flags.split())))


def default_jobs() -> int:
    cores = len(os.sched_getaffinity(0))
    # In a container, the host's figures are not ours to use.
    if quota := _cgroup_numbers("cpu.max"):
        cores = min(cores, quota[0] // quota[1])
    return max(1, min(cores, free_memory() // MEMORY_PER_JOB_BYTES))


def free_memory() -> int:
    return min([psutil.virtual_memory().available, *_cgroup_numbers("memory.max")[:1]])


def private_memory(pid: int) -> int:
    """What the process shares with no other. Zero if it has died."""
    try:
        return int(psutil.Process(pid).memory_full_info().uss)
    except psutil.Error:
        return 0


def _cgroup_numbers(name: str) -> list[int]:
    try:
        return [int(word) for word in (_CGROUP / name).read_text().split()]
    except (OSError, ValueError):  # no such controller, or "max"
        return []
