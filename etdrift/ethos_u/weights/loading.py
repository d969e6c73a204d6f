"""Reads an operation's weights, biases and scales from simulated memory, where a DMA may have put them."""

import math

import numpy as np

from etdrift.ethos_u.accelerators import Accelerator
from etdrift.ethos_u.errors import DamagedStream, Unsupported
from etdrift.ethos_u.memory import Array, Box
from etdrift.ethos_u.npu import Npu
from etdrift.ethos_u.scaling import Scale, ofm_scale, u55_rounding
from etdrift.ethos_u.weights.codecs import decode_fast, decode_standard
from etdrift.ethos_u.weights.order import Layout, Traversal, u55_order, u85_fast_order, u85_order
from etdrift.ethos_u.window import Window

_RECORD_BYTES = 10
_MOST_WEIGHTS_PER_BYTE = 64  # a run of zeros takes a bit for every eight
_MOST_WEIGHTS = 1 << 26  # of one operation; keeps a damaged size from taking all memory
# By MAC count, then by the microblock's code in ACC_FORMAT: 1x1, 1x2, 1x4, 2x2, 2x4, 4x4.
_U85_MICROBLOCK_DEPTHS = {
    128: {0: 16, 1: 8},
    256: {1: 16, 2: 8, 3: 8},
    512: {2: 16, 3: 16},
    1024: {2: 32, 3: 32, 4: 16},
    2048: {2: 64, 3: 64, 5: 16},
}


def load_weights(npu: Npu, window: Window, depthwise: bool) -> Array:
    """As (kernel y, kernel x, IFM channel, OFM channel), in floats for the sake of fast matrix products."""
    accelerator = npu.accelerator
    layout = _layout(npu, window, depthwise)
    fast = accelerator.is_u85 and bool(npu.registers.field("WEIGHT_FORMAT", 0))
    streams = tuple(
        _stream(npu, "WEIGHT", number, "the weight stream")
        for number in range(1 if fast else accelerator.weight_streams)
    )
    key = (layout, fast, streams)
    if key not in npu.decoded_weights:
        npu.decoded_weights[key] = _decode(streams, layout, fast, accelerator)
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
        rounding = ofm_scale(registers, is_u85=True).rounding
    else:
        bias_end, multiplier_end = 5, 9
        rounding = u55_rounding(registers, "OFM_PRECISION")
    spare_bits = 64 - 8 * bias_end
    biases = _little_endian(records[:, :bias_end]) << spare_bits >> spare_bits
    multipliers = _little_endian(records[:, bias_end:multiplier_end])
    return biases, Scale(multipliers, records[:, multiplier_end] & 63, rounding)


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


def _decode(streams: tuple[bytes, ...], layout: Layout, fast: bool, accelerator: Accelerator) -> Array:
    count, available = math.prod(layout.shape), sum(map(len, streams))
    if count > available * _MOST_WEIGHTS_PER_BYTE:
        raise DamagedStream(f"{available} bytes cannot hold weights of shape {layout.shape}")
    if count > _MOST_WEIGHTS:
        raise Unsupported(f"an operation with more than {_MOST_WEIGHTS} weights")
    weights = np.zeros(count, np.float32)
    for number, stream in enumerate(streams):
        if fast:
            order = u85_fast_order(layout, accelerator)
        elif accelerator.is_u85:
            order = u85_order(layout, number, accelerator)
        else:
            order = u55_order(layout, number, len(streams))
        values = (decode_fast if fast else decode_standard)(stream, len(order))
        used = order >= 0
        if values[~used].any():
            raise DamagedStream("the weight stream has a weight where a block is filled up with zeros")
        weights[order[used]] = values[used]
    return weights.reshape(layout.shape)
