"""ELEMENTWISE and RESIZE, the kernel operations that use no accumulators."""

from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np

from etdrift.ethos_u.commands import Registers
from etdrift.ethos_u.errors import DamagedStream
from etdrift.ethos_u.memory import Array
from etdrift.ethos_u.npu import Npu
from etdrift.ethos_u.operations.output import (
    Scale,
    emit,
    has_global_scale,
    ofm_rounding,
    ofm_scale,
    u55_scale,
    u85_scale,
)

_UNARY: Mapping[str, Callable[[Array], Array]] = {
    "ABS": np.abs,
    "NOT": np.invert,
    "CLZ": lambda a: 32 - np.frexp(a & 0xFFFFFFFF)[1].astype(np.int64),
}
# True is all ones, so that it can serve as a mask.
_BINARY: Mapping[str, Callable[[Array, Array], Array]] = {
    "MUL": np.multiply,
    "ADD": np.add,
    "SUB": np.subtract,
    "MIN": np.minimum,
    "MAX": np.maximum,
    "CMP_EQ": lambda a, b: np.where(a == b, -1, 0),
    "CMP_NE": lambda a, b: np.where(a != b, -1, 0),
    "CMP_GE": lambda a, b: np.where(a >= b, -1, 0),
    "CMP_GT": lambda a, b: np.where(a > b, -1, 0),
    "AND": np.bitwise_and,
    "OR": np.bitwise_or,
    "XOR": np.bitwise_xor,
    "AND_NOT": lambda a, b: a & ~b,
}
_U55_SWAPPED_BIT, _U55_SCALAR_BIT, _U85_SCALAR_BIT = 6, 7, 3  # in a broadcast register
_FRACTION_BITS = 16  # of a RESIZE's result, which OFM_SCALE shifts out


def elementwise(npu: Npu, mode: str) -> None:
    """The families share the arithmetic, and differ in how operands are fetched and scaled."""
    fetch = _u85_operands if npu.accelerator.is_u85 else _u55_operands
    operands = fetch(npu, mode)
    values = _UNARY[mode](*operands) if mode in _UNARY else _binary(npu, mode, *operands)
    if has_global_scale(npu.registers):
        scale = ofm_scale(npu)
        only_shifts = mode == "MUL" and npu.precision("IFM").bits == 32
        values = (replace(scale, multiplier=1) if only_shifts else scale).apply(values)
    emit(npu, np.broadcast_to(values, npu.ofm_shape()), may_be_in_place=True)


def _binary(npu: Npu, mode: str, a: Array, b: Array) -> Array:
    if mode in _BINARY:
        return _BINARY[mode](a, b)
    if mode == "DIV":
        if not b.all():
            npu.refuse_values("a division by zero")
        return np.asarray(np.sign(a) * np.sign(b) * (np.abs(a) // np.maximum(np.abs(b), 1)))
    if b.min() < 0 or b.max() > 31:
        npu.refuse_values("a shift by less than 0 or more than 31 bits")
    a, b = np.broadcast_arrays(a, b & 31)
    if mode == "SHL":
        return np.asarray(a << b)
    if mode == "LSR":
        return np.asarray((a & (1 << min(32, npu.precision("IFM").bits)) - 1) >> b)
    return Scale(1, b, ofm_rounding(npu)).apply(a)


def _operand(npu: Npu, name: str, broadcast: int) -> Array:
    """Bits 0 to 2 of `broadcast` say that its height, width or depth is 1."""
    height, width, depth = (1 if broadcast >> axis & 1 else size for axis, size in enumerate(npu.ofm_shape()))
    return npu.read_input(name, (height, width, depth)).astype(np.int64, copy=False)


def _scalar(npu: Npu, name: str, register: str, bits: int) -> Array:
    value = npu.registers.number(register, bits, npu.precision(name).signed)
    return np.full((1, 1, 1), value - npu.zero_point(name), np.int64)


def _u85_operands(npu: Npu, mode: str) -> list[Array]:
    operands = []
    for name in ("IFM",) if mode in _UNARY else ("IFM", "IFM2"):
        broadcast = npu.registers[f"{name}_BROADCAST"]
        is_scalar = broadcast >> _U85_SCALAR_BIT & 1
        values = _scalar(npu, name, "SCALAR", 32) if is_scalar else _operand(npu, name, broadcast)
        operands.append(u85_scale(npu.registers, f"{name}_SCALE").apply(values))
    return operands


def _u55_operands(npu: Npu, mode: str) -> list[Array]:
    a = _operand(npu, "IFM", 0)
    if mode in _UNARY:
        return [a]
    broadcast = npu.registers["IFM2_BROADCAST"]
    is_scalar = broadcast >> _U55_SCALAR_BIT & 1
    b = _scalar(npu, "IFM2", "IFM2_SCALAR", 16) if is_scalar else _operand(npu, "IFM2", broadcast)
    if broadcast >> _U55_SWAPPED_BIT & 1:
        a, b = b, a
    return _u55_summands(npu, a, b) if mode in ("ADD", "SUB") else [a, b]


def u55_multipliers(registers: Registers) -> tuple[int, int]:
    return registers.field("OPA_SCALE", 0, 16), registers.field("OPB_SCALE", 0, 16)


def _u55_summands(npu: Npu, a: Array, b: Array) -> list[Array]:
    """Both get a 16-bit multiplier, or one gets a whole scale and the other a fixed shift."""
    registers, bits = npu.registers, npu.precision("IFM").bits
    scaled_operand = registers.field("IFM_PRECISION", 8, 2)
    if scaled_operand == 3:
        raise DamagedStream("IFM_PRECISION has an unknown scale mode")
    if not scaled_operand:
        multipliers = u55_multipliers(registers)
        return [a * multipliers[0], b * multipliers[1]]
    headroom = 20 if bits == 8 else 15
    scale = replace(u55_scale(registers, "OPA_SCALE", "IFM_PRECISION"), implied_left_shift=headroom)
    return [scale.apply(a), b << headroom - 1] if scaled_operand == 1 else [a << headroom - 1, scale.apply(b)]


def resize(npu: Npu, mode: str) -> None:
    """Only a U85 has it. Its coordinates are those of TOSA's RESIZE."""
    height, _, depth = npu.ofm_shape()
    ifm_height, ifm_width = npu.registers.size("KERNEL_HEIGHT"), npu.registers.size("KERNEL_WIDTH")
    npu.check_output_bounds()
    npu.allowance.hold(height * ifm_width * depth)
    values = npu.read_input("IFM", (ifm_height, ifm_width, depth)).astype(np.int64)
    for axis in (0, 1):
        values = _resampled(npu, mode, values, axis)
    emit(npu, ofm_scale(npu).apply(values << _FRACTION_BITS), may_be_in_place=False)


def _resampled(npu: Npu, mode: str, values: Array, axis: int) -> Array:
    """Each output along the axis lies `distance / unit` of the way from one input to the next."""
    registers, name = npu.registers, ("RESIZE_Y", "RESIZE_X")[axis]
    unit = registers.size(f"{name}_SCALE_N")
    step = registers.field(name, 32, 4) * unit + registers.field(name, 0, 11)
    positions = np.arange(npu.ofm_shape()[axis]) * step + registers.number(f"{name}_OFFSET", 12)
    index, distance = np.divmod(positions, unit)
    before, after = values.take(index, axis, mode="clip"), values.take(index + 1, axis, mode="clip")
    distance = distance.reshape((-1, 1, 1) if axis == 0 else (-1, 1))
    if mode == "BILINEAR":
        return np.asarray(before * (unit - distance) + after * distance)
    return np.where(2 * distance >= unit, after, before)
