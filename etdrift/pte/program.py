"""The parts of an ExecuTorch program that etdrift looks at."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from enum import Enum, IntEnum, auto
from typing import NamedTuple

# Names and sizes, by ScalarType.
DTYPES = {
    0: ("uint8", 1), 1: ("int8", 1), 2: ("int16", 2), 3: ("int32", 4), 4: ("int64", 8),
    5: ("float16", 2), 6: ("float32", 4), 7: ("float64", 8),
    8: ("complex32", 4), 9: ("complex64", 8), 10: ("complex128", 16), 11: ("bool", 1),
    12: ("qint8", 1), 13: ("quint8", 1), 14: ("qint32", 4), 15: ("bfloat16", 2),
    16: ("quint4x2", 1), 17: ("quint2x4", 1), 22: ("bits16", 2),
    23: ("float8_e5m2", 1), 24: ("float8_e4m3fn", 1), 25: ("float8_e5m2fnuz", 1), 26: ("float8_e4m3fnuz", 1),
    27: ("uint16", 2), 28: ("uint32", 4), 29: ("uint64", 8),
}  # fmt: skip
SCALAR_TYPES = {name: code for code, (name, _) in DTYPES.items()}


@dataclass(frozen=True)
class TensorSpec:
    dtype: str  # as torch names it: float32, int8, bool
    item_bytes: int
    sizes: tuple[int, ...]  # the upper bounds, when dynamic
    dim_order: tuple[int, ...]
    dynamic: bool = False

    @property
    def nbytes(self) -> int:
        return math.prod(self.sizes) * self.item_bytes


class ArenaOffset(NamedTuple):
    arena: int
    offset: int


@dataclass(frozen=True)
class TensorValue:
    spec: TensorSpec
    place: ArenaOffset | None
    stored: bool  # a constant, or a buffer with an initial value
    name: str


class Action(IntEnum):  # numbered as in the union InstructionArguments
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
    scratch: tuple[tuple[ArenaOffset, int], ...] = ()  # with each buffer's bytes


@dataclass
class MethodBody:
    """A method's values and instructions as the file has them, with every index checked."""

    inputs: tuple[int, ...] = ()
    outputs: tuple[int, ...] = ()
    tensors: dict[int, TensorValue] = field(default_factory=dict)  # by index; other values are left out
    lists: dict[int, tuple[int, ...]] = field(default_factory=dict)  # the members of lists of tensors
    instructions: list[Instruction] = field(default_factory=list)

    @property
    def has_control_flow(self) -> bool:
        return any(each.action in (Action.JUMP, Action.MOVE) for each in self.instructions)

    def specs(self, values: Iterable[int]) -> list[TensorSpec]:
        return [self.tensors[value].spec for value in values]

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


class Fill(Enum):
    """How a planned tensor gets its values."""

    WRITTEN = auto()
    INHERITED = auto()  # it takes over bytes that already hold them
    NEVER = auto()  # it is a view that is planned at an offset which its base tensor never uses


@dataclass(eq=False)
class PlannedTensor:
    """A tensor's place in an arena, and the instructions between which it is live."""

    value: int  # its index among the method's values
    spec: TensorSpec
    arena: int
    offset: int
    first: int
    last: int
    origin: str  # for messages: "input 0", "the result of aten::add.out"
    fill: Fill = Fill.WRITTEN

    @property
    def place(self) -> ArenaOffset:
        return ArenaOffset(self.arena, self.offset)

    @property
    def end(self) -> int:
        return self.offset + self.spec.nbytes


@dataclass(frozen=True)
class Delegate:
    backend: str
    blob: memoryview
    compile_flags: str = ""  # Arm's backends record those that they gave their compiler


@dataclass(frozen=True)
class Method:
    name: str
    inputs: tuple[TensorSpec | None, ...]  # None stands for a value that is no tensor
    outputs: tuple[TensorSpec | None, ...]
    arenas: Mapping[int, int]  # bytes, by memory id
    planned: tuple[PlannedTensor, ...]
    delegates: tuple[Delegate, ...]  # in the order of their calls
    body: MethodBody

    @property
    def kernels(self) -> list[Instruction]:
        return [each for each in self.body.instructions if each.action is Action.KERNEL]

    @property
    def kernel_calls(self) -> Mapping[str, int]:
        """How often each kernel is called, by its full name, such as aten::add.out."""
        return dict(Counter(kernel.name for kernel in self.kernels))

    @property
    def planned_bytes(self) -> int:
        return sum(self.arenas.values())


@dataclass(frozen=True)
class Program:
    methods: Mapping[str, Method]  # in the file's order
    constant_bytes: int
    named_data_bytes: int
