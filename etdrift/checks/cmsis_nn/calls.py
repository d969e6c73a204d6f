"""Reads the arguments of each `cortex_m::` kernel call from a .pte."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from etdrift.compare.metrics import Array
from etdrift.pte.flatbuffer import Table
from etdrift.pte.program import Action, Program, TensorSpec
from etdrift.pte.reader import Storage

NAMESPACE = "cortex_m::"
CONV, DEPTHWISE = "quantized_conv2d", "quantized_depthwise_conv2d"
TRANSPOSED, LINEAR, MATMUL = "quantized_transpose_conv2d", "quantized_linear", "quantized_batch_matmul"
AVG_POOL, MAX_POOL = "quantized_avg_pool2d", "quantized_max_pool2d"
# Members of the union KernelTypes in program.fbs.
_NULL, _INT, _BOOL, _DOUBLE, _INT_LIST = 1, 2, 3, 4, 7
_SCALAR_FORMATS = {_INT: "q", _BOOL: "B", _DOUBLE: "d"}


@dataclass(frozen=True)
class Tensor(TensorSpec):
    values: Array | None = None  # of an integer constant that the file holds, flat

    @property
    def memory_order(self) -> list[int]:
        """The dim order without the dimensions of size 1, whose place makes no difference."""
        return [dim for dim in self.dim_order if self.sizes[dim] != 1]

    @property
    def is_contiguous(self) -> bool:
        return self.memory_order == sorted(self.memory_order)


class Dims(NamedTuple):
    n: int
    h: int
    w: int
    c: int


@dataclass(frozen=True)
class Call:
    name: str  # as in the file, such as cortex_m::quantized_conv2d_nhwc.out
    arguments: Mapping[str, Any]  # by their names in the schema: a `Tensor`, a number, a tuple or None

    def __getitem__(self, name: str) -> Any:
        return self.arguments[name]

    @property
    def operator(self) -> str:
        return self.name.removeprefix(NAMESPACE).partition(".")[0].removesuffix("_nhwc")

    @property
    def has_nhwc_shapes(self) -> bool:
        """The other variant of an operator takes NCHW shapes in the dim order channels_last."""
        return "_nhwc." in self.name

    def dims(self, name: str) -> Dims:
        """Of a 4-D tensor, as CMSIS-NN gets them."""
        sizes = self[name].sizes
        order = (0, 1, 2, 3) if self.has_nhwc_shapes or name == "weight" else (0, 2, 3, 1)
        return Dims(*(sizes[dim] for dim in order))


class StoredCall(NamedTuple):
    method: str
    instruction: int
    name: str
    values: tuple[Any, ...]  # in the order of the schema


def stored_calls(data: bytes, program: Program) -> Iterator[StoredCall]:
    """`program` was parsed from `data`, which has checked every index. It keeps no scalars or constants."""
    storage = Storage(memoryview(data))
    for plan, method in zip(storage.root.children(1), program.methods.values(), strict=True):
        tables, tensors = plan.children(2), method.body.tensors
        for position, each in enumerate(method.body.instructions):
            if each.action is Action.KERNEL and each.name.startswith(NAMESPACE):
                values = (
                    _tensor(storage, tables[at], tensors[at].spec) if at in tensors else _plain(tables, at)
                    for at in each.args[:-1]  # the last one repeats `out`
                )
                yield StoredCall(method.name, position, each.name, tuple(values))


def _plain(tables: list[Table], index: int, in_list: bool = False) -> Any:
    kind, content = tables[index].number(0, "B"), tables[index].child(1)
    if content and kind in _SCALAR_FORMATS:
        return content.number(0, _SCALAR_FORMATS[kind])
    if content and kind == _INT_LIST and not in_list:
        return tuple(_plain(tables, member, in_list=True) for member in content.numbers(0, "q"))
    return None if kind == _NULL else NotImplemented


def _tensor(storage: Storage, value: Table, spec: TensorSpec) -> Tensor:
    table, constants = value.child(1), storage.root.child(5)
    assert table
    index, extra = table.number(5, "I"), table.child(9)
    in_file = index and not table.child(6) and not (extra and extra.number(2, "b"))
    if not (in_file and constants and spec.nbytes and spec.dtype in ("int8", "int32")):
        return Tensor(**vars(spec))
    segment = storage.root.children(4)[constants.number(0, "I")]
    start = segment.number(0, "Q") + constants.numbers(1, "Q")[index]
    return Tensor(**vars(spec), values=np.frombuffer(storage.segment_data[start:][: spec.nbytes], spec.dtype))
