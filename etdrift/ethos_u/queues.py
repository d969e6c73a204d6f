"""Kernel operations and DMAs run side by side on hardware, and only waits order them.

The simulation runs them one after the other, and reports a fault if two that may run at once on hardware
use the same bytes.
"""

from collections import deque
from dataclasses import dataclass, field

from etdrift.ethos_u.commands import Wait
from etdrift.ethos_u.errors import FaultKind, StreamFault, StreamPosition
from etdrift.ethos_u.memory import Box

_OUTSTANDING_KERNELS = 2


@dataclass
class QueuedOperation:
    """A DMA, a kernel operation, or a chain of those on a U85."""

    place: StreamPosition
    reads: list[Box] = field(default_factory=list)
    writes: list[Box] = field(default_factory=list)


class Queues:
    def __init__(self, outstanding_dmas: int) -> None:
        self._dmas: deque[QueuedOperation] = deque(maxlen=outstanding_dmas)
        self._kernels: deque[QueuedOperation] = deque(maxlen=_OUTSTANDING_KERNELS)
        self._job: QueuedOperation | None = None
        self._rivals: list[
            tuple[QueuedOperation, str]
        ] = []  # what may still run, and the wait that would end it

    def wait(self, wait: Wait) -> None:
        queue = self._dmas if wait.for_dma else self._kernels
        while len(queue) > wait.may_remain:
            queue.popleft()

    def start_dma(self, place: StreamPosition) -> None:
        self._job = QueuedOperation(place)
        self._dmas.append(self._job)
        self._rivals = [(job, "KERNEL_WAIT") for job in self._kernels]
        self._rivals += [(job, "DMA_WAIT") for job in self._dmas if job is not self._job]

    def start_kernel(self, place: StreamPosition, continues_chain: bool) -> None:
        """BLOCKDEP orders kernel operations among themselves, which is not checked."""
        if not (continues_chain and self._kernels):
            self._kernels.append(QueuedOperation(place))
        self._job = self._kernels[-1]
        self._rivals = [(job, "DMA_WAIT") for job in self._dmas]

    def access(self, box: Box, what: str, writing: bool) -> None:
        """Records an access by the operation that was started last."""
        assert self._job is not None
        for rival, wait in self._rivals:
            for other in rival.writes + rival.reads if writing else rival.writes:
                if span := box.shared_with(other):
                    reason = f"{what} in {span} may still be in use by {rival.place}: a {wait} is missing"
                    raise StreamFault(reason, FaultKind.MISSING_WAIT, span)
        (self._job.writes if writing else self._job.reads).append(box)
