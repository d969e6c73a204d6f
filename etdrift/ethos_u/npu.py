"""The state of the NPU during one execution, and how operations read and write their feature maps.

A feature map is an input (IFM, IFM2) or an output (OFM).
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import IntEnum

import numpy as np

from etdrift.ethos_u.allowance import Allowance
from etdrift.ethos_u.blob import Accelerator
from etdrift.ethos_u.commands import Registers
from etdrift.ethos_u.errors import DamagedStream, FaultKind, StreamFault, Unsupported
from etdrift.ethos_u.memory import Array, Box, NpuMemory, Queues

Shape = tuple[int, int, int]  # height, width, depth

_BRICK = 16  # channels that NHCWB16 keeps together
Pair = tuple[int, int]  # y, x

_UPSCALE_BY_REPEATING, _UPSCALE_WITH_ZEROS = 1, 2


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


@dataclass
class Npu:
    accelerator: Accelerator
    memory: NpuMemory
    queues: Queues
    decoded_weights: dict[object, Array]  # outlives the execution
    values_matter: bool  # not when only the accesses are checked
    allowance: Allowance
    registers: Registers = field(default_factory=lambda: Registers({}))
    inputs_in_use: list[FeatureMap] = field(default_factory=list)
    chain_buffers: dict[int, Array] = field(default_factory=dict)
    in_chain: bool = False  # the last kernel operation left its output in a chain buffer
    accumulators: Array | None = None
    tables_at_risk: bool = False  # accumulators may have overwritten them since they were loaded

    def refuse_values(self, feature: str) -> None:
        """The values of this run reach behaviour that is undocumented. A check of accesses alone goes on."""
        if self.values_matter:
            raise Unsupported(feature)

    def precision(self, name: str) -> ElementFormat:
        return ElementFormat.of(name, self.registers, self.accelerator.is_u85)

    def zero_point(self, name: str) -> int:
        return self.registers.number(f"{name}_ZERO_POINT", 16, self.precision(name).signed)

    def ofm_shape(self) -> Shape:
        size = self.registers.size
        return size("OFM_HEIGHT"), size("OFM_WIDTH"), size("OFM_DEPTH")

    def claim(self, box: Box, what: str, writing: bool = False) -> None:
        self.memory.check_bounds(box, what, writing)
        self.allowance.touch(box)
        self.queues.access(box, what, writing)

    def read(self, box: Box, what: str) -> Array:
        self.claim(box, what)
        return self.memory.read(box, what)

    def read_input(self, name: str, shape: Shape) -> Array:
        """IFM or IFM2, less its zero point: 32-bit integers, or 64-bit ones for more than 16 bits."""
        precision = self.precision(name)
        self.allowance.hold(math.prod(shape))
        values: Array = np.empty(shape, np.int32 if precision.bits <= 16 else np.int64)
        if precision.storage is StorageMode.CHAINED:
            values[...] = self._chained(name, shape)
        else:
            feature_map = locate(name, shape, precision, self.registers)
            for piece in feature_map.pieces:
                stored = self.read(piece.box, f"the {name}").view(precision.dtype)
                values[piece.index] = stored.reshape(*stored.shape[:2], -1)
            self.inputs_in_use.append(feature_map)
        values -= self.zero_point(name)
        return values

    def check_output_bounds(self) -> None:
        """Called before the arithmetic, so that a damaged output size cannot cause a huge computation."""
        precision = self.precision("OFM")
        is_transposed = self.accelerator.is_u85 and self.registers.field("OFM_PRECISION", 11, 3)
        if precision.storage is StorageMode.TILE2X2 and not is_transposed:
            for piece in locate("OFM", self.ofm_shape(), precision, self.registers).pieces:
                self.memory.check_bounds(piece.box, "the OFM", writing=True)

    def write_output(self, values: Array, may_be_in_place: bool) -> None:
        precision = self.precision("OFM")
        values = values.astype(precision.dtype)
        if precision.storage is StorageMode.CHAINED:
            self.chain_buffers[self.registers["OFM_REGION"]] = values
            return
        height, width, depth = values.shape
        output = locate("OFM", (height, width, depth), precision, self.registers)
        for piece in output.pieces:
            self.claim(piece.box, "the OFM", writing=True)
        for feature_map in self.inputs_in_use:
            _check_apart(output, feature_map, may_be_in_place)
        for piece in output.pieces:
            self.memory.write(piece.box, values[piece.index].reshape(piece.box.shape), "the OFM")

    def _chained(self, name: str, shape: Shape) -> Array:
        number = self.registers[f"{name}_REGION"]
        if number not in self.chain_buffers:
            reason = f"the {name} is read from chain buffer {number}, never written"
            raise StreamFault(reason, FaultKind.UNWRITTEN_READ)
        values = self.chain_buffers[number]
        if values.shape != shape:
            raise DamagedStream(f"the {name} has shape {shape}, and its chain buffer {values.shape}")
        return values


def _check_apart(output: FeatureMap, source: FeatureMap, may_be_in_place: bool) -> None:
    """Hardware writes block by block, so an output may overlap an input only element on element."""
    if may_be_in_place and output.pieces == source.pieces:
        return
    for written in output.pieces:
        for read in source.pieces:
            if span := written.box.shared_with(read.box):
                if may_be_in_place and output.coincides_with(source):
                    return
                reason = f"the OFM overwrites the {source.name} in {span} while that is still being read"
                raise StreamFault(reason, FaultKind.OUTPUT_OVER_INPUT, span)


@dataclass(frozen=True)
class Window:
    """What convolution and pooling slide over the IFM."""

    size: Pair  # with dilation
    stride: Pair
    dilation: Pair
    padding: tuple[Pair, Pair]  # before and after, on each axis
    positions: Pair  # the OFM's height and width

    @classmethod
    def of(cls, registers: Registers) -> "Window":
        bits = [registers.field("KERNEL_STRIDE", bit) for bit in range(10)]
        window = cls(
            size=(registers.size("KERNEL_HEIGHT"), registers.size("KERNEL_WIDTH")),
            stride=(1 + bits[1] + 2 * bits[9], 1 + bits[0] + 2 * bits[6]),
            dilation=(1 + bits[4], 1 + bits[3]),
            padding=(
                (registers["IFM_PAD_TOP"], registers["IFM_PAD_BOTTOM"]),
                (registers["IFM_PAD_LEFT"], registers["IFM_PAD_RIGHT"]),
            ),
            positions=(registers.size("OFM_HEIGHT"), registers.size("OFM_WIDTH")),
        )
        if min(window.unpadded(0), window.unpadded(1)) < 1:
            raise DamagedStream("the padding leaves no room for the IFM")
        return window

    @property
    def taps(self) -> Pair:
        return -(-self.size[0] // self.dilation[0]), -(-self.size[1] // self.dilation[1])

    @property
    def is_padded(self) -> bool:
        return self.padding != ((0, 0), (0, 0))

    def swept(self, axis: int) -> int:
        return (self.positions[axis] - 1) * self.stride[axis] + self.size[axis]

    def unpadded(self, axis: int) -> int:
        """No register holds the IFM's height or width: they follow from the OFM's."""
        return self.swept(axis) - sum(self.padding[axis])

    def slices(self, axis: int) -> Iterator[slice]:
        """For each tap, what it sees of the padded IFM."""
        reach = self.swept(axis) - self.size[axis] + 1
        for start in range(0, self.size[axis], self.dilation[axis]):
            yield slice(start, start + reach, self.stride[axis])

    def read(self, npu: Npu, depth: int, fill: int = 0) -> Array:
        """The IFM less its zero point, upscaled and padded."""
        npu.allowance.hold(self.swept(0) * self.swept(1) * depth)
        height, width = self.unpadded(0), self.unpadded(1)
        upscale = npu.registers["IFM_UPSCALE"]
        if not upscale:
            values = npu.read_input("IFM", (height, width, depth))
        elif upscale in (_UPSCALE_BY_REPEATING, _UPSCALE_WITH_ZEROS):
            stored = npu.read_input("IFM", ((height + 1) // 2, (width + 1) // 2, depth))
            values = stored.repeat(2, axis=0).repeat(2, axis=1)[:height, :width]
            if upscale == _UPSCALE_WITH_ZEROS:
                values[1::2] = values[:, 1::2] = 0
        else:
            raise DamagedStream(f"IFM_UPSCALE has the unknown mode {upscale}")
        return self.pad(values, fill)

    def pad(self, values: Array, fill: int = 0) -> Array:
        return np.pad(values, (*self.padding, (0, 0)), constant_values=fill) if self.is_padded else values
