"""The parts of an ExecuTorch program that etdrift looks at."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum, auto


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


class Fill(Enum):
    """How a planned tensor gets its values."""

    WRITTEN = auto()
    INHERITED = auto()  # it takes over bytes that already hold them
    NEVER = auto()  # it is a view of a place that its base has left


@dataclass(frozen=True)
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
    def end(self) -> int:
        return self.offset + self.spec.nbytes


@dataclass(frozen=True)
class KernelCall:
    instruction: int
    name: str
    operands: tuple[TensorSpec, ...]  # the tensors that it reads, in the order of its arguments
    results: tuple[TensorSpec, ...]
    output: int | None = None  # the method's output that its first result is


@dataclass(frozen=True)
class Delegate:
    backend: str
    blob: memoryview


@dataclass(frozen=True)
class Method:
    name: str
    inputs: tuple[TensorSpec | None, ...]  # None stands for a value that is no tensor
    outputs: tuple[TensorSpec | None, ...]
    arenas: Mapping[int, int]  # bytes, by memory id
    planned: tuple[PlannedTensor, ...]
    kernel_calls: Mapping[str, int]  # by full name, such as aten::add.out
    delegates: tuple[Delegate, ...]  # in the order of their calls
    kernels: tuple[KernelCall, ...] = ()

    @property
    def planned_bytes(self) -> int:
        return sum(self.arenas.values())


@dataclass(frozen=True)
class Program:
    methods: Mapping[str, Method]  # in the file's order
    constant_bytes: int
    named_data_bytes: int
