"""A method's values and instructions as the file has them, with every index checked."""

from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple

from etdrift.pte.program import TensorSpec


class Place(NamedTuple):
    arena: int
    offset: int


@dataclass(frozen=True)
class Tensor:
    spec: TensorSpec
    place: Place | None
    stored: bool  # a constant, or a buffer with an initial value
    name: str


class Action(Enum):
    KERNEL = auto()
    DELEGATE = auto()
    MOVE = auto()
    JUMP = auto()
    FREE = auto()


@dataclass(frozen=True)
class Instruction:
    action: Action
    name: str = ""  # of the operator or the backend
    args: tuple[int, ...] = ()  # indices of values
    destination: int = 0
    scratch: tuple[tuple[Place, int], ...] = ()  # with each buffer's bytes


@dataclass
class Listing:
    inputs: tuple[int, ...] = ()
    outputs: tuple[int, ...] = ()
    tensors: dict[int, Tensor] = field(default_factory=dict)  # by index; other values are left out
    lists: dict[int, tuple[int, ...]] = field(default_factory=dict)  # the members of lists of tensors
    instructions: list[Instruction] = field(default_factory=list)

    def tensors_in(self, values: tuple[int, ...]) -> list[int]:
        members = (member for value in values for member in self.lists.get(value, (value,)))
        return [member for member in members if member in self.tensors]

    def operands_and_results(self, kernel: Instruction) -> tuple[list[int], list[int]]:
        """A kernel's last argument is what it returns, which for an out variant repeats its out arguments."""
        results = self.tensors_in(kernel.args[-1:])
        given = self.tensors_in(kernel.args[:-1])
        if results and given[-len(results) :] == results:
            del given[-len(results) :]
        return given, results
