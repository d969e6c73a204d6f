"""The three ways in which a simulation ends without outputs."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from enum import IntEnum, StrEnum


class Region(IntEnum):
    """An address is an offset into one of these. The numbers are those of Vela's raw output format."""

    CONSTANTS = 0
    SCRATCH = 1
    FAST_SCRATCH = 2
    SHRAM = 256  # inside the NPU; on a U85, the memory of the lookup tables


@dataclass(frozen=True)
class AddressRange:
    region: int  # a Region, unless the stream names one that does not exist
    start: int
    end: int  # exclusive

    def __str__(self) -> str:
        name = Region(self.region).name if self.region in list(Region) else f"region {self.region}"
        label = name if self.region == Region.SHRAM else name.lower().replace("_", " ")
        return f"{label} [{self.start}, {self.end})"


@dataclass(frozen=True)
class StreamPosition:
    offset: int  # in bytes from the first command, as in Vela's --verbose-register-command-stream
    operation: str  # such as CONV, POOL.MAX or DMA
    index: int  # among the stream's kernel operations and DMAs, from 0

    def __str__(self) -> str:
        return f"operation {self.index} ({self.operation}) at offset {self.offset:#x}"


class FaultKind(StrEnum):
    OUT_OF_REGION = "out_of_region"
    OUT_OF_SHRAM = "out_of_shram"
    UNWRITTEN_READ = "unwritten_read"
    UNSET_REGISTER = "unset_register"
    OUTPUT_OVER_INPUT = "output_over_input"
    MISSING_WAIT = "missing_wait"


class SimulationError(Exception):
    place: StreamPosition | None = None  # None outside any operation
    _prefix = ""

    def __str__(self) -> str:
        reason = f"{self._prefix}{self.args[0]}"
        return f"{self.place}: {reason}" if self.place else reason


class StreamFault(SimulationError):
    """The stream does something wrong that hardware would carry out silently."""

    def __init__(self, reason: str, kind: FaultKind, span: AddressRange | None = None) -> None:
        super().__init__(reason, kind, span)
        self.kind = kind
        self.span = span  # None for a register, a chain buffer or the accumulators

    @property
    def is_bad_access(self) -> bool:
        """Whether it reads or writes outside the memory that it was given."""
        return self.kind in (FaultKind.OUT_OF_REGION, FaultKind.OUT_OF_SHRAM)


class Unsupported(SimulationError):
    """The result would rest on something that is not simulated, or only guessed. The stream may be right."""

    _prefix = "not simulated: "

    def __init__(self, feature: str) -> None:
        super().__init__(feature)
        self.feature = feature


class DamagedStream(SimulationError):
    """The blob, its commands or its weights cannot be decoded, or the commands never stop."""


@contextmanager
def at(place: StreamPosition) -> Iterator[None]:
    """Sets the `place` of an error that is raised inside."""
    try:
        yield
    except SimulationError as error:
        error.place = place
        raise
