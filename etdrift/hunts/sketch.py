"""A generated model as plain data. Only its inputs have shapes, so that those are all there is to shrink."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

Holder = Literal["input", "parameter", "buffer"]
Values = Literal["normal", "positive", "mask", "integers"]
INPUT = "input"  # stands for the producer of a step that reads one


class Size(str):
    """An attribute that follows from `s`, the shape of the step's first operand, such as `s[1]`."""


@dataclass(frozen=True)
class Root:
    """An input that steps read as their first operand."""

    name: str
    shape: tuple[int, ...]
    values: Values = "normal"
    channels_last: bool = False


@dataclass(frozen=True)
class Extra:
    """A further operand that is made for one step. `form` is a position in the operator's list of them."""

    holder: Holder = "input"
    form: int = 0


@dataclass(frozen=True)
class Step:
    name: str
    op: str  # a key of `operators.OPERATORS`
    operands: tuple[str | Extra, ...]  # a name is a root's or an earlier step's
    attributes: Mapping[str, Any] = field(default_factory=dict)  # only those that differ from the simplest
    shares: str | None = None  # the earlier step whose layer it calls again

    @property
    def reads(self) -> list[str]:
        return [each for each in self.operands if isinstance(each, str)]


@dataclass(frozen=True)
class Sketch:
    roots: tuple[Root, ...]
    steps: tuple[Step, ...]
    outputs: tuple[str, ...]
    seed: int = 0  # of its weights and inputs
    dtype: str = "float32"
    dynamic_axis: int | None = None  # of the first root

    @property
    def operators(self) -> tuple[str, ...]:
        return tuple(step.op for step in self.steps)

    def edges(self) -> Iterator[tuple[Step | None, Step]]:
        """Each producer with its consumer. None stands for an input."""
        steps = {step.name: step for step in self.steps}
        for step in self.steps:
            yield from ((steps.get(name), step) for name in dict.fromkeys(step.reads))

    def features(self) -> frozenset[str]:
        """A model that has all the features of a shrunk one probably has its fault."""
        pairs = {pair(before.op, after.op) for before, after in self.edges() if before}
        own = {each for step in self.steps for each in self.traits_of(step)}
        return frozenset({*self.operators, *pairs, *own, *self.traits()})

    def traits(self) -> set[str]:
        """What is unusual about the model as a whole."""
        found: set[str] = {self.dtype, *(root.values for root in self.roots)} - {"float32", "normal"}
        present = {
            "channels_last": any(root.channels_last for root in self.roots),
            "rank 0": any(not root.shape for root in self.roots),
            "dynamic shapes": self.dynamic_axis is not None,
            "shared weights": any(step.shares for step in self.steps),
            "several outputs": len(self.outputs) > 1,
        }
        return found | {name for name in present if present[name]}

    def traits_of(self, step: Step) -> set[str]:
        found = {f"{step.op}.{name}" for name in step.attributes}
        for operand in step.operands:
            if isinstance(operand, Extra):
                found |= {f"{step.op}.{operand.holder}"} if operand.holder != "input" else set()
                found |= {f"{step.op}.form"} if operand.form else set()
        readers = Counter([*(name for each in self.steps for name in each.reads), *self.outputs])
        return found | ({f"{step.op}.readers"} if readers[step.name] > 1 else set())


def pair(producer: str, consumer: str) -> str:
    return f"{producer} > {consumer}"


@dataclass(frozen=True)
class Specimen:
    """A sketch that is known to be valid, as the text of a factory called `model`."""

    sketch: Sketch
    code: str  # each step is a module, so a finding's layer is the step's name
    readable_code: str  # as a person would write it
    families: Mapping[str, str]  # of every operator
