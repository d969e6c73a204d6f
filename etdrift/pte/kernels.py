"""What is known of the CPU's kernels: the room that their results need, and their multiply-adds."""

import math
from collections.abc import Sequence
from itertools import zip_longest

from etdrift.pte.program import Program, TensorSpec

Shape = tuple[int, ...]
_COUNTED_PRODUCTS = ("mm", "bmm", "addmm", "linear", "quantized_linear", "quantized_batch_matmul")


def _aten(names: str) -> frozenset[str]:
    return frozenset(f"aten::{name}" for name in names.split())


_BROADCASTING = _aten(
    "abs acos acosh add asin asinh atan atan2 atanh bitwise_and bitwise_not bitwise_or bitwise_xor ceil "
    "clamp cos cosh div elu eq erf exp expm1 floor floor_divide fmod ge gelu gt hardtanh isinf isnan le "
    "leaky_relu log log10 log1p log2 logical_and logical_not logical_or logical_xor logit lt masked_fill "
    "maximum minimum mul ne neg pow reciprocal relu remainder round rsqrt rsub sigmoid sign sin sinh sqrt "
    "sub tan tanh trunc where"
)
# Their result has at least the elements of their first operand.
_KEEPING_SIZE = _aten(
    "_log_softmax _native_batch_norm_legit_no_training _softmax _to_copy alias_copy clone copy cumsum "
    "expand_copy flip index_put native_group_norm native_layer_norm permute_copy roll scatter scatter_add "
    "select_scatter slice_scatter squeeze_copy t_copy transpose_copy tril unsqueeze_copy"
) | {
    "dim_order_ops::_clone_dim_order",
    "dim_order_ops::_to_dim_order_copy",
    "quantized_decomposed::dequantize_per_channel",
    "quantized_decomposed::dequantize_per_tensor",
    "quantized_decomposed::quantize_per_channel",
    "quantized_decomposed::quantize_per_tensor",
}
_PRODUCTS = _aten("addmm bmm mm")


def may_work_in_place(operator: str) -> bool:
    """Elementwise kernels can. Nothing is known of a custom kernel, so it is assumed that it can."""
    return operator in _BROADCASTING or not operator.startswith("aten::")


def shortfall(name: str, operands: Sequence[TensorSpec], planned: Shape) -> str | None:
    """What a kernel's result must hold with its operands at their upper bounds, if it was planned smaller.

    Each rule gives a lower bound. Sizes that must be equal at run time reach only the smaller bound.
    """
    operator = name.partition(".")[0]
    elements, shape = _least_elements(operator, operands), _least_shape(operator, operands)
    if math.prod(planned) < elements:
        return f"{elements:,} elements"
    if shape is not None and math.prod(planned) < math.prod(shape):
        return str(shape)
    return None


def _least_elements(operator: str, operands: Sequence[TensorSpec]) -> int:
    first = operands[0]
    # A dynamic operand may have to be a multiple of something, and so never reach its bound.
    if operator in _KEEPING_SIZE or (operator == "aten::view_copy" and not first.dynamic):
        return math.prod(first.sizes)
    if operator in ("aten::cat", "aten::stack"):
        counts = [math.prod(operand.sizes) for operand in operands]
        # Dynamic pieces, such as x[:n] and x[n:], need not reach their bounds together.
        return min(counts) if any(operand.dynamic for operand in operands) else sum(counts)
    return 0


def _least_shape(operator: str, operands: Sequence[TensorSpec]) -> Shape | None:
    shapes = [operand.sizes for operand in operands]
    if operator in _BROADCASTING:
        columns = zip_longest(*(reversed(shape) for shape in shapes), fillvalue=1)
        return tuple(min((size for size in column if size != 1), default=1) for column in columns)[::-1]
    if operator in _PRODUCTS and len(shapes) >= 2:
        left, right = shapes[-2:]
        return (*map(min, left[:-2], right[:-2]), *left[-2:-1], *right[-1:])
    if operator == "aten::embedding" and len(shapes) == 2:
        return (*shapes[1], *shapes[0][1:])
    return None


def cpu_macs(program: Program) -> int:
    """Of convolutions and matrix products, at their largest shapes, each instruction once."""
    return sum(
        _macs(kernel.name, *map(method.body.specs, method.body.operands_and_results(kernel)))
        for method in program.methods.values()
        for kernel in method.kernels
    )


def _macs(name: str, operands: Sequence[TensorSpec], results: Sequence[TensorSpec]) -> int:
    operator = name.partition(".")[0].rpartition("::")[2]
    if not (operator in _COUNTED_PRODUCTS or "conv" in operator) or len(operands) < 2 or not results:
        return 0
    source, weight = (each.sizes for each in operands[operator == "addmm" :][:2])
    result = results[0].sizes
    if operator in _COUNTED_PRODUCTS:
        return math.prod(result) * math.prod(source[-1:])
    if "depthwise" in operator:  # CMSIS-NN's weights are 1, height, width, channels
        return math.prod(result) * math.prod(weight[1:-1])
    # A transposed convolution's weight starts with the input's channels, and is applied to each input value.
    is_transposed = weight[:1] != result[1:2] or math.prod(result[2:]) > 2 * math.prod(source[2:])
    return math.prod(source if is_transposed else result) * math.prod(weight[1:])
