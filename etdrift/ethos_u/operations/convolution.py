"""CONV and DEPTHWISE, and the U85's matrix product."""

import numpy as np

from etdrift.ethos_u.memory import Array
from etdrift.ethos_u.npu import Npu
from etdrift.ethos_u.operations.accumulators import accumulate
from etdrift.ethos_u.weights.loading import load_weights
from etdrift.ethos_u.window import Window

_EXACT_IN_FLOAT32 = 1 << 24


def convolve(npu: Npu, mode: str) -> None:
    accumulate(npu, _matrix_product(npu) if mode == "MATMUL" else _sums(npu, depthwise=False))


def convolve_depthwise(npu: Npu, _mode: str) -> None:
    accumulate(npu, _sums(npu, depthwise=True))


def _sums(npu: Npu, depthwise: bool) -> Array:
    window = Window.of(npu.registers)
    weights = load_weights(npu, window, depthwise)
    ifm = window.read(npu, npu.registers.size("OFM_DEPTH" if depthwise else "IFM_DEPTH"))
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
    return np.asarray(left @ right.transpose(0, 2, 1)).astype(np.int64)
