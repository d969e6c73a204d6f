"""The scratch memory that a call needs, from the `cmsis_nn` bindings in ExecuTorch's wheel."""

from typing import Any

from etdrift.backends.cortex_m.cores import Isa
from etdrift.checks.cmsis_nn.calls import AVG_POOL, CONV, DEPTHWISE, MATMUL, TRANSPOSED, Call
from etdrift.checks.cmsis_nn.faults import works_by_rows

WITH_SCRATCH = (CONV, DEPTHWISE, TRANSPOSED, MATMUL, AVG_POOL)


def needed_bytes(call: Call, isa: Isa, bindings: Any) -> dict[str, int]:
    """By the name of the argument, for a call that has a `scratch`."""
    variant = getattr(bindings.Backend, isa), bindings.DataType.A8W8
    if call.operator == MATMUL:
        _, columns, inner = call["rhs_transposed"].sizes
        return {"scratch": bindings.fully_connected_buffer_size(*variant, filter_nhwc=[inner, 1, 1, columns])}
    source, out = call.dims("input"), call.dims("out")
    if call.operator == AVG_POOL:
        return {"scratch": bindings.avgpool_buffer_size(*variant, dim_dst_width=out.w, ch_src=source.c)}
    weight = call.dims("weight")
    layer = {
        "input_nhwc": source,
        "filter_nhwc": (out.c, weight.h, weight.w, 1) if call.operator == DEPTHWISE else weight,
        **{f"{name}_hw": call[name][:2] for name in ("padding", "stride", "dilation")},
    }
    if call.operator == CONV:
        return {"scratch": bindings.convolve_wrapper_buffer_size(*variant, **layer, output_nhwc=out)}
    if call.operator == DEPTHWISE:
        layer |= {"output_nhwc": out, "ch_mult": call["depth_multiplier"]}
        return {"scratch": bindings.depthwise_conv_wrapper_buffer_size(*variant, **layer)}
    size = bindings.transpose_conv_buffer_size(*variant, **layer, output_nhwc=out)
    if works_by_rows(call):
        # The bindings confuse the two strides, and so may ask for too little: CMSIS-NN pull request 243.
        down, across = call["stride"]
        columns = (source.w - 1) * across + max(weight.w, across)
        size = max(size, 4 * columns * max(weight.h, down) * out.c)
    reversed_weights = bindings.transpose_conv_reverse_conv_buffer_size(*variant, **layer)
    return {"scratch": size, "output_scratch": reversed_weights}
