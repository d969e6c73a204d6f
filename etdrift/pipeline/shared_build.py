"""One build's part in sharing: it goes on from an origin if there is one, and leaves those that it owes."""

from collections.abc import Callable, Hashable, Iterator
from typing import Any

from etdrift.pipeline.sharing import EXPORT, LOWER, Place, SharedModel, Shares, Standing
from etdrift.pool.child import Child
from etdrift.pool.origin import Origin, has_room_for

_STEPS = ("load", EXPORT, "quantize", LOWER)


class SharedBuild:
    def __init__(self, model: SharedModel, shares: Shares, process: Hashable) -> None:
        """`process` tells apart the workers that cannot stand in for each other."""
        self.folder = model.folder / shares.steps.get(LOWER, "")
        self.shares_lowering = LOWER in shares.steps
        self.answers: dict[str, Any] = {}
        self._model, self._shares, self._process = model, shares, process
        self._owed: dict[str, Place] = {}

    def origins(self) -> Iterator[Standing]:
        """The furthest first. It waits for a case that is on its way there."""
        for step in (LOWER, EXPORT):
            if key := self._shares.steps.get(step):
                place, first = self._model.meet((key, self._process))
                if first:
                    self._owed[step] = place
                elif place.settled.wait() and place.standing:
                    yield place.standing

    def took(self, step: str, answer: Any, child: Child, can_fork: Callable[[], bool]) -> None:
        if step in _STEPS:
            self.answers[step] = answer
        if step in self._owed and has_room_for(child) and can_fork():
            self._owed[step].standing = Standing(Origin(child), dict(self.answers), child.log.content())
        self.settle(step)

    def settle(self, step: str) -> None:
        """If it has left no origin, whoever waits for the step now takes it too."""
        if place := self._owed.pop(step, None):
            place.settled.set()

    def close(self) -> None:
        for step in list(self._owed):
            self.settle(step)
