"""Checks, scales and emits the accumulated sums of a convolution or a pooling."""

import numpy as np

from etdrift.ethos_u.commands import Registers
from etdrift.ethos_u.errors import DamagedStream, FaultKind, StreamFault, Unsupported
from etdrift.ethos_u.memory import Array
from etdrift.ethos_u.npu import Npu
from etdrift.ethos_u.operations.output import emit
from etdrift.ethos_u.scaling import ofm_scale
from etdrift.ethos_u.weights.loading import load_channel_scales

_RESET, _KEEP, _FROM_IFM2 = range(3)
_HELD_BACK_BIT = 6


def accumulate(npu: Npu, sums: Array, combine: np.ufunc = np.add, may_be_in_place: bool = False) -> None:
    """A U85 can start from IFM2 or from the last operation's accumulators, and need not emit its own."""
    if npu.accelerator.is_u85:
        if (start := _starting_values(npu)) is not None:
            sums = combine(sums, start, dtype=np.int64)
        npu.accumulators = sums
    limit = 1 << width(npu.registers, npu.accelerator.is_u85) - 1
    if sums.min() < -limit or sums.max() >= limit:
        npu.refuse_values("a sum that overflows the accumulators")
    if not (npu.accelerator.is_u85 and npu.registers.field("ACC_FORMAT", _HELD_BACK_BIT)):
        emit(npu, _scaled(npu, sums), may_be_in_place)


def width(registers: Registers, is_u85: bool) -> int:
    """In bits. Only the U55's and U65's floating-point accumulators have 16."""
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
    if npu.registers.field("OFM_PRECISION", 8):
        return ofm_scale(npu.registers, npu.accelerator.is_u85).apply(sums)
    biases, scale = load_channel_scales(npu, sums.shape[2])
    return scale.apply(sums + biases)
