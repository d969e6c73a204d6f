"""What a hunt asks of its workers: to draw models, and to cut up those of the user."""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Protocol

from etdrift.case import Case
from etdrift.hunts.coverage import Coverage
from etdrift.hunts.sketch import Sketch, Specimen
from etdrift.protocol import Service


class DrawingService(Protocol):
    def draw(
        self,
        seed: str,
        coverage: Coverage,
        avoided: Sequence[Collection[str]],
        halves: bool,
        near: Sketch | None,
        /,
    ) -> Specimen: ...

    def next_reduction(
        self, sketch: Sketch, suspect: str | None, done: Collection[str], /
    ) -> tuple[str, Specimen] | None: ...

    def finish(self, sketch: Sketch, /) -> Specimen | None: ...

    def whole(self, outline: Sketch, /) -> Specimen | None: ...

    def outline(self, case: Case, folder: Path, /) -> Sketch | None: ...


class ExcerptService(Protocol):
    def operators(self) -> dict[str, str]:
        """Exports the model, and gives each operator's node with its layer. Empty for several methods."""

    def write(self, kept: Collection[str], folder: Path, /) -> Path:
        """Writes a factory that has only those nodes."""


EXCERPTS: Service[[Case, Path], ExcerptService] = Service("etdrift.hunts.worker.excerpts:ExcerptSession")
DRAWING: Service[[], DrawingService] = Service("etdrift.hunts.worker.session:DrawingSession")
