"""The outputs that Arm's delegate blobs declare: a TOSA flatbuffer, and Vela's stream of blocks."""

import struct
from collections.abc import Mapping
from dataclasses import dataclass

from etdrift.pte.flatbuffer import CorruptProgramError, Flatbuffer

# By TOSA's DType. The others, such as INT48, have no torch dtype to be compared with.
_TOSA_DTYPES = {1: "bool", 3: "int8", 4: "int16", 5: "int32", 7: "float32", 8: "float16", 9: "bfloat16"}
_VELA_BLOCK = struct.Struct("<16sIB11x")  # name, bytes, whether the data lies outside the blob
_VELA_ALIGNMENT = 16
_VELA_TENSOR = struct.Struct("<6i3i")  # shape, then bytes per element, offset and region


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


@dataclass(frozen=True)
class VelaOutput:
    shape: tuple[int, ...]
    item_bytes: int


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


def read_vela_outputs(blob: bytes) -> list[VelaOutput] | None:
    """None for another kind of blob, or one whose outputs are stored elsewhere or in an unknown layout."""
    position = 0
    while blob.startswith(b"vela_bin_stream") and position + _VELA_BLOCK.size <= len(blob):
        name, size, external = _VELA_BLOCK.unpack_from(blob, position)
        position += _VELA_BLOCK.size
        if name.rstrip(b"\0") == b"outputs" and not external:
            data = blob[position : position + size]
            if len(data) != 4 + int.from_bytes(data[:4], "little") * _VELA_TENSOR.size:
                return None
            return [VelaOutput(fields[:6], fields[6]) for fields in _VELA_TENSOR.iter_unpack(data[4:])]
        position += size + -size % _VELA_ALIGNMENT
    return None
