"""RESIZE, which only a U85 has. Its coordinates are those of TOSA's RESIZE."""

from dataclasses import dataclass

import numpy as np

from etdrift.ethos_u.feature_maps import check_size
from etdrift.ethos_u.memory import Array
from etdrift.ethos_u.npu import Npu
from etdrift.ethos_u.operations.output import emit
from etdrift.ethos_u.scaling import ofm_scale

_FRACTION_BITS = 16  # of the result, which OFM_SCALE shifts out


@dataclass(frozen=True)
class _Samples:
    """Each output along an axis lies `distance / unit` of the way from one input to the next."""

    before: Array
    after: Array
    distance: Array
    unit: int


def resize(npu: Npu, mode: str) -> None:
    registers = npu.registers
    height, width, depth = npu.ofm_shape()
    ifm_height, ifm_width = registers.size("KERNEL_HEIGHT"), registers.size("KERNEL_WIDTH")
    npu.check_output_bounds()
    check_size((height, ifm_width, depth))
    values = npu.read_input("IFM", (ifm_height, ifm_width, depth)).astype(np.int64)
    for axis, samples in enumerate(
        (_samples(npu, "Y", height, ifm_height), _samples(npu, "X", width, ifm_width))
    ):
        before, after = values.take(samples.before, axis), values.take(samples.after, axis)
        distance = samples.distance.reshape((-1, 1, 1) if axis == 0 else (-1, 1))
        if mode == "BILINEAR":
            values = before * (samples.unit - distance) + after * distance
        else:
            values = np.where(2 * distance >= samples.unit, after, before)
    emit(npu, ofm_scale(registers, is_u85=True).apply(values << _FRACTION_BITS), may_be_in_place=False)


def _samples(npu: Npu, axis: str, outputs: int, inputs: int) -> _Samples:
    registers, name = npu.registers, f"RESIZE_{axis}"
    unit = registers.size(f"{name}_SCALE_N")
    step = registers.field(name, 32, 4) * unit + registers.field(name, 0, 11)
    index, distance = np.divmod(np.arange(outputs) * step + registers.number(f"{name}_OFFSET", 12), unit)
    return _Samples(np.clip(index, 0, inputs - 1), np.clip(index + 1, 0, inputs - 1), distance, unit)
