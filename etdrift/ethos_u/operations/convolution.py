"""CONV, DEPTHWISE and POOL, which slide a window over the IFM and combine its values in accumulators."""

import math

import numpy as np

from etdrift.ethos_u.commands import Registers
from etdrift.ethos_u.errors import DamagedStream, FaultKind, StreamFault, Unsupported
from etdrift.ethos_u.memory import Array
from etdrift.ethos_u.npu import Npu, Window
from etdrift.ethos_u.operations.output import emit, has_global_scale, ofm_scale
from etdrift.ethos_u.weights import load_channel_scales, load_weights

_RESET, _KEEP, _FROM_IFM2 = range(3)
_HELD_BACK_BIT = 6
_EXACT_IN_FLOAT32 = 1 << 24
# For the allowance: a call of NumPy, and how many multiply-adds of a matrix product make one step.
_STEPS_PER_TAP, _MACS_PER_STEP = 4096, 16
_BEYOND_16_BITS = 1 << 30  # pads a maximum or a minimum
ARGMAX_INDEX_SHIFT = 16  # the value lies below the index, and OFM_SCALE shifts it out


def convolve(npu: Npu, mode: str, depthwise: bool = False) -> None:
    accumulate(npu, _matrix_product(npu) if mode == "MATMUL" else _sums(npu, depthwise))


def _sums(npu: Npu, depthwise: bool) -> Array:
    window = Window.of(npu.registers)
    weights = load_weights(npu, window, depthwise)
    ifm = window.read(npu, npu.registers.size("OFM_DEPTH" if depthwise else "IFM_DEPTH"))
    positions, depths = math.prod(window.positions), ifm.shape[2] + weights.shape[3]
    npu.allowance.spend(math.prod(window.taps) * (_STEPS_PER_TAP + positions * depths))
    npu.allowance.spend(positions * weights.size // _MACS_PER_STEP)
    # NumPy multiplies integer matrices slowly. Floats are exact while no partial sum outgrows the mantissa.
    largest_sum = max(ifm.max(), -ifm.min()) * np.abs(weights).sum(axis=(0, 1, 2), dtype=np.float64).max()
    dtype = np.float32 if largest_sum < _EXACT_IN_FLOAT32 else np.float64
    ifm, weights = ifm.astype(dtype), weights.astype(dtype, copy=False)
    sums: Array = np.zeros(npu.ofm_shape(), dtype)
    for y, rows in enumerate(window.slices(0)):
        for x, columns in enumerate(window.slices(1)):
            seen = ifm[rows, columns]
            if depthwise:
                sums += seen * weights[y, x]
            else:
                sums += (seen.reshape(-1, ifm.shape[2]) @ weights[y, x]).reshape(sums.shape)
    return sums.astype(np.int64)


def _matrix_product(npu: Npu) -> Array:
    """The height is the batch. IFM2 holds the right matrix transposed, a row for each output channel."""
    height, width, depth = npu.ofm_shape()
    inner = npu.registers.size("IFM_DEPTH")
    left = npu.read_input("IFM", (height, width, inner)).astype(np.float64)
    right = npu.read_input("IFM2", (height, depth, inner)).astype(np.float64)
    npu.allowance.spend(left.size * depth // _MACS_PER_STEP)
    return np.asarray(left @ right.transpose(0, 2, 1)).astype(np.int64)


def pool(npu: Npu, mode: str) -> None:
    """With a 1x1 window it also serves as a copy, a transpose, a rescale or a table lookup."""
    shape = npu.ofm_shape()
    if mode == "NONE":  # passes on what the accumulators start from
        accumulate(npu, np.zeros(shape, np.int64), may_be_in_place=True)
        return
    window = Window.of(npu.registers)
    pointwise = window.size == (1, 1)
    for taps, width in zip(window.taps, (window.swept(1), shape[1]), strict=True):
        npu.allowance.spend(taps * (_STEPS_PER_TAP + shape[0] * width * shape[2]))
    if mode == "REDUCE_SUM":
        if shape[2] != 1:
            raise DamagedStream(f"a sum over the channels has an OFM of depth {shape[2]}")
        ifm = window.read(npu, npu.registers.size("IFM_DEPTH"))
        accumulate(npu, _reduce(window, ifm.sum(axis=2, keepdims=True), np.add), may_be_in_place=pointwise)
    elif mode in ("MAX", "MIN"):
        choose, fill = (np.maximum, -_BEYOND_16_BITS) if mode == "MAX" else (np.minimum, _BEYOND_16_BITS)
        # A U55 or U65 has no per-channel records for a maximum.
        scaled = npu.accelerator.is_u85 or has_global_scale(npu.registers)
        accumulate(npu, _reduce(window, window.read(npu, shape[2], fill), choose), choose, pointwise, scaled)
    elif mode in ("ARGMAX_X", "ARGMAX_Y"):
        ifm, axis = window.read(npu, shape[2]), int(mode == "ARGMAX_X")
        seen = ifm[:, :: window.stride[1]] if axis == 0 else ifm[:: window.stride[0]]
        accumulate(npu, seen.argmax(axis=axis, keepdims=True) << ARGMAX_INDEX_SHIFT)
    else:
        sums = _reduce(window, window.read(npu, shape[2]).astype(np.int64), np.add)
        # Without padding, a U55 or U65 leaves the division to OFM_SCALE. Any other average ignores that.
        divides = mode == "AVERAGE" and (npu.accelerator.is_u85 or window.is_padded)
        accumulate(npu, _averages(window, sums) if divides else sums, np.add, pointwise, scaled=not divides)


def _reduce(window: Window, padded: Array, combine: np.ufunc) -> Array:
    """Down the columns, then along the rows."""
    values = padded
    for axis in (0, 1):
        first, *others = (values[part] if axis == 0 else values[:, part] for part in window.slices(axis))
        values = first.copy()
        for seen in others:
            combine(values, seen, out=values)
    return values


def _averages(window: Window, sums: Array) -> Array:
    """Over the elements that are not padding, with ties away from zero."""
    inside = window.pad(np.ones((window.unpadded(0), window.unpadded(1), 1), np.int64))
    counts = _reduce(window, inside, np.add)
    if not counts.all():
        raise Unsupported("an average over nothing but padding")
    return np.asarray(np.sign(sums) * ((2 * np.abs(sums) + counts) // (2 * counts)))


def accumulate(
    npu: Npu, sums: Array, combine: np.ufunc = np.add, may_be_in_place: bool = False, scaled: bool = True
) -> None:
    """A U85 can start from IFM2 or from the last operation's accumulators, and need not emit its own."""
    if npu.accelerator.is_u85:
        if (start := _starting_values(npu)) is not None:
            sums = combine(sums, start, dtype=np.int64)
        npu.accumulators = sums
    limit = 1 << accumulator_bits(npu.registers, npu.accelerator.is_u85) - 1
    if sums.min() < -limit or sums.max() >= limit:
        npu.refuse_values("a sum that overflows the accumulators")
    if not (npu.accelerator.is_u85 and npu.registers.field("ACC_FORMAT", _HELD_BACK_BIT)):
        emit(npu, _scaled(npu, sums) if scaled else sums, may_be_in_place)


def accumulator_bits(registers: Registers, is_u85: bool) -> int:
    """Only the U55's and U65's floating-point accumulators have 16."""
    widths, code = (32, 48) if is_u85 else (32, 40, 16), registers.field("ACC_FORMAT", 0, 2)
    if code >= len(widths):
        raise DamagedStream(f"ACC_FORMAT has the unknown format {code}")
    return widths[code]


def starts_afresh(registers: Registers) -> bool:
    """Whether a U85 resets the accumulators first. The other families always do."""
    return registers.field("ACC_FORMAT", 4, 2) == _RESET


def _starting_values(npu: Npu) -> Array | None:
    source = npu.registers.field("ACC_FORMAT", 4, 2)
    if source == _RESET:
        return None
    if source == _FROM_IFM2:
        return npu.read_input("IFM2", npu.ofm_shape())
    if source != _KEEP:
        raise DamagedStream("ACC_FORMAT has an unknown source of accumulators")
    if npu.accumulators is None:
        raise StreamFault("it keeps accumulators that were never written", FaultKind.UNWRITTEN_READ)
    if npu.accumulators.shape != npu.ofm_shape():
        raise Unsupported("accumulators that are kept from an operation of another shape")
    return npu.accumulators


def _scaled(npu: Npu, sums: Array) -> Array:
    if has_global_scale(npu.registers):
        return ofm_scale(npu).apply(sums)
    biases, scale = load_channel_scales(npu, sums.shape[2])
    return scale.apply(sums + biases)
