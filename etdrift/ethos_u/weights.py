"""Reads an operation's weights, biases and scales from simulated memory, where a DMA may have put them.

A stream has its weights in the order in which the hardware consumes them. An order gives each one's flat
position in (tap, IFM channel, OFM channel), which is negative for the zeros that fill up a block.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from enum import Enum, auto
from itertools import product

import numpy as np

from etdrift.ethos_u.allowance import Allowance
from etdrift.ethos_u.blob import Accelerator
from etdrift.ethos_u.errors import DamagedStream, Unsupported
from etdrift.ethos_u.memory import Array, Box
from etdrift.ethos_u.npu import Npu, Window
from etdrift.ethos_u.operations.output import Scale, ofm_rounding
from etdrift.ethos_u.weight_codecs import decode_fast, decode_standard

_FILL = -(1 << 40)  # stays negative whatever is added to it
_SUBKERNEL = 8  # a dilated kernel is worked through in squares of this size
_U85_INTERLEAVE = 4  # channels that a stream takes in its turn
_RECORD_BYTES = 10
_MOST_WEIGHTS_PER_BYTE = 64  # a run of zeros takes a bit for every eight
_STEPS_PER_BYTE, _STEPS_PER_WEIGHT = 8192, 256  # for the allowance: decoding at its slowest
# By MAC count, then by the microblock's code in ACC_FORMAT: 1x1, 1x2, 1x4, 2x2, 2x4, 4x4.
_U85_MICROBLOCK_DEPTHS = {
    128: {0: 16, 1: 8},
    256: {1: 16, 2: 8, 3: 8},
    512: {2: 16, 3: 16},
    1024: {2: 32, 3: 32, 4: 16},
    2048: {2: 64, 3: 64, 5: 16},
}


class Traversal(Enum):
    DEPTH_FIRST = auto()
    PART_KERNEL = auto()
    DEPTHWISE = auto()


@dataclass(frozen=True)
class Layout:
    traversal: Traversal
    kernel: tuple[int, int]  # in taps, without dilation; these pairs are all (y, x)
    stride: tuple[int, int]
    dilation: tuple[int, int]
    ifm_depth: int  # 1 if depthwise
    ofm_depth: int
    ifm_bits: int
    ofm_block_depth: int
    ofm_microblock_depth: int
    sparse: bool = False

    @property
    def shape(self) -> tuple[int, int, int, int]:
        return *self.kernel, self.ifm_depth, self.ofm_depth

    def subkernels(self, axis: int) -> list[range]:
        return _blocks(self.kernel[axis], _SUBKERNEL // self.dilation[axis])

    def positions(self, taps: Array, inputs: Array, outputs: Array) -> Array:
        """The three broadcast against each other, and their axes are the hardware's nested loops."""
        tap_part = np.where(taps >= 0, taps * self.ifm_depth * self.ofm_depth, _FILL)
        input_part = np.where(inputs < self.ifm_depth, inputs * self.ofm_depth, _FILL)
        return np.ravel(tap_part + input_part + np.where(outputs < self.ofm_depth, outputs, _FILL))


def load_weights(npu: Npu, window: Window, depthwise: bool) -> Array:
    """As (kernel y, kernel x, IFM channel, OFM channel), in floats for the sake of fast matrix products."""
    accelerator = npu.accelerator
    layout = _layout(npu, window, depthwise)
    fast = accelerator.is_u85 and bool(npu.registers.field("WEIGHT_FORMAT", 0))
    if fast and depthwise:
        raise Unsupported("depthwise weights in the fast format")
    streams = tuple(
        _stream(npu, "WEIGHT", number, "the weight stream")
        for number in range(1 if fast else accelerator.weight_streams)
    )
    key = (layout, fast, streams)
    if key not in npu.decoded_weights:
        npu.decoded_weights[key] = _decode(streams, layout, fast, accelerator, npu.allowance)
    return npu.decoded_weights[key]


def load_channel_scales(npu: Npu, depth: int) -> tuple[Array, Scale]:
    """The biases and the scales, from a record for each output channel."""
    accelerator, registers = npu.accelerator, npu.registers
    streams = 1 if accelerator.is_u85 else min(accelerator.weight_streams, depth)
    records = np.empty((depth, _RECORD_BYTES), np.uint8)
    for number in range(streams):
        data, own = _stream(npu, "SCALE", number, "the scale stream"), records[number::streams]
        if len(data) < own.size:
            raise DamagedStream(f"the scale stream has {len(data)} bytes, and {len(own)} channels need more")
        own[...] = np.frombuffer(data, np.uint8, own.size).reshape(own.shape)
    if accelerator.is_u85:
        bias_end, multiplier_end = 6 if registers.field("ACC_FORMAT", 0, 2) else 4, 8
    else:
        bias_end, multiplier_end = 5, 9
    spare_bits = 64 - 8 * bias_end
    biases = _little_endian(records[:, :bias_end]) << spare_bits >> spare_bits
    multipliers = _little_endian(records[:, bias_end:multiplier_end])
    return biases, Scale(multipliers, records[:, multiplier_end] & 63, ofm_rounding(npu))


def _little_endian(columns: Array) -> Array:
    return np.asarray(columns @ (1 << 8 * np.arange(columns.shape[1], dtype=np.int64)))


def _stream(npu: Npu, kind: str, number: int, what: str) -> bytes:
    name, registers = f"{kind}{number or ''}", npu.registers
    length = registers.field(f"{name}_LENGTH", 0, 32)
    if not length:
        return b""
    return npu.read(
        Box.of_bytes(registers[f"{kind}_REGION"], registers[f"{name}_BASE"], length), what
    ).tobytes()


def _layout(npu: Npu, window: Window, depthwise: bool) -> Layout:
    registers, accelerator = npu.registers, npu.accelerator
    if depthwise:
        traversal = Traversal.DEPTHWISE
    else:
        traversal = Traversal.PART_KERNEL if registers.field("KERNEL_STRIDE", 2) else Traversal.DEPTH_FIRST
    if accelerator.is_u85:
        microblock_depth = _U85_MICROBLOCK_DEPTHS[accelerator.macs].get(registers.field("ACC_FORMAT", 8, 3))
        if microblock_depth is None:
            raise DamagedStream(f"ACC_FORMAT names a microblock that an {accelerator.name} does not have")
    else:
        microblock_depth = 4 if accelerator.macs == 32 else 8
    return Layout(
        traversal,
        window.taps,
        window.stride,
        window.dilation,
        ifm_depth=1 if depthwise else registers.size("IFM_DEPTH"),
        ofm_depth=registers.size("OFM_DEPTH"),
        ifm_bits=npu.precision("IFM").bits,
        ofm_block_depth=registers.size("OFM_BLK_DEPTH"),
        ofm_microblock_depth=microblock_depth,
        sparse=accelerator.is_u85 and not depthwise and bool(registers.field("WEIGHT_FORMAT", 4)),
    )


def _decode(
    streams: tuple[bytes, ...], layout: Layout, fast: bool, accelerator: Accelerator, allowance: Allowance
) -> Array:
    count, available = math.prod(layout.shape), sum(map(len, streams))
    if count > available * _MOST_WEIGHTS_PER_BYTE:
        raise DamagedStream(f"{available} bytes cannot hold weights of shape {layout.shape}")
    allowance.hold(count, "a weight tensor")
    allowance.spend(_STEPS_PER_BYTE * available)
    weights = np.zeros(count, np.float32)
    for number, stream in enumerate(streams):
        room = _Room(len(stream), allowance)
        if fast:
            order = _u85_fast_order(layout, accelerator, room)
        elif accelerator.is_u85:
            order = room.order(layout, _u85_blocks(layout, number, accelerator))
        else:
            order = room.order(layout, _u55_blocks(layout, number, len(streams)))
        values = (decode_fast if fast else decode_standard)(stream, len(order))
        used = order >= 0
        if values[~used].any():
            raise DamagedStream("the weight stream has a weight where a block is filled up with zeros")
        weights[order[used]] = values[used]
    return weights.reshape(layout.shape)


@dataclass(frozen=True)
class _Loops:
    ifm_block: int
    input_group: int
    input_step: int
    tap_multiple: int


_Block = tuple[Array, Array, Array]  # the arguments of `Layout.positions`


@dataclass
class _Room:
    """Holds an order to its stream's size. The zeros that fill up blocks can be thousands for each weight."""

    stream_bytes: int
    allowance: Allowance
    taken: int = 0

    def order(self, layout: Layout, blocks: Iterable[_Block]) -> Array:
        parts = [np.empty(0, np.int64)]
        for block in blocks:
            size = math.prod(axis.size for axis in block)
            self.taken += size
            if self.taken > self.stream_bytes * _MOST_WEIGHTS_PER_BYTE:
                raise DamagedStream(f"{self.stream_bytes} bytes cannot hold weights of shape {layout.shape}")
            self.allowance.limit(self.taken, "a weight tensor")
            self.allowance.spend(_STEPS_PER_WEIGHT * size)
            parts.append(layout.positions(*block))
        return np.concatenate(parts)


def _block(loops: _Loops, taps: Array, outputs: Array, inputs: range) -> _Block:
    """Outermost first: group of inputs, microblock of outputs, tap, step of inputs, output, input."""
    groups = -(-len(inputs) // loops.input_group)
    channels = np.arange(groups * loops.input_group).reshape(groups, 1, 1, -1, 1, loops.input_step)
    channels += inputs.start
    return taps[:, None, None, None], channels, outputs[:, None, None, :, None]


def _filled(taps: list[int], multiple: int) -> Array:
    return np.array(taps + [-1] * (-len(taps) % multiple))


def _blocks(depth: int, block_depth: int) -> list[range]:
    return [range(start, min(start + block_depth, depth)) for start in range(0, depth, block_depth)]


def _microblocks(block: range, depth: int) -> Array:
    return block.start + np.arange(-(-len(block) // depth) * depth).reshape(-1, depth)


def _u55_blocks(layout: Layout, core: int, cores: int) -> Iterator[_Block]:
    """With two cores, each has every second output channel."""
    if layout.traversal is Traversal.DEPTHWISE:
        loops = _Loops(1, 1, 1, 4)
    elif layout.traversal is Traversal.PART_KERNEL:
        loops = _Loops(16, 8, 8, 2 if layout.ifm_bits == 16 else 4)
    else:
        loops = _Loops(16, 16, 8, 1) if layout.ifm_bits == 16 else _Loops(32, 32, 8, 1)
    subkernels = [
        _filled([y * layout.kernel[1] + x for y in rows for x in columns], loops.tap_multiple)
        for rows, columns in product(layout.subkernels(0), layout.subkernels(1))
    ]
    own_channels = len(range(core, layout.ofm_depth, cores))
    own_block_depth = max(1, len(range(core, layout.ofm_block_depth, cores)))
    for block in _blocks(own_channels, own_block_depth):
        outputs = _microblocks(block, layout.ofm_microblock_depth) * cores + core
        for inputs, taps in product(_blocks(layout.ifm_depth, loops.ifm_block), subkernels):
            yield _block(loops, taps, outputs, inputs)


def _u85_loops(layout: Layout, macs: int) -> _Loops:
    wide, step = layout.ifm_bits == 16, 16 if layout.sparse else 8
    if layout.traversal is Traversal.DEPTHWISE:
        return _Loops(1, 1, 1, 10)
    if layout.traversal is Traversal.PART_KERNEL:
        return _Loops(16, 8 if wide and not layout.sparse else 16, step, 10 if wide or layout.sparse else 5)
    # The depth of an IFM block is in no register.
    if layout.sparse:
        depth = 64 if wide else 128
    else:
        depth = 32 if macs <= 256 and layout.ofm_microblock_depth == 16 else 64
    return _Loops(depth, depth, step, 1)


def _u85_taps(layout: Layout, rows: range, columns: range, multiple: int, macs: int) -> Array:
    """The kernel's taps, grouped by their offset within the stride. Every second row runs backwards."""
    stride_y, stride_x = (1, 1) if layout.traversal is Traversal.DEPTH_FIRST else layout.stride
    taps = [
        y * layout.kernel[1] + x
        for phase_y, phase_x in product(range(stride_y), range(stride_x))
        for row, y in enumerate(rows[phase_y::stride_y])
        for x in columns[phase_x::stride_x][:: -1 if row % 2 else 1]
    ]
    filled = _filled(taps, multiple)
    if layout.traversal is not Traversal.DEPTHWISE:
        return filled
    gap = 0 if layout.ifm_bits == 8 and macs <= 256 else 2 if macs <= 512 else 6
    return np.pad(filled.reshape(-1, multiple), ((0, 0), (0, gap)), constant_values=-1).ravel()


def _u85_blocks(layout: Layout, stream: int, accelerator: Accelerator) -> Iterator[_Block]:
    loops = _u85_loops(layout, accelerator.macs)
    subkernels = [
        _u85_taps(layout, rows, columns, loops.tap_multiple, accelerator.macs)
        for columns, rows in product(layout.subkernels(1), layout.subkernels(0))
    ]
    own = np.arange(layout.ofm_microblock_depth) // _U85_INTERLEAVE % accelerator.weight_streams == stream
    ifm_blocks = _blocks(layout.ifm_depth, loops.ifm_block)
    for block in _blocks(layout.ofm_depth, layout.ofm_block_depth):
        outputs = _microblocks(block, layout.ofm_microblock_depth)[:, own]
        for inputs, taps in product(ifm_blocks, subkernels):
            yield _block(loops, taps, outputs, inputs)
        ifm_blocks.reverse()  # the block that is still in the NPU comes first


def _u85_fast_order(layout: Layout, accelerator: Accelerator, room: _Room) -> Array:
    """The fast format has one stream, in which the standard format's streams take turns."""
    loops, streams = _u85_loops(layout, accelerator.macs), accelerator.weight_streams
    turn = layout.ofm_microblock_depth * loops.input_group * loops.tap_multiple // streams
    orders = (room.order(layout, _u85_blocks(layout, stream, accelerator)) for stream in range(streams))
    turns = [order.reshape(-1, turn) for order in orders]
    return np.ravel(np.stack(turns, axis=1))
