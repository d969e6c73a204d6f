"""Where the elements of an input (IFM, IFM2) or output (OFM) feature map lie in memory."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from etdrift.ethos_u.commands import Registers
from etdrift.ethos_u.errors import DamagedStream, Unsupported
from etdrift.ethos_u.memory import Array, Box

Shape = tuple[int, int, int]  # height, width, depth

_BRICK = 16  # channels that NHCWB16 keeps together
_MOST_ELEMENTS = 1 << 26  # keeps a damaged size from taking all memory: 512 MiB of accumulators


class StorageMode(IntEnum):
    """A U55 or U65 has only the first."""

    TILE2X2 = 0
    TILE3X1 = 1
    CHAINED = 2  # in a buffer inside the NPU, whose number is in the region register
    NONE = 3


@dataclass(frozen=True)
class ElementFormat:
    item_bytes: int
    signed: bool
    bricks: bool  # NHCWB16, or else NHWC
    storage: StorageMode

    @classmethod
    def of(cls, name: str, registers: Registers, is_u85: bool) -> "ElementFormat":
        value = registers[f"{name}_PRECISION"]
        if value >> 6 & 3 > 1:
            raise DamagedStream(f"{name}_PRECISION has an unknown format")
        item_bytes = 1 << (value >> (1 if name == "OFM" else 2) & 3)
        return cls(
            item_bytes, bool(value & 1), bool(value >> 6 & 1), StorageMode(value >> 14 if is_u85 else 0)
        )

    @property
    def bits(self) -> int:
        return 8 * self.item_bytes

    @property
    def dtype(self) -> str:
        return f"<{'i' if self.signed else 'u'}{self.item_bytes}"


@dataclass(frozen=True)
class MapPiece:
    index: tuple[slice, slice, slice]  # into the feature map
    box: Box


@dataclass(frozen=True)
class FeatureMap:
    name: str
    shape: Shape
    precision: ElementFormat
    pieces: tuple[MapPiece, ...]

    def addresses(self) -> Array:
        addresses = np.empty(self.shape, np.int64)
        for piece in self.pieces:
            axes = np.indices(piece.box.shape, sparse=True)
            offsets = sum(axis * stride for axis, stride in zip(axes, piece.box.strides, strict=True))
            addresses[piece.index] = np.reshape(piece.box.base + offsets, addresses[piece.index].shape)
        return addresses

    def coincides_with(self, other: "FeatureMap") -> bool:
        """Whether each element has the same bytes in both."""
        if (self.shape, self.precision.item_bytes) != (other.shape, other.precision.item_bytes):
            return False
        return self.pieces == other.pieces or np.array_equal(self.addresses(), other.addresses())


def check_size(shape: Shape) -> None:
    if math.prod(shape) > _MOST_ELEMENTS:
        raise Unsupported(f"a feature map of more than {_MOST_ELEMENTS} elements")


def locate(name: str, shape: Shape, precision: ElementFormat, registers: Registers) -> FeatureMap:
    if precision.storage is not StorageMode.TILE2X2:
        raise Unsupported(f"an {name} with storage {precision.storage.name}")
    region, size, depth = registers[f"{name}_REGION"], precision.item_bytes, shape[2]
    stride_y = registers.number(f"{name}_STRIDE_Y", 32)
    pieces = []
    for tile, rows, columns in _tiles(name, shape, registers):
        base = registers[f"{name}_BASE{tile}"]
        area = (rows.stop - rows.start, columns.stop - columns.start)
        if not precision.bricks:
            strides = (stride_y, registers.number(f"{name}_STRIDE_X", 32), size)
            box = Box(region, base, (*area, depth), strides, size)
            pieces.append(MapPiece((rows, columns, slice(0, depth)), box))
            continue
        stride_c = registers.number(f"{name}_STRIDE_C", 32)
        bricks, rest = divmod(depth, _BRICK)
        if bricks:
            box = Box(region, base, (*area, bricks, _BRICK), (stride_y, _BRICK * size, stride_c, size), size)
            pieces.append(MapPiece((rows, columns, slice(0, depth - rest)), box))
        if rest:
            box = Box(region, base + bricks * stride_c, (*area, rest), (stride_y, _BRICK * size, size), size)
            pieces.append(MapPiece((rows, columns, slice(depth - rest, depth)), box))
    return FeatureMap(name, shape, precision, tuple(pieces))


def _tiles(name: str, shape: Shape, registers: Registers) -> Iterator[tuple[int, slice, slice]]:
    """Tiles 0 and 1 lie above 2 and 3. A rolling buffer wraps around by starting a new tile."""
    height, width, _ = shape
    split_x = min(width, registers.size(f"{name}_WIDTH0"))
    for side, columns in enumerate((slice(0, split_x), slice(split_x, width))):
        if columns.start < columns.stop:
            split_y = min(height, registers.size(f"{name}_HEIGHT{side}"))
            yield side, slice(0, split_y), columns
            if split_y < height:
                yield side + 2, slice(split_y, height), columns
