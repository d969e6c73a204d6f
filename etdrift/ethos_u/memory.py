"""The regions of memory, and the checks of each access: its bounds, unwritten bytes and missing waits."""

from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from etdrift.ethos_u.commands import Operation, Wait
from etdrift.ethos_u.errors import AddressRange, FaultKind, Region, StreamFault, StreamPosition

Array = NDArray[Any]
Selection = tuple[Array, ...]  # an index into a box; empty for all of it
_WRITTEN = 0xFF  # all bits, so that a whole element of any size reads as -1
_OUTSTANDING_KERNELS = 2


@dataclass(frozen=True)
class Box:
    """Elements at regular strides, which are in bytes and may be negative."""

    region: int
    base: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    item_bytes: int = 1

    @cached_property
    def span(self) -> AddressRange:
        reaches = [(size - 1) * stride for size, stride in zip(self.shape, self.strides, strict=True)]
        below, above = sum(min(0, each) for each in reaches), sum(max(0, each) for each in reaches)
        return AddressRange(self.region, self.base + below, self.base + above + self.item_bytes)

    @classmethod
    def of_bytes(cls, region: int, start: int, length: int) -> "Box":
        return cls(region, start, (length,), (1,))

    def view(self, memory: Array, origin: int = 0) -> Array:
        """As signed integers, in bytes that begin at the address `origin`."""
        return np.ndarray(self.shape, f"<i{self.item_bytes}", memory, self.base - origin, self.strides)

    def mask(self, start: int, end: int) -> Array:
        """Which of these addresses it covers. They must include its span."""
        covered = np.zeros(end - start, np.uint8)
        self.view(covered, start)[...] = -1
        return covered.astype(bool)

    def shared_with(self, other: "Box") -> AddressRange | None:
        """From the first to the last byte that both cover. Boxes that only interleave share none."""
        mine, theirs = self.span, other.span
        if mine.region != theirs.region or mine.end <= theirs.start or theirs.end <= mine.start:
            return None
        start, end = min(mine.start, theirs.start), max(mine.end, theirs.end)
        return _span_of(self.mask(start, end) & other.mask(start, end), self.region, start)


def _span_of(mask: Array, region: int, origin: int) -> AddressRange | None:
    found = np.flatnonzero(mask)
    return AddressRange(region, origin + int(found[0]), origin + int(found[-1]) + 1) if found.size else None


class NpuMemory:
    def __init__(self, constants: bytes, sizes: Mapping[Region, int]) -> None:
        # Zeros cost nothing until they are touched, so a generous region is free.
        self._data: dict[int, Array] = {region: np.zeros(size, np.uint8) for region, size in sizes.items()}
        self._written: dict[int, Array] = {region: np.zeros(size, np.uint8) for region, size in sizes.items()}
        self._data[Region.CONSTANTS] = np.frombuffer(constants, np.uint8)

    def check_bounds(self, box: Box, what: str, writing: bool = False) -> None:
        span = box.span
        if box.region not in self._data:
            problem = "but there is no such region"
        elif span.start < 0 or span.end > len(self._data[box.region]):
            problem = f"but there are only {len(self._data[box.region])} bytes"
        elif writing and box.region == Region.CONSTANTS:
            problem = "which is read-only"
        else:
            return
        kind = FaultKind.OUT_OF_SHRAM if box.region == Region.SHRAM else FaultKind.OUT_OF_REGION
        raise StreamFault(
            f"{what} is {'written to' if writing else 'read from'} {span}, {problem}", kind, span
        )

    def read(self, box: Box, what: str) -> Array:
        """A view, which the next write may change."""
        self.check_bounds(box, what)
        written = self._written.get(box.region)
        if written is not None and (box.view(written) != -1).any():
            start, end = box.span.start, box.span.end
            span = _span_of(box.mask(start, end) & (written[start:end] != _WRITTEN), box.region, start)
            raise StreamFault(f"{what} is read from {span}, never written", FaultKind.UNWRITTEN_READ, span)
        return box.view(self._data[box.region])

    def write(self, box: Box, values: Array, what: str) -> None:
        self.check_bounds(box, what, writing=True)
        box.view(self._data[box.region])[...] = values
        box.view(self._written[box.region])[...] = -1

    def copy(self, source: Box, taken: Selection, destination: Box, filled: Selection) -> None:
        """Vela rounds a DMA's length up, so bytes never written may be copied. They stay unwritten."""
        self.check_bounds(source, "the source")
        self.check_bounds(destination, "the destination", writing=True)
        data, written = self._data[source.region], self._written.get(source.region)
        destination.view(self._data[destination.region])[filled] = source.view(data)[taken]
        marks = -1 if written is None else source.view(written)[taken]
        destination.view(self._written[destination.region])[filled] = marks


@dataclass
class QueuedOperation:
    """A DMA, a kernel operation, or a chain of those on a U85."""

    place: StreamPosition
    reads: list[Box] = field(default_factory=list)
    writes: list[Box] = field(default_factory=list)


class Queues:
    """Kernel operations and DMAs run side by side on hardware, and only waits order them.

    The simulation runs them in turn, and reports a fault if two that may run at once use the same bytes.
    """

    def __init__(self, outstanding_dmas: int) -> None:
        self._dmas: deque[QueuedOperation] = deque(maxlen=outstanding_dmas)
        self._kernels: deque[QueuedOperation] = deque(maxlen=_OUTSTANDING_KERNELS)
        self._job: QueuedOperation | None = None
        self._rivals: list[tuple[QueuedOperation, str]] = []  # what may still run, and the wait for it

    def wait(self, wait: Wait) -> None:
        queue = self._dmas if wait.for_dma else self._kernels
        while len(queue) > wait.may_remain:
            queue.popleft()

    def start(self, operation: Operation, continues_chain: bool) -> None:
        """BLOCKDEP orders kernel operations among themselves, which is not checked."""
        is_dma = operation.unit == "DMA"
        queue = self._dmas if is_dma else self._kernels
        if is_dma or not (continues_chain and queue):
            queue.append(QueuedOperation(operation.place))
        self._job = queue[-1]
        self._rivals = [(job, "KERNEL_WAIT") for job in self._kernels if is_dma]
        self._rivals += [(job, "DMA_WAIT") for job in self._dmas if job is not self._job]

    def access(self, box: Box, what: str, writing: bool) -> None:
        """Records an access by the operation that was started last."""
        assert self._job is not None
        for rival, wait in self._rivals:
            for other in rival.writes + rival.reads if writing else rival.writes:
                if span := box.shared_with(other):
                    reason = f"{what} in {span} may still be in use by {rival.place}: a {wait} is missing"
                    raise StreamFault(reason, FaultKind.MISSING_WAIT, span)
        (self._job.writes if writing else self._job.reads).append(box)
