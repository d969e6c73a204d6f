"""Draws a model: one step after another, each kept only if eager computes it well."""

import random
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import count
from typing import Any

import torch

from etdrift.hunts.coverage import Coverage
from etdrift.hunts.sketch import INPUT, Extra, Root, Sketch, Specimen, Step, Values
from etdrift.hunts.worker.layout import InvalidError, Layout, specimen
from etdrift.hunts.worker.operators import OPERATORS, Operand

# A build costs about as much as five operators do. With many more, one error would hide too much.
_FEWEST_STEPS, _MOST_STEPS = 5, 12
_TRIES_OF_AN_OPERATOR = 5
_RANKS = {4: 52, 3: 20, 2: 16, 5: 6, 1: 4, 0: 2}
_BATCHES = {1: 7, 2: 2, 3: 1}
_CHANNELS = {1: 1, 2: 1, 3: 3, 4: 4, 6: 2, 8: 4, 16: 2, 17: 1, 32: 0.5}
_LENGTHS = {1: 1, **dict.fromkeys(range(2, 13), 2), 16: 2, 19: 1, 26: 0.5}
_VALUES: dict[Values, float] = {"normal": 88, "positive": 7, "integers": 4, "mask": 1}
_DTYPES = {"float32": 90, "float16": 8, "bfloat16": 2}
# The chance of each.
_PLAIN_ATTRIBUTE, _EARLIER_OPERAND, _BRANCH, _SECOND_ROOT, _SHARED_LAYER = 0.5, 0.5, 0.2, 0.03, 0.2
_CHANNELS_LAST, _DYNAMIC, _INNER_OUTPUT = 0.12, 0.12, 0.15


class Generator:
    def __init__(
        self, seed: str, coverage: Coverage, avoided: Sequence[Collection[str]], halves: bool
    ) -> None:
        """`avoided` are the patterns of known faults. `halves` allows models in 16-bit floats."""
        self.random = random.Random(seed)
        self._coverage, self._patterns, self._halves = coverage, avoided, halves

    def draw(self, start: Sketch | None = None) -> Specimen | None:
        """With `start`, it varies that and adds a few steps, or gives None. Without, it always succeeds."""
        for _ in range(20) if start else count():
            # Decided once for a model, or a pattern would get through on some later try.
            self._avoided = [
                set(each) for each in self._patterns if self._chance(self._coverage.avoidance(each))
            ]
            try:
                return self._finished(self._grown(start))
            except InvalidError:
                continue
        return None

    def _grown(self, start: Sketch | None) -> Sketch:
        seed, dtype = self.random.randrange(10_000), self._pick(_DTYPES) if self._halves else "float32"
        sketch = (
            replace(self._varied(start), seed=seed)
            if start
            else Sketch((self._root("x"),), (), (), seed, dtype)
        )
        layout = Layout.of(sketch)
        added = self.random.randint(0, 3) if start else self.random.randint(_FEWEST_STEPS, _MOST_STEPS)
        wanted = len(sketch.steps) + added
        for _ in range(4 * added):
            if len(sketch.steps) < wanted:
                sketch = self._extended(sketch, layout)
        if not sketch.steps or self._is_avoided(sketch):
            raise InvalidError
        return sketch

    def _finished(self, sketch: Sketch) -> Specimen:
        read = {name for step in sketch.steps for name in step.reads}
        outputs = [step.name for step in sketch.steps if step.name not in read]
        if self._chance(_INNER_OUTPUT):
            outputs = list(dict.fromkeys([*outputs, self.random.choice(sketch.steps).name]))
        self.random.shuffle(outputs)
        roots = tuple(root for root in sketch.roots if root.name in read)
        sketch = replace(sketch, roots=roots, outputs=tuple(outputs))
        axes = range(len(roots[0].shape) if self._chance(_DYNAMIC) else 0)
        for axis in self.random.sample(axes, len(axes)):
            if not self._is_avoided(dynamic := replace(sketch, dynamic_axis=axis)):
                with suppress(InvalidError):
                    return specimen(dynamic)
        return specimen(sketch)

    def _extended(self, sketch: Sketch, layout: Layout) -> Sketch:
        if self._chance(_SECOND_ROOT) and len(sketch.roots) == 1 and sketch.steps:
            layout.add_root(root := self._root("other"))
            sketch = replace(sketch, roots=(*sketch.roots, root))
        names = list(layout.values)
        latest = layout.values[names[-1]]
        dead_end = latest.numel() < 4 or not latest.is_floating_point()
        first = self.random.choice(names) if self._chance(0.6 if dead_end else _BRANCH) else names[-1]
        value = layout.values[first]
        producer = next((step.op for step in sketch.steps if step.name == first), INPUT)
        weights = {
            op: self._coverage.appeal(producer, op, each.weight)
            for op, each in OPERATORS.items()
            if value.dim() in each.ranks and (op != "embedding" or value.dtype == torch.int64)
        }
        op = self._pick(weights)
        for _ in range(_TRIES_OF_AN_OPERATOR):
            step = self._step(op, first, sketch, layout)
            grown = replace(sketch, steps=(*sketch.steps, step))
            if not self._is_avoided(grown):
                try:
                    layout.add_step(step)
                except InvalidError:
                    continue
                return grown
        return sketch

    def _step(self, op: str, first: str, sketch: Sketch, layout: Layout) -> Step:
        operator, alike = OPERATORS[op], [step for step in sketch.steps if step.op == op]
        name = step_name(op, layout.values)
        if operator.call and alike and self._chance(_SHARED_LAYER):
            earlier = self.random.choice(alike)
            return Step(name, op, (first,), earlier.attributes, earlier.shares or earlier.name)
        operands = (first, *(self._operand(each, first, layout) for each in operator.operands))
        drawn = {key: self._attribute(choices) for key, choices in operator.attributes.items()}
        return Step(name, op, operands, unusual(op, drawn))

    def _attribute(self, choices: Sequence[Any]) -> Any:
        return choices[0] if self._chance(_PLAIN_ATTRIBUTE) else self.random.choice(choices)

    def _operand(self, wanted: Operand, first: str, layout: Layout) -> str | Extra:
        ours = layout.values[first]
        alike = [
            name
            for name, each in layout.values.items()
            if each.dim() == ours.dim() and each.dtype == ours.dtype
        ]
        if wanted.values in ("normal", "positive") and self._chance(_EARLIER_OPERAND):
            return self.random.choice([name for name in alike if name != first] or alike)
        return Extra(self.random.choice(wanted.holders), self._attribute(range(len(wanted.forms))))

    def _root(self, name: str) -> Root:
        rank = self._pick(_RANKS)
        lengths = [self._pick(_LENGTHS) for _ in range(rank)]
        if rank == 5:
            lengths = [min(each, 6) for each in lengths]
        shape = (self._pick(_BATCHES), self._pick(_CHANNELS), *lengths[2:]) if rank > 1 else tuple(lengths)
        return Root(name, shape, self._pick(_VALUES), rank == 4 and self._chance(_CHANNELS_LAST))

    def _varied(self, piece: Sketch) -> Sketch:
        """Another size for some of the inputs' axes, and another value for some attributes."""

        def resized(root: Root) -> Root:
            shape = (
                max(1, size + self.random.randint(-3, 3)) if self._chance(0.25) else size
                for size in root.shape
            )
            return replace(root, shape=tuple(shape))

        def changed(step: Step) -> Step:
            choices = OPERATORS[step.op].attributes
            drawn = {name: self.random.choice(choices[name]) for name in choices if self._chance(0.12)}
            return replace(step, attributes=unusual(step.op, {**step.attributes, **drawn}))

        return replace(piece, roots=tuple(map(resized, piece.roots)), steps=tuple(map(changed, piece.steps)))

    def _is_avoided(self, sketch: Sketch) -> bool:
        features = sketch.features() if self._avoided else frozenset()
        return any(each <= features for each in self._avoided)

    def _pick(self, weights: dict[Any, Any]) -> Any:
        return self.random.choices(list(weights), list(weights.values()))[0]

    def _chance(self, probability: float) -> bool:
        return self.random.random() < probability


def step_name(op: str, taken: Collection[str]) -> str:
    """Python's `max` and a module's `to` are taken too."""
    names = (f"{op}_{number}" if number > 1 else op for number in count(1))
    return next(name for name in names if name not in taken and not hasattr(torch.nn.Module, name))


def unusual(op: str, attributes: dict[str, Any]) -> dict[str, Any]:
    choices = OPERATORS[op].attributes
    return {name: value for name, value in attributes.items() if value != choices[name][0]}
