"""Reads the tensors and operators of a TOSA flatbuffer."""

from collections.abc import Mapping
from dataclasses import dataclass

from etdrift.pte.flatbuffer import CorruptProgramError, Flatbuffer

# By TOSA's DType. The others, such as INT48, have no torch dtype to be compared with.
_TOSA_DTYPES = {1: "bool", 3: "int8", 4: "int16", 5: "int32", 7: "float32", 8: "float16", 9: "bfloat16"}


@dataclass(frozen=True)
class TosaTensor:
    shape: tuple[int, ...]
    dtype: str | None


@dataclass(frozen=True)
class TosaOperator:
    code: int  # a member of TOSA's Op
    inputs: tuple[str, ...]


@dataclass(frozen=True)
class TosaGraph:
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    tensors: Mapping[str, TosaTensor]
    producers: Mapping[str, TosaOperator]  # by the name of each result, in the order of execution


def read_tosa(blob: bytes) -> TosaGraph | None:
    """The main block, or None for another kind of blob. Field numbers are those of tosa.fbs."""
    if blob[4:8] != b"TOSA":
        return None
    regions = Flatbuffer(memoryview(blob)).root().children(1)
    blocks = regions[0].children(1) if regions else []
    if not blocks:
        raise CorruptProgramError("it has no graph")
    tensors = {
        table.text(0): TosaTensor(table.numbers(1, "i"), _TOSA_DTYPES.get(table.number(2, "I")))
        for table in blocks[0].children(2)
    }
    producers = {
        result: TosaOperator(table.number(0, "I"), tuple(table.texts(3)))
        for table in blocks[0].children(1)
        for result in table.texts(4)
    }
    outputs = tuple(blocks[0].texts(4))
    if missing := set(outputs) - tensors.keys():
        raise CorruptProgramError(f"its output {min(missing)} is none of its tensors")
    return TosaGraph(tuple(blocks[0].texts(3)), outputs, tensors, producers)
