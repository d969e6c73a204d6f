"""What each kernel takes, after ExecuTorch's wrappers (backends/cortex_m/ops) and CMSIS-NN's header."""

import math
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field

from etdrift.checks.cmsis_nn.calls import (
    AVG_POOL,
    CONV,
    DEPTHWISE,
    LINEAR,
    MATMUL,
    MAX_POOL,
    TRANSPOSED,
    Call,
    Tensor,
)

_INT8, _NEGATED_INT8 = range(-128, 128), range(-127, 129)  # an input's offset is minus its zero point
_SHIFT, _POSITIVE, _NOT_NEGATIVE = range(-31, 32), range(1, 2**31), range(2**31)
_LARGEST_LEFT_SHIFT = 30  # of arm_nn_requantize
_UP_TO_4D = (1, 2, 3, 4)

# These go by an argument's name. A tensor that is not listed is int8, and scratch may have any dtype.
_DTYPES = dict.fromkeys(("bias", "kernel_sum", "requantize_multipliers", "requantize_shifts"), ("int32",))
_RANGES = {
    **dict.fromkeys(("input_offset", "lhs_zero_point", "rhs_zero_point"), _NEGATED_INT8),
    **dict.fromkeys(("output_offset", "activation_min", "activation_max", "pad_value"), _INT8),
    **dict.fromkeys(("self_zero_point", "other_zero_point", "input_zero_point", "output_zero_point"), _INT8),
    **dict.fromkeys(("self_shift", "other_shift", "input_shift", "output_shift"), _SHIFT),
    **dict.fromkeys(("kernel_size", "stride", "dilation", "depth_multiplier"), _POSITIVE),
    **dict.fromkeys(("padding", "pre_pad", "post_pad"), _NOT_NEGATIVE),
}
_LENGTHS = {
    **dict.fromkeys(("kernel_size", "stride", "padding", "output_padding", "dilation"), (2,)),
    **dict.fromkeys(("pre_pad", "post_pad"), (4,)),
}


@dataclass(frozen=True)
class Kernel:
    function: str  # of CMSIS-NN, or of ExecuTorch where that has the whole kernel
    relations: Callable[[Call], Iterator[str]]  # among arguments that are each valid
    ranks: Collection[int] | None = None  # of its inputs, weights and output
    # Where it departs from the tables above.
    dtypes: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    ranges: Mapping[str, range] = field(default_factory=dict)
    lengths: Mapping[str, tuple[int, ...]] = field(default_factory=dict)


def wrong_argument(call: Call) -> str | None:
    """Only the first, since each test relies on those before it."""
    kernel = KERNELS[call.operator]
    return next(_each_alone(call, kernel), None) or next(kernel.relations(call), None)


def _each_alone(call: Call, kernel: Kernel) -> Iterator[str]:
    for name, value in call.arguments.items():
        if isinstance(value, Tensor) and not name.endswith("scratch"):
            yield from _one_of(f"the dtype of `{name}`", value.dtype, kernel.dtypes.get(name, _dtypes(name)))
            if kernel.ranks and name not in _DTYPES:
                yield from _one_of(f"the rank of `{name}`", len(value.sizes), kernel.ranks)
        if isinstance(value, tuple) and (lengths := kernel.lengths.get(name, _LENGTHS.get(name))):
            yield from _one_of(f"the length of `{name}`", len(value), lengths)
        allowed = kernel.ranges.get(name, _RANGES.get(name))
        if allowed and any(each not in allowed for each in (value if isinstance(value, tuple) else [value])):
            wanted = f"from {allowed[0]} to {allowed[-1]}" if allowed[1:] else allowed[0]
            yield f"`{name}` is {value}, and must be {wanted}"
    if call.arguments.get("activation_min", -128) > call.arguments.get("activation_max", 127):
        yield "`activation_min` is above `activation_max`"


def _dtypes(name: str) -> tuple[str, ...]:
    return _DTYPES.get(name, ("int8",))


def _one_of(what: str, value: object, allowed: Collection[object]) -> Iterator[str]:
    if value not in allowed:
        yield f"{what} is {value}, and must be {' or '.join(map(str, allowed))}"


def _equal(what: str, value: object, wanted: object) -> Iterator[str]:
    return _one_of(what, value, [wanted])


def _contiguous(call: Call, *names: str) -> Iterator[str]:
    """For the wrappers that pass on a tensor's bytes without a look at its dim order."""
    for name in names:
        if not call[name].is_contiguous:
            yield f"`{name}` has the dim order {call[name].dim_order}, and is read as if it were contiguous"


def _channels_last(call: Call, *names: str) -> Iterator[str]:
    for name in names:
        _, height, width, channels = call.dims(name)
        if call.has_nhwc_shapes:
            yield from _equal(f"the dim order of `{name}`", call[name].dim_order, (0, 1, 2, 3))
        elif channels != 1 and (height, width) != (1, 1):
            yield from _equal(f"the dim order of `{name}`", call[name].dim_order, (0, 2, 3, 1))


def _per_channel(call: Call, channels: int, *names: str) -> Iterator[str]:
    for name in filter(call.arguments.get, names):
        yield from _equal(f"the length of `{name}`", math.prod(call[name].sizes), channels)


def _left_shifts(shifts: Collection[int]) -> Iterator[str]:
    if (largest := max(shifts, default=0)) > _LARGEST_LEFT_SHIFT:
        yield f"`requantize_shifts` holds {largest}, and must not pass {_LARGEST_LEFT_SHIFT}"


def _convolution(call: Call) -> Iterator[str]:
    source, weight, out = map(call.dims, ("input", "weight", "out"))
    yield from _channels_last(call, "input", "out")
    yield from _per_channel(call, out.c, "bias", "requantize_multipliers", "requantize_shifts")
    if (shifts := call["requantize_shifts"].values) is not None:
        yield from _left_shifts(shifts.tolist())
    if call.operator == DEPTHWISE:
        yield from _equal("the batch size", source.n, 1)
        yield from _equal("the shape of `weight`", tuple(weight), (1, weight.h, weight.w, out.c))
        yield from _equal("the number of output channels", out.c, source.c * call["depth_multiplier"])
        return
    groups = max(source.c // weight.c, 1) if call.operator == CONV and weight.c else 1
    yield from _equal("the number of output channels", out.c, weight.n)
    yield from _equal("the number of input channels", source.c, weight.c * groups)
    if out.c % groups:
        yield f"its {out.c} output channels cannot be split into {groups} groups"


def _linear(call: Call) -> Iterator[str]:
    features = (*call["out"].sizes[-1:], *call["input"].sizes[-1:])
    yield from _equal("the shape of `weights`", call["weights"].sizes, features)
    yield from _contiguous(call, "input", "out")
    yield from _per_channel(call, math.prod(features[:1]), "bias", "kernel_sum")
    yield from _left_shifts(call["requantize_shifts"])


def _matmul(call: Call) -> Iterator[str]:
    (batch, rows, inner), columns = call["lhs"].sizes, call["rhs_transposed"].sizes[1]
    yield from _equal("the shape of `rhs_transposed`", call["rhs_transposed"].sizes, (batch, columns, inner))
    yield from _equal("the shape of `out`", call["out"].sizes, (batch, rows, columns))
    yield from _contiguous(call, "lhs", "out")


def _pool(call: Call) -> Iterator[str]:
    source, out = call.dims("input"), call.dims("out")
    yield from _channels_last(call, "input", "out")
    yield from _equal("the batch size and channels of `out`", (out.n, out.c), (source.n, source.c))
    if call.operator == MAX_POOL:
        yield from _equal("`output_zero_point`", call["output_zero_point"], call["input_zero_point"])


def _same_order(call: Call) -> Iterator[str]:
    """An elementwise kernel walks through the bytes of all its tensors together."""
    out = call["out"]
    for name in ("self", "other", "input"):
        each = call.arguments.get(name)
        if each and each.sizes == out.sizes and each.memory_order != out.memory_order:
            yield f"`{name}` has the dim order {each.dim_order}, and is read in the order {out.dim_order}"


def _add_or_multiply(call: Call) -> Iterator[str]:
    """Only one value for each channel can be broadcast."""
    smaller, larger = sorted(("self", "other"), key=lambda name: math.prod(call[name].sizes))
    sizes = call[larger].sizes
    if len(sizes) == 4 and call[smaller].sizes == (1, sizes[1], 1, 1) != sizes:
        yield from _channels_last(call, larger)
    else:
        yield from _equal(f"the shape of `{smaller}`", call[smaller].sizes, sizes)
    yield from _equal("the shape of `out`", call["out"].sizes, sizes)
    yield from _same_order(call)


def _softmax(call: Call) -> Iterator[str]:
    yield from _one_of("`dim`", call["dim"], (len(call["input"].sizes) - 1, -1))
    if call["input"].memory_order[-1:] != [len(call["input"].sizes) - 1] and call["input"].sizes[-1:] != (1,):
        yield from _contiguous(call, "input")
    yield from _same_order(call)


def _transpose(call: Call) -> Iterator[str]:
    yield from _equal("`perm`, once sorted,", sorted(call["perm"]), list(range(len(call["input"].sizes))))
    yield from _contiguous(call, "input", "out")


def _table(call: Call) -> Iterator[str]:
    yield from _per_channel(call, 256, "lut")
    yield from _same_order(call)


def _only(value: int) -> range:
    return range(value, value + 1)


_INTEGERS, _FLOAT, _INT16 = ("int8", "int16"), ("float32",), range(-(2**15), 2**15)
_BOTH_SIDES = {"padding": (2, 4)}  # four values pad the two sides unequally
KERNELS = {
    CONV: Kernel("arm_convolve_wrapper_s8", _convolution, (4,), lengths=_BOTH_SIDES),
    DEPTHWISE: Kernel("arm_depthwise_conv_wrapper_s8", _convolution, (4,), lengths=_BOTH_SIDES),
    # It accepts these two, and then ignores them.
    TRANSPOSED: Kernel(
        "arm_transpose_conv_wrapper_s8",
        _convolution,
        (4,),
        ranges={"dilation": _only(1), "output_padding": _only(0)},
    ),
    LINEAR: Kernel(
        "arm_fully_connected_s8",
        _linear,
        lengths=dict.fromkeys(("requantize_multipliers", "requantize_shifts"), (1,)),
    ),
    MATMUL: Kernel("arm_batch_matmul_s8", _matmul, (3,)),
    AVG_POOL: Kernel("arm_avgpool_s8", _pool, (4,)),
    MAX_POOL: Kernel("arm_max_pool_s8", _pool, (4,), ranges={"dilation": _only(1), "ceil_mode": _only(0)}),
    "quantized_add": Kernel("arm_elementwise_add_s8", _add_or_multiply),
    "quantized_mul": Kernel("arm_elementwise_mul_s8", _add_or_multiply),
    "quantized_div": Kernel(
        "quantized_div_out",
        _same_order,
        dtypes=dict.fromkeys(("self", "other", "out"), _INTEGERS),
        ranges=dict.fromkeys(("self_zero_point", "other_zero_point", "output_zero_point"), _INT16),
    ),
    "minimum": Kernel("arm_minimum_s8", _same_order),
    "maximum": Kernel("arm_maximum_s8", _same_order),
    "softmax": Kernel("arm_softmax_s8", _softmax, ranges={"output_zero_point": _only(-128)}),
    "transpose": Kernel("arm_transpose_s8", _transpose, _UP_TO_4D),
    "pad": Kernel("arm_pad_s8", _same_order, _UP_TO_4D),
    "quantized_activation": Kernel("quantized_activation_out", _table),
    "quantize_per_tensor": Kernel(
        "quantize_per_tensor_out", _same_order, dtypes={"input": _FLOAT, "out": _INTEGERS}
    ),
    "dequantize_per_tensor": Kernel(
        "dequantize_per_tensor_out", _same_order, dtypes={"input": _INTEGERS, "out": _FLOAT}
    ),
}
