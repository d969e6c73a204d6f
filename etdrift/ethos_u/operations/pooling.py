"""POOL. With a 1x1 window it also serves as a copy, a transpose, a rescale or a table lookup."""

import numpy as np

from etdrift.ethos_u.errors import DamagedStream, Unsupported
from etdrift.ethos_u.memory import Array
from etdrift.ethos_u.npu import Npu
from etdrift.ethos_u.operations.accumulators import accumulate
from etdrift.ethos_u.window import Window

_BEYOND_16_BITS = 1 << 30  # pads a maximum or a minimum
ARGMAX_INDEX_SHIFT = 16  # the value lies below the index, and OFM_SCALE shifts it out


def pool(npu: Npu, mode: str) -> None:
    shape = npu.ofm_shape()
    if mode == "NONE":  # passes on what the accumulators start from
        accumulate(npu, np.zeros(shape, np.int64), may_be_in_place=True)
        return
    window = Window.of(npu.registers)
    pointwise = window.size == (1, 1)
    if mode == "REDUCE_SUM":
        if shape[2] != 1:
            raise DamagedStream(f"a sum over the channels has an OFM of depth {shape[2]}")
        ifm = window.read(npu, npu.registers.size("IFM_DEPTH"))
        accumulate(npu, _reduce(window, ifm.sum(axis=2, keepdims=True), np.add), may_be_in_place=pointwise)
    elif mode in ("MAX", "MIN"):
        choose, fill = (np.maximum, -_BEYOND_16_BITS) if mode == "MAX" else (np.minimum, _BEYOND_16_BITS)
        accumulate(npu, _reduce(window, window.read(npu, shape[2], fill), choose), choose, pointwise)
    elif mode in ("ARGMAX_X", "ARGMAX_Y"):
        accumulate(npu, _argmax(npu, window, axis=int(mode == "ARGMAX_X")))
    else:
        sums = _reduce(window, window.read(npu, shape[2]).astype(np.int64), np.add)
        # Without padding, a U55 or U65 leaves the division to OFM_SCALE.
        if mode == "AVERAGE" and (npu.accelerator.is_u85 or window.is_padded):
            sums = _averages(window, sums)
        accumulate(npu, sums, may_be_in_place=pointwise)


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


def _argmax(npu: Npu, window: Window, axis: int) -> Array:
    ifm = window.read(npu, npu.ofm_shape()[2])
    seen = ifm[:, :: window.stride[1]] if axis == 0 else ifm[:: window.stride[0]]
    return np.asarray(seen.argmax(axis=axis, keepdims=True) << ARGMAX_INDEX_SHIFT)
