"""The last stage of every kernel operation: scale, zero point, clamp, lookup table, and the write."""

from dataclasses import dataclass
from enum import Enum

import numpy as np

from etdrift.ethos_u.blob import TABLE_BYTES
from etdrift.ethos_u.commands import Registers
from etdrift.ethos_u.errors import DamagedStream, Region, Unsupported
from etdrift.ethos_u.memory import Array, Box
from etdrift.ethos_u.npu import Npu

_U55_FIRST_TABLE = 16
_U55_TABLE_SLOT_BYTES = 256
_U55_FORCED_TYPES = {2: "<u1", 3: "<i1", 5: "<i2"}  # by the clip range in ACTIVATION
U55_BUILT_IN, U85_BUILT_IN = (3, 4), (10, 11)  # tanh and sigmoid
# By the function in ACTIVATION: the types of the index and of the result.
_U85_TABLES = {1: ("<u1", "<u1"), 4: ("<i1", "<i1"), 5: ("<i1", "<i2"), 7: ("<i1", "<i4")}
_U85_TABLES |= {8: ("<i2", "<i2"), 9: ("<i2", "<i4")}
_BEYOND_ANY_OUTPUT = 1 << 62
_MOST_WIDE_PRODUCTS = 1 << 18  # these are Python's integers, which are large and slow
_U85_TRANSPOSES = {0: (0, 1, 2), 1: (1, 0, 2), 2: (0, 2, 1), 3: (1, 2, 0), 6: (2, 0, 1), 7: (2, 1, 0)}
_INTERPOLATED_BITS = 7  # a 16-bit table has 512 segments


@dataclass(frozen=True)
class _Activation:
    dtype: str  # of the values before any table
    clamps: bool
    table_address: int | None = None
    table_result: str = ""


def emit(npu: Npu, scaled: Array, may_be_in_place: bool) -> None:
    activation = _u85_activation(npu) if npu.accelerator.is_u85 else _u55_activation(npu)
    # A U55 or U65 adds none to a 32-bit result, which is also the only kind that it does not clamp.
    zero_point = npu.zero_point("OFM") if npu.accelerator.is_u85 or activation.clamps else 0
    values = _narrowed(npu, np.add(scaled, zero_point, dtype=np.int64), activation)
    if activation.table_address is not None:
        values = _look_up(npu, values, activation.table_address, np.dtype(activation.table_result))
    elif npu.accelerator.tables_share_banks:
        npu.tables_at_risk = True
    if npu.accelerator.is_u85 and npu.registers.field("OFM_PRECISION", 9, 5):
        values, may_be_in_place = _rearranged(npu, values), False
    npu.write_output(values, may_be_in_place)


def _u55_activation(npu: Npu) -> _Activation:
    function, clip_range = npu.registers.field("ACTIVATION", 0, 5), npu.registers.field("ACTIVATION", 12, 3)
    slot = function - _U55_FIRST_TABLE
    if (function and slot not in range(8)) or (clip_range and clip_range not in _U55_FORCED_TYPES):
        raise DamagedStream("ACTIVATION has an unknown function or clip range")
    ofm = npu.precision("OFM")
    dtype = _U55_FORCED_TYPES.get(clip_range, ofm.dtype)
    clamps = bool(clip_range) or ofm.bits <= 16
    if not function:
        return _Activation(dtype, clamps)
    address = npu.accelerator.shram_bytes - TABLE_BYTES + slot * _U55_TABLE_SLOT_BYTES
    return _Activation(dtype, clamps, address, ofm.dtype)


def _u85_activation(npu: Npu) -> _Activation:
    function, clamps = npu.registers.field("ACTIVATION", 0, 5), not npu.registers.field("ACTIVATION", 12)
    if not function:
        return _Activation(npu.precision("OFM").dtype, clamps)
    if function not in _U85_TABLES:
        raise DamagedStream(f"ACTIVATION has the unknown function {function}")
    index, result = _U85_TABLES[function]
    table_bytes = 2048 if index == "<i2" else 256 * np.dtype(result).itemsize
    return _Activation(index, clamps, npu.registers.field("ACTIVATION", 5, 3) * table_bytes, result)


def _narrowed(npu: Npu, values: Array, activation: _Activation) -> Array:
    limits = np.iinfo(activation.dtype)
    if activation.clamps:
        low, high = (npu.registers.number(f"ACTIVATION_{end}", 16, limits.min < 0) for end in ("MIN", "MAX"))
        if limits.bits > 16 and high < low:  # the upper limit of a wide type may use all 16 bits
            high &= 0xFFFF
        np.maximum(values, max(low, limits.min), out=values)
        np.minimum(values, min(high, limits.max), out=values)
    elif limits.bits == 32 and (values.min() < limits.min or values.max() > limits.max):
        npu.refuse_values("a result that overflows 32 bits")
    return values.astype(activation.dtype)  # without a clamp, a narrow type keeps the low bits


def _look_up(npu: Npu, values: Array, address: int, result: np.dtype[np.generic]) -> Array:
    if values.itemsize > 2 or (values.itemsize == 2 and (values.dtype.kind == "u" or result.itemsize == 1)):
        raise Unsupported(f"a table from {values.dtype} to {result}")
    index = values.astype(np.int32) - np.iinfo(values.dtype).min
    if values.itemsize == 1:
        box = Box(Region.SHRAM, address, (256,), (result.itemsize,), result.itemsize)
        return np.asarray(_table(npu, box).view(result)[index])
    bases, slopes = _table(npu, Box(Region.SHRAM, address, (2, 512), (2, 4), 2)).astype(np.int32)
    segment, fraction = np.divmod(index, 1 << _INTERPOLATED_BITS)
    precise: Array = (bases[segment] << _INTERPOLATED_BITS) + slopes[segment] * fraction
    return precise if result.itemsize > 2 else (precise + 64) >> _INTERPOLATED_BITS


def _table(npu: Npu, box: Box) -> Array:
    table = npu.read(box, "the lookup table")
    if npu.tables_at_risk:
        npu.refuse_values("a table that is kept in SHRAM across an operation whose buffers share its banks")
    return table


def _rearranged(npu: Npu, values: Array) -> Array:
    reverse = npu.registers.field("OFM_PRECISION", 9, 2)
    transpose = npu.registers.field("OFM_PRECISION", 11, 3)
    if transpose not in _U85_TRANSPOSES:
        raise DamagedStream(f"OFM_PRECISION has the unknown transposition {transpose}")
    return np.flip(values, reverse - 1) if reverse else values.transpose(_U85_TRANSPOSES[transpose])


class RoundingMode(Enum):
    """By its code on a U85."""

    DOUBLE = 0  # first at bit 31, then at the shift, as in TOSA's DOUBLE_ROUND
    NATURAL = 1  # half up
    DOUBLE_ASYMMETRIC = 2
    SYMMETRIC = 3
    TRUNCATE_TO_ZERO = 4
    TRUNCATE_TO_LOWER = 5


IMPLEMENTED_ROUNDINGS = (RoundingMode.DOUBLE, RoundingMode.NATURAL, RoundingMode.TRUNCATE_TO_LOWER)
_U55_ROUNDINGS = (RoundingMode.DOUBLE, RoundingMode.TRUNCATE_TO_LOWER, RoundingMode.NATURAL)


@dataclass(frozen=True)
class Scale:
    """Fixed-point multiplication: (value * multiplier) >> shift."""

    multiplier: int | Array  # arrays hold one for each channel
    shift: int | Array
    rounding: RoundingMode
    implied_left_shift: int = 0  # of the values, folded into `shift`; it moves the first of two roundings

    def apply(self, values: Array) -> Array:
        multiplier, shift = np.asarray(self.multiplier, np.int64), np.asarray(self.shift, np.int64)
        if not shift.any() and (multiplier == 1).all():
            return values
        largest = max(int(values.max()), -int(values.min())) * int(multiplier.max())
        if largest + (1 << int(shift.max())) < 1 << 63:
            return self._shifted(np.multiply(values, multiplier, dtype=np.int64), shift)
        if values.size > _MOST_WIDE_PRODUCTS:
            raise Unsupported("a large feature map whose scaling needs more than 64 bits")
        exact = self._shifted(values.astype(object) * multiplier.astype(object), shift)
        return np.asarray(np.clip(exact, -_BEYOND_ANY_OUTPUT, _BEYOND_ANY_OUTPUT), np.int64)

    def _shifted(self, product: Array, shift: Array) -> Array:
        half = np.where(shift > 0, 1 << np.maximum(shift - 1, 0), 0)
        if self.rounding is RoundingMode.NATURAL:
            product += half
        elif self.rounding is RoundingMode.DOUBLE:
            first_shift = 31 - self.implied_left_shift
            first_half = np.where(shift > first_shift, 1 << first_shift >> 1, 0)
            product += np.where(product < 0, half - first_half, half + first_half)
        elif self.rounding is not RoundingMode.TRUNCATE_TO_LOWER:
            raise Unsupported(f"{self.rounding.name} rounding")
        product >>= shift
        return product


def _u55_rounding(registers: Registers, precision: str) -> RoundingMode:
    return _rounding(_U55_ROUNDINGS, registers.field(precision, 14, 2), precision)


def u55_scale(registers: Registers, name: str, precision: str) -> Scale:
    multiplier, shift = registers.field(name, 0, 32), registers.field(name, 32, 6)
    return Scale(multiplier, shift, _u55_rounding(registers, precision))


def u85_scale(registers: Registers, name: str) -> Scale:
    rounding = _rounding(tuple(RoundingMode), registers.field(name, 45, 3), name)
    return Scale(
        registers.field(name, 0, 31), registers.field(name, 32, 6), rounding, registers.field(name, 38, 5)
    )


def has_global_scale(registers: Registers) -> bool:
    """Whether OFM_SCALE applies, in place of a record for each channel."""
    return bool(registers.field("OFM_PRECISION", 8))


def ofm_scale(npu: Npu) -> Scale:
    if npu.accelerator.is_u85:
        return u85_scale(npu.registers, "OFM_SCALE")
    return u55_scale(npu.registers, "OFM_SCALE", "OFM_PRECISION")


def ofm_rounding(npu: Npu) -> RoundingMode:
    """A U55 or U65 has it in OFM_PRECISION, so that OFM_SCALE need not be set."""
    is_u85 = npu.accelerator.is_u85
    return ofm_scale(npu).rounding if is_u85 else _u55_rounding(npu.registers, "OFM_PRECISION")


def _rounding(known: tuple[RoundingMode, ...], code: int, register: str) -> RoundingMode:
    if code >= len(known):
        raise DamagedStream(f"{register} has the unknown rounding mode {code}")
    return known[code]
