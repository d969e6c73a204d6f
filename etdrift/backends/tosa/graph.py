"""Reads the structure of a TOSA flatbuffer."""

from collections.abc import Mapping
from typing import NamedTuple

from etdrift.pte.flatbuffer import CorruptProgramError, Flatbuffer

# By TOSA's DType. The others, such as INT48, have no torch dtype to be compared with.
_TOSA_DTYPES = {1: "bool", 3: "int8", 4: "int16", 5: "int32", 7: "float32", 8: "float16", 9: "bfloat16"}


class TosaOperator(NamedTuple):
    code: int  # a member of TOSA's Op
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]


class TosaGraph(NamedTuple):
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    tensors: Mapping[str, tuple[tuple[int, ...], str | None]]  # the shape and dtype of each
    producers: Mapping[str, TosaOperator]  # by the name of each result, in the order of execution
    operators: tuple[TosaOperator, ...]
    has_branches: bool  # it has further blocks, which are not read


def read_tosa(blob: bytes) -> TosaGraph | None:
    """The main block, or None for another kind of blob. Field numbers are those of tosa.fbs."""
    if blob[4:8] != b"TOSA":
        return None
    regions = Flatbuffer(memoryview(blob)).root().children(1)
    blocks = regions[0].children(1) if regions else []
    if not blocks:
        raise CorruptProgramError("it has no graph")
    tensors = {
        table.text(0): (table.numbers(1, "i"), _TOSA_DTYPES.get(table.number(2, "I")))
        for table in blocks[0].children(2)
    }
    operators = tuple(
        TosaOperator(table.number(0, "I"), tuple(table.texts(3)), tuple(table.texts(4)))
        for table in blocks[0].children(1)
    )
    producers = {result: each for each in operators for result in each.outputs}
    outputs = tuple(blocks[0].texts(4))
    if missing := set(outputs) - tensors.keys():
        raise CorruptProgramError(f"its output {min(missing)} is none of its tensors")
    has_branches = len(regions) > 1 or len(blocks) > 1
    return TosaGraph(tuple(blocks[0].texts(3)), outputs, tensors, producers, operators, has_branches)
