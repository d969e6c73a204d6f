"""The blob of ExecuTorch's Ethos-U delegate, and the configurations of the NPU that one can name.

A blob is a list of named blocks, one of which is the driver's payload.
"""

import itertools
import math
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum

from etdrift.ethos_u.errors import DamagedStream, Region, Unsupported

TABLE_BYTES = 2048  # of lookup tables, at the end of SHRAM on every configuration
_BLOCK_HEADER = struct.Struct("<16sIB11x")  # name, bytes, whether the data lies outside the blob
_BLOCK_ALIGNMENT = 16
_FIRST_BLOCK = b"vela_bin_stream"
_TENSOR = struct.Struct("<6i3i")  # shape, then bytes per element, offset and region
_REQUIRED = ("cmd_data", "weight_data", "scratch_size", "inputs", "outputs")
_OPTIONAL = ("persistent_size", "persistent_init")
_CONFIG_TAG, _COMMANDS_TAG, _NOP_TAG = 1, 2, 5


class NpuFamily(IntEnum):
    """By the product field of the CONFIG register."""

    U55 = 0
    U65 = 1
    U85 = 2


@dataclass(frozen=True)
class Accelerator:
    family: NpuFamily
    macs: int
    shram_bytes: int  # of one core; on a U85 only the tables' memory has addresses
    weight_streams: int = 1

    @property
    def name(self) -> str:
        return f"ethos-{self.family.name.lower()}-{self.macs}"

    @property
    def is_u85(self) -> bool:
        return self.family is NpuFamily.U85

    @property
    def outstanding_dmas(self) -> int:
        return {NpuFamily.U55: 1, NpuFamily.U65: 2, NpuFamily.U85: 4}[self.family]

    @property
    def tables_share_banks(self) -> bool:
        """The smallest SHRAM keeps no banks for tables: an operation without one accumulates there."""
        return self.family is NpuFamily.U55 and self.macs <= 64


ACCELERATORS = (
    Accelerator(NpuFamily.U55, 32, 16 * 1024),
    Accelerator(NpuFamily.U55, 64, 16 * 1024),
    Accelerator(NpuFamily.U55, 128, 24 * 1024),
    Accelerator(NpuFamily.U55, 256, 48 * 1024),
    Accelerator(NpuFamily.U65, 256, 48 * 1024),
    Accelerator(NpuFamily.U65, 512, 48 * 1024, weight_streams=2),
    Accelerator(NpuFamily.U85, 128, TABLE_BYTES),
    Accelerator(NpuFamily.U85, 256, TABLE_BYTES),
    Accelerator(NpuFamily.U85, 512, TABLE_BYTES, weight_streams=2),
    Accelerator(NpuFamily.U85, 1024, TABLE_BYTES, weight_streams=4),
    Accelerator(NpuFamily.U85, 2048, TABLE_BYTES, weight_streams=4),
)


@dataclass(frozen=True)
class BlobTensor:
    """An input or an output. The blob does not record whether it is signed."""

    shape: tuple[int, ...]  # in memory order, filled up to six dimensions with ones
    item_bytes: int
    offset: int  # in the scratch region

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.item_bytes


@dataclass(frozen=True)
class Blob:
    accelerator: Accelerator
    commands: bytes
    constants: bytes
    scratch_bytes: int
    inputs: tuple[BlobTensor, ...]
    outputs: tuple[BlobTensor, ...]


def read_blob(data: bytes) -> Blob:
    if not data.startswith(_FIRST_BLOCK):
        raise DamagedStream("this is no Ethos-U blob: it does not begin with vela_bin_stream")
    blocks = {}
    for name, content in itertools.islice(_blocks(data), 1, None):
        if name == "vela_end_stream":
            break
        if name not in (*_REQUIRED, *_OPTIONAL):
            raise DamagedStream(f"ExecuTorch's Ethos-U backend refuses the blob's unknown block {name}")
        if content is None:
            raise Unsupported(f"a {name} block that is stored outside the blob")
        blocks[name] = content
    else:
        raise DamagedStream("the blob is cut short: it has no vela_end_stream block")
    end = _BLOCK_HEADER.pack(b"vela_end_stream", 0, 0)
    if not data.endswith(end) or sum(name == "vela_end_stream" for name, _ in _blocks(data)) > 1:
        raise DamagedStream("ExecuTorch's Ethos-U backend refuses a blob that goes on after vela_end_stream")
    if missing := [name for name in _REQUIRED if name not in blocks]:
        raise DamagedStream(f"the blob has no {missing[0]} block")
    if "persistent_size" in blocks:
        raise Unsupported("state that the delegate keeps in a persistent region")
    if len(blocks["scratch_size"]) != 4:
        raise DamagedStream("the scratch_size block is not one word")
    accelerator, commands = _driver_payload(blocks["cmd_data"])
    return Blob(
        accelerator,
        commands,
        blocks["weight_data"],
        int.from_bytes(blocks["scratch_size"], "little"),
        _tensors("inputs", blocks["inputs"]),
        _tensors("outputs", blocks["outputs"]),
    )


def declared_outputs(data: bytes) -> list[BlobTensor] | None:
    """The outputs of a blob, even of one that cannot be simulated.

    None for another kind of blob, or one whose outputs are stored elsewhere or in an unknown layout.
    """
    table = dict(_blocks(data)).get("outputs") if data.startswith(_FIRST_BLOCK) else None
    if table is None or not _fits_its_count(table):
        return None
    return [BlobTensor(fields[:6], fields[6], fields[7]) for fields in _TENSOR.iter_unpack(table[4:])]


def _blocks(data: bytes) -> Iterator[tuple[str, bytes | None]]:
    """Each block's name and content. The content is None if it is stored outside the blob."""
    position = 0
    while position + _BLOCK_HEADER.size <= len(data):
        padded_name, size, external = _BLOCK_HEADER.unpack_from(data, position)
        position += _BLOCK_HEADER.size
        name = padded_name.rstrip(b"\0").decode("ascii", "replace")
        name = name if name.isprintable() else ascii(name)  # it may end up on a terminal
        yield name, None if external else data[position : position + size]
        position += size + -size % _BLOCK_ALIGNMENT


def _fits_its_count(table: bytes) -> bool:
    return len(table) == 4 + int.from_bytes(table[:4], "little") * _TENSOR.size


def _tensors(block: str, data: bytes) -> tuple[BlobTensor, ...]:
    if not _fits_its_count(data):
        raise DamagedStream(f"the size of the {block} block does not fit its count")
    tensors = []
    for *shape, item_bytes, offset, region in _TENSOR.iter_unpack(data[4:]):
        if min(shape) < 1 or item_bytes not in (1, 2, 4, 8):
            raise DamagedStream(f"one of the {block} has shape {shape} and elements of {item_bytes} bytes")
        if region != Region.SCRATCH:
            raise Unsupported(f"{block} outside the scratch region (in region {region})")
        tensors.append(BlobTensor(tuple(shape), item_bytes, offset))
    return tuple(tensors)


def _driver_payload(data: bytes) -> tuple[Accelerator, bytes]:
    """Reads the driver's actions. Each is a word whose low byte is its tag; the last holds the commands."""
    if data.startswith(b"COP2"):
        raise Unsupported("the driver's newer payload format, COP2 (Vela's --cop-format)")
    if not data.startswith(b"COP1"):
        raise DamagedStream("the cmd_data block does not begin with COP1")
    accelerator = None
    position = 4
    while position + 8 <= len(data):
        tag, length_high, length_low, following = struct.unpack_from("<BBHI", data, position)
        position += 4
        if tag == _CONFIG_TAG:
            accelerator = _from_config(following)
            position += 8  # the CONFIG and ID registers
        elif tag == _COMMANDS_TAG:
            end = position + 4 * (length_high << 16 | length_low)
            if accelerator is None:
                raise DamagedStream("the cmd_data block does not name its accelerator")
            if end > len(data):
                raise DamagedStream(f"the commands are cut short by {end - len(data)} bytes")
            if end < len(data):
                raise Unsupported("driver actions after the command stream")
            return accelerator, data[position:end]
        elif tag != _NOP_TAG:
            raise DamagedStream(f"the cmd_data block has the unknown driver action {tag}")
    raise DamagedStream("the cmd_data block has no commands")


def _from_config(word: int) -> Accelerator:
    product, macs = word >> 28, 1 << (word & 15)
    for accelerator in ACCELERATORS:
        if (accelerator.family, accelerator.macs) == (product, macs):
            return accelerator
    raise Unsupported(f"an NPU of product number {product} with {macs} MACs")
