from collections.abc import Iterator

from pydantic import PositiveInt

from etdrift.plugin.spec import CheckSpec, Failure, Options


class MemoryOptions(Options):
    bytes: PositiveInt = 65_536
    """The accelerator's memory, which holds the program and one call's outputs."""


def judge(needed: dict[str, int], options: MemoryOptions) -> Iterator[Failure]:
    if (total := sum(needed.values())) > options.bytes:
        parts = ", ".join(f"{size:,} for the {name}" for name, size in needed.items())
        yield Failure(f"it needs {total:,} bytes ({parts}), and the accelerator has {options.bytes:,}")


SPEC = CheckSpec(
    name="toy-memory",
    implementation="etdrift_toy.check.measure:memory_needed",
    options=MemoryOptions,
    judge=judge,
)
