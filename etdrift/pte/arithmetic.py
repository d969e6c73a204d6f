"""Counts the multiply-adds that a program leaves to the CPU's kernels."""

import math

from etdrift.pte.program import KernelCall, Program

_PRODUCTS = ("mm", "bmm", "addmm", "linear", "quantized_linear", "quantized_batch_matmul")


def cpu_macs(program: Program) -> int:
    """Of convolutions and matrix products, at their largest shapes, each instruction once."""
    return sum(_macs(call) for method in program.methods.values() for call in method.kernels)


def _macs(call: KernelCall) -> int:
    operator = call.name.partition(".")[0].rpartition("::")[2]
    if not (operator in _PRODUCTS or "conv" in operator) or len(call.operands) < 2 or not call.results:
        return 0
    source, weight = (each.sizes for each in call.operands[operator == "addmm" :][:2])
    result = call.results[0].sizes
    if operator in _PRODUCTS:
        return math.prod(result) * math.prod(source[-1:])
    if "depthwise" in operator:  # CMSIS-NN's weights are 1, height, width, channels
        return math.prod(result) * math.prod(weight[1:-1])
    # A transposed convolution's weight starts with the input's channels, and is applied to each input value.
    is_transposed = weight[:1] != result[1:2] or math.prod(result[2:]) > 2 * math.prod(source[2:])
    return math.prod(source if is_transposed else result) * math.prod(weight[1:])
