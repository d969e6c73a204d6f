"""Fixed-point multiplication: (value * multiplier) >> shift, in each way of rounding."""

from dataclasses import dataclass
from enum import Enum, auto

import numpy as np

from etdrift.ethos_u.commands import Registers
from etdrift.ethos_u.errors import DamagedStream, Unsupported
from etdrift.ethos_u.memory import Array

_BEYOND_ANY_OUTPUT = 1 << 62


class RoundingMode(Enum):
    DOUBLE = auto()  # first at bit 31, then at the shift, as in TOSA's DOUBLE_ROUND
    NATURAL = auto()  # half up
    TRUNCATE_TO_LOWER = auto()
    TRUNCATE_TO_ZERO = auto()
    SYMMETRIC = auto()
    DOUBLE_ASYMMETRIC = auto()


IMPLEMENTED_ROUNDINGS = (RoundingMode.DOUBLE, RoundingMode.NATURAL, RoundingMode.TRUNCATE_TO_LOWER)
_U55_ROUNDINGS = (RoundingMode.DOUBLE, RoundingMode.TRUNCATE_TO_LOWER, RoundingMode.NATURAL)
_U85_ROUNDINGS = (
    RoundingMode.DOUBLE,
    RoundingMode.NATURAL,
    RoundingMode.DOUBLE_ASYMMETRIC,
    RoundingMode.SYMMETRIC,
    RoundingMode.TRUNCATE_TO_ZERO,
    RoundingMode.TRUNCATE_TO_LOWER,
)


@dataclass(frozen=True)
class Scale:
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
        exact = self._shifted(values.astype(object) * multiplier.astype(object), shift)
        return np.asarray(np.clip(exact, -_BEYOND_ANY_OUTPUT, _BEYOND_ANY_OUTPUT), np.int64)

    def _shifted(self, product: Array, shift: Array) -> Array:
        half = np.where(shift > 0, 1 << np.maximum(shift - 1, 0), 0)
        match self.rounding:
            case RoundingMode.NATURAL:
                product += half
            case RoundingMode.DOUBLE:
                first_shift = 31 - self.implied_left_shift
                first_half = np.where(shift > first_shift, 1 << first_shift >> 1, 0)
                product += np.where(product < 0, half - first_half, half + first_half)
            case RoundingMode.TRUNCATE_TO_LOWER:
                pass
            case _:
                raise Unsupported(f"{self.rounding.name} rounding")
        product >>= shift
        return product


def u55_rounding(registers: Registers, precision: str) -> RoundingMode:
    return _rounding(_U55_ROUNDINGS, registers.field(precision, 14, 2), precision)


def u55_scale(registers: Registers, name: str, precision: str) -> Scale:
    return Scale(
        registers.field(name, 0, 32), registers.field(name, 32, 6), u55_rounding(registers, precision)
    )


def u85_scale(registers: Registers, name: str) -> Scale:
    rounding = _rounding(_U85_ROUNDINGS, registers.field(name, 45, 3), name)
    return Scale(
        registers.field(name, 0, 31), registers.field(name, 32, 6), rounding, registers.field(name, 38, 5)
    )


def ofm_scale(registers: Registers, is_u85: bool) -> Scale:
    return u85_scale(registers, "OFM_SCALE") if is_u85 else u55_scale(registers, "OFM_SCALE", "OFM_PRECISION")


def _rounding(known: tuple[RoundingMode, ...], code: int, register: str) -> RoundingMode:
    if code >= len(known):
        raise DamagedStream(f"{register} has the unknown rounding mode {code}")
    return known[code]
