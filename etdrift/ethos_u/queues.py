"""Kernel operations and DMAs run side by side on hardware, and only waits order them.

The simulation runs one after the other, so it looks for the waits that would have made that so.
"""

from collections import deque
from dataclasses import dataclass, field

from etdrift.ethos_u.commands import Wait
from etdrift.ethos_u.errors import FaultKind, Place, StreamFault
from etdrift.ethos_u.memory import Box

_OUTSTANDING_KERNELS = 2


@dataclass
class Job:
    """A DMA, a kernel operation, or a chain of those on a U85."""

    place: Place
    reads: list[Box] = field(default_factory=list)
    writes: list[Box] = field(default_factory=list)


class Queues:
    def __init__(self, outstanding_dmas: int) -> None:
        self._dmas: deque[Job] = deque(maxlen=outstanding_dmas)
        self._kernels: deque[Job] = deque(maxlen=_OUTSTANDING_KERNELS)
        self._job: Job | None = None
        self._rivals: list[tuple[Job, str]] = []  # what may still run, and the wait that would end it

    def wait(self, wait: Wait) -> None:
        queue = self._dmas if wait.for_dma else self._kernels
        while len(queue) > wait.may_remain:
            queue.popleft()

    def start_dma(self, place: Place) -> None:
        self._job = Job(place)
        self._dmas.append(self._job)
        self._rivals = [(job, "KERNEL_WAIT") for job in self._kernels]
        self._rivals += [(job, "DMA_WAIT") for job in self._dmas if job is not self._job]

    def start_kernel(self, place: Place, continues_chain: bool) -> None:
        """BLOCKDEP orders kernel operations among themselves, which is not checked."""
        if not (continues_chain and self._kernels):
            self._kernels.append(Job(place))
        self._job = self._kernels[-1]
        self._rivals = [(job, "DMA_WAIT") for job in self._dmas]

    def access(self, box: Box, what: str, writing: bool) -> None:
        """By the job that was started last."""
        assert self._job is not None
        for rival, wait in self._rivals:
            for other in rival.writes + rival.reads if writing else rival.writes:
                if span := box.shared_with(other):
                    reason = f"{what} in {span} may still be in use by {rival.place}: a {wait} is missing"
                    raise StreamFault(reason, FaultKind.MISSING_WAIT, span)
        (self._job.writes if writing else self._job.reads).append(box)
