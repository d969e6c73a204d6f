"""The worker that draws models, and proposes smaller ones."""

import warnings
from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain
from pathlib import Path

import torch

from etdrift.case import Case
from etdrift.hunts.coverage import Coverage
from etdrift.hunts.service import DRAWING
from etdrift.hunts.sketch import Sketch, Specimen
from etdrift.hunts.worker import outlines, reductions
from etdrift.hunts.worker.generator import Generator
from etdrift.hunts.worker.layout import InvalidError, specimen
from etdrift.worker.builder.building import Builder
from etdrift.worker.process.isolation import isolated


@DRAWING.implemented_by
class DrawingSession:
    def __init__(self) -> None:
        torch.set_num_threads(1)
        warnings.simplefilter("ignore")

    def draw(
        self,
        seed: str,
        coverage: Coverage,
        avoided: Sequence[Collection[str]],
        halves: bool,
        near: Sketch | None,
    ) -> Specimen:
        """`near` is the outline of one of the user's models, to cut a piece out of."""
        generator = Generator(seed, coverage, avoided, halves)
        found = near and generator.draw(outlines.piece(near, generator.random))
        found = found or generator.draw()
        assert found
        return found

    def next_reduction(
        self, sketch: Sketch, suspect: str | None, done: Collection[str]
    ) -> tuple[str, Specimen] | None:
        """The first valid one whose label is not among those `done`."""
        for label, smaller in chain(
            reductions.fewer_steps(sketch, suspect), reductions.smaller_shapes(sketch)
        ):
            if label not in done and smaller.steps and smaller != sketch:
                with suppress(InvalidError):
                    return label, specimen(smaller)
        return None

    def finish(self, sketch: Sketch) -> Specimen | None:
        with suppress(InvalidError):
            return specimen(reductions.renamed(sketch))
        return None

    def whole(self, outline: Sketch) -> Specimen | None:
        return self.finish(outlines.with_steps(outline, {step.name for step in outline.steps}))

    def outline(self, case: Case, folder: Path) -> Sketch | None:
        """In a fork, since the user's code may patch anything."""
        return isolated(partial(_outline, case, folder))


def _outline(case: Case, folder: Path) -> Sketch | None:
    builder = Builder(case, folder)
    builder.load()
    builder.export()
    return outlines.outline(builder.methods[0].exported)
