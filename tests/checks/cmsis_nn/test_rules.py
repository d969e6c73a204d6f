"""The rules for one call, each beside its nearest right neighbours."""

from dataclasses import replace

import numpy as np
import pytest

from etdrift.backends.cortex_m.cores import CORES
from etdrift.checks.cmsis_nn import BadCall
from etdrift.checks.cmsis_nn.arguments import KERNELS
from etdrift.checks.cmsis_nn.calls import Call, StoredCall, Tensor
from etdrift.checks.cmsis_nn.faults import FAULTS
from etdrift.checks.cmsis_nn.measure import load_bindings, review, with_names
from etdrift.checks.cmsis_nn.review import broken_rules
from etdrift.checks.cmsis_nn.spec import judge_calls
from tests.support import ROOT

M55, M4, M0 = "cortex-m55", "cortex-m4", "cortex-m0"
LAST = (0, 2, 3, 1)


def tensor(*sizes, dtype="int8", order=None, values=None):
    values = None if values is None else np.array(values, dtype).ravel()
    return Tensor(dtype, np.dtype(dtype).itemsize, sizes, order or tuple(range(len(sizes))), values=values)


def image(*sizes):
    return tensor(*sizes, order=LAST)


def call(operator, **arguments):
    return Call(f"cortex_m::{operator}.out", arguments)


def changed(base, **arguments):
    return replace(base, arguments={**base.arguments, **arguments})


def _convolution(operator, source, weight, out, stride, padding, dilation=(1, 1), **more):
    per_channel = tensor(out[1], dtype="int32")
    return call(
        operator,
        **{"input": image(*source), "weight": tensor(*weight), "out": image(*out), "bias": per_channel},
        **{"stride": stride, "padding": padding, "dilation": dilation},
        **{"input_offset": 128, "output_offset": -128, "activation_min": -128, "activation_max": 127},
        **{"requantize_multipliers": per_channel, "requantize_shifts": per_channel},
        **{"scratch": tensor(10**6, dtype="uint8"), **more},
    )


def conv(size=(6, 6), kernel=(3, 3), stride=(1, 1), padding=(0, 0), dilation=(1, 1), channels=4, groups=1):
    sides = zip(size, kernel, stride, padding[:2], padding[-2:], dilation, strict=True)
    out = [(n + before + after - d * (k - 1) - 1) // s + 1 for n, k, s, before, after, d in sides]
    shapes = (1, channels, *size), (8, *kernel, channels // groups), (1, 8, *out)
    return _convolution("quantized_conv2d", *shapes, stride, padding, dilation)


def row(width, kernel, stride, padding, **more):
    return conv((1, width), (1, kernel), (1, stride), (0, padding), **more)


def depthwise(channels=8, multiplier=1, like=None):
    like, outputs = like or conv(), channels * multiplier
    source, weight, out = map(like.dims, ("input", "weight", "out"))
    shapes = (1, channels, *source[1:3]), (1, *weight[1:3], outputs), (1, outputs, *out[1:3])
    window = like["stride"], like["padding"], like["dilation"]
    return _convolution("quantized_depthwise_conv2d", *shapes, *window, depth_multiplier=multiplier)


def transposed(channels=4, kernel=(3, 3), stride=(2, 2), padding=(0, 0)):
    out = [5 * s + k - 2 * p for k, s, p in zip(kernel, stride, padding, strict=True)]
    shapes = (1, channels, 6, 6), (4, *kernel, channels), (1, 4, *out)
    more = {"output_padding": (0, 0), "output_scratch": tensor(10**6, dtype="uint8")}
    return _convolution("quantized_transpose_conv2d", *shapes, stride, padding, **more)


def linear(bias=None, kernel_sum=None):
    return call(
        "quantized_linear",
        **{
            "input": tensor(5, 3),
            "weights": tensor(2, 3, values=[[1, 2, 3], [4, 5, 6]]),
            "out": tensor(5, 2),
        },
        bias=bias and tensor(2, dtype="int32", values=bias),
        kernel_sum=kernel_sum and tensor(1, 2, dtype="int32", values=kernel_sum),
        **{
            "input_offset": 10,
            "filter_offset": 0,
            "requantize_multipliers": (1,),
            "requantize_shifts": (-7,),
        },
    )


def add(first, second, out=None):
    return call("quantized_add", self=first, other=second, out=out or first, output_shift=-18)


IMAGE = image(1, 4, 6, 6)
_WINDOW = {
    "input": IMAGE,
    "out": image(1, 4, 3, 3),
    "kernel_size": (2, 2),
    "stride": (2, 2),
    "padding": (0, 0),
}
AVERAGE = call("quantized_avg_pool2d", **_WINDOW, ceil_mode=1, scratch=tensor(0, dtype="uint8"))
MAXIMUM = call("quantized_max_pool2d", **_WINDOW, ceil_mode=0, input_zero_point=3, output_zero_point=3)
SOFTMAX = call("softmax", input=tensor(2, 5), out=tensor(2, 5), dim=-1, output_zero_point=-128)
PERMUTE = call("transpose", input=tensor(1, 4, 6, 6), perm=(0, 2, 3, 1), out=tensor(1, 6, 6, 4))
PAD = call("pad", input=IMAGE, pre_pad=(0, 1, 1, 0), post_pad=(0, 0, 0, 0), out=image(1, 4, 7, 7))
QUANTIZE = call("quantize_per_tensor", input=tensor(3, dtype="float32"), out=tensor(3, dtype="int16"))
PRODUCT = call(
    "quantized_batch_matmul",
    **{"lhs": tensor(2, 3, 4), "rhs_transposed": tensor(2, 5, 4), "out": tensor(2, 3, 5)},
    **{"lhs_zero_point": 128, "scratch": tensor(20, dtype="uint8")},
)
NHWC = replace(
    changed(conv(), input=tensor(1, 6, 6, 4), out=tensor(1, 4, 4, 8)),
    name="cortex_m::quantized_conv2d_nhwc.out",
)


def broken(call, core=M55, release=None):
    return dict(broken_rules(call, core, release, load_bindings()))


SHAPES = {
    "transposed, padded": (transposed(padding=(1, 1)), M55, "transposed_padding"),
    "the same without MVE": (transposed(padding=(1, 1)), M0, "transposed_padding"),
    "the same with 16 channels": (transposed(16, padding=(1, 1)), M55, "transposed_padding"),
    "the same with 17 channels": (transposed(17, padding=(1, 1)), M55, None),
    "32 channels, stride 3": (transposed(32, (4, 4), (3, 3), (1, 1)), M55, "transposed_padding"),
    "padded by a whole stride": (transposed(kernel=(5, 5), padding=(2, 2)), M55, None),
    "padded only across": (transposed(padding=(0, 1)), M55, None),
    "padded, stride 1": (transposed(stride=(1, 1), padding=(1, 1)), M55, None),
    "kernel lower than stride": (transposed(kernel=(1, 1)), M55, "transposed_overrun"),
    "kernel as high as stride": (transposed(kernel=(2, 1)), M55, None),
    "low kernel, 32 channels": (transposed(32, kernel=(1, 1)), M55, None),
    "row with padding left over": (row(20, 3, 2, 1), M55, "row_refused"),
    "row with two columns left over": (row(20, 3, 3, 0), M55, "row_refused"),
    "the same on an M4": (row(20, 3, 3, 0), M4, None),
    "row with one column left over": (row(21, 4, 2, 0), M55, "row_end"),
    "the same on an M85": (row(21, 4, 2, 0), "cortex-m85", "row_end"),
    "the same with DSP only": (row(21, 4, 2, 0), M4, None),
    "the same with 3 channels": (row(21, 4, 2, 0, channels=3), M55, None),
    "the same with 2 channels": (row(21, 4, 2, 0, channels=2), M55, "row_end"),
    "the same in groups": (row(21, 4, 2, 0, groups=2), M55, None),
    "the same, dilated": (row(21, 4, 2, 0, dilation=(1, 3)), M55, None),
    "the same with two rows": (conv((2, 21), (1, 4), (1, 2)), M55, None),
    "row with nothing left over": (row(20, 4, 2, 0), M55, None),
    "row, padded by 1": (row(21, 3, 2, 1), M55, None),
    "row, padded by its stride": (row(21, 5, 2, 2), M55, "row_end"),
    "row, padded by 3": (row(21, 7, 2, 3), M55, None),
    "row, stride 1": (row(21, 5, 1, 2), M55, None),
    "row so short that the general kernel runs": (row(1, 5, 2, 2), M55, None),
    "row, pointwise": (row(20, 1, 2, 0), M55, None),
    "row, padded more on the right": (conv((1, 20), (1, 4), padding=(0, 1, 0, 2)), M55, None),
    "the same with a stride": (conv((1, 20), (1, 7), (1, 2), (0, 2, 0, 3)), M55, "row_end"),
    "row, padded above": (conv((1, 20), (1, 3), padding=(1, 1)), M55, "row_padded_above"),
    "row of one channel, depthwise": (depthwise(1, 4, row(21, 4, 4, 0)), M55, "row_end"),
    "row of four channels, depthwise": (depthwise(4, 1, row(21, 4, 4, 0)), M55, None),
    "no bias": (changed(conv(), bias=None), M55, None),
    "no bias, in groups": (changed(conv(groups=2), bias=None), M4, "grouped_null_bias"),
    "no bias, depthwise": (changed(depthwise(), bias=None), M55, "depthwise_null_bias"),
    "no bias, depthwise, on an M4": (changed(depthwise(), bias=None), M4, None),
    "no bias, depth multiplier": (changed(depthwise(4, 2), bias=None), M55, None),
    "linear for an M55": (linear(kernel_sum=[61, 150]), M55, None),
    "linear for an M55, on an M4": (linear(kernel_sum=[61, 150]), M4, "linear_layout"),
    "the same with no bias to lose": (linear(kernel_sum=[60, 150]), M4, None),
    "linear for an M4": (linear(bias=[1, 0]), M4, None),
    "linear for an M4, on an M55": (linear(bias=[1, 0]), M55, "linear_layout"),
    "linear for both": (linear([1, 0], [61, 150]), M0, None),
}


@pytest.mark.parametrize(("call", "core", "code"), SHAPES.values(), ids=SHAPES)
def test_known_faults(call, core, code):
    assert list(broken(call, core)) == ([code] if code else [])


@pytest.mark.parametrize(
    ("release", "fails"), [(None, True), ("7.0.0", True), ("8.0.0", False), ("10.0.0", False)]
)
def test_a_fault_is_not_reported_for_a_release_that_has_its_fix(release, fails):
    assert bool(broken(transposed(padding=(1, 1)), release=release)) == fails
    assert broken(row(21, 4, 2, 0), release=release)


def test_every_fault_is_tested_and_documented():
    page = (ROOT / "docs/cortex-m.md").read_text()
    assert {fault.code for fault in FAULTS} == {code for *_, code in SHAPES.values() if code}
    assert [fault.code for fault in FAULTS if f"`{fault.code}`" not in page] == []


@pytest.mark.parametrize(
    "call",
    [
        *(AVERAGE, MAXIMUM, SOFTMAX, PERMUTE, PAD, QUANTIZE, PRODUCT, NHWC),
        changed(conv(channels=1), input=tensor(1, 1, 6, 6)),
        changed(PERMUTE, input=image(1, 4, 1, 1), out=tensor(1, 1, 1, 4)),
        changed(conv(), requantize_shifts=tensor(8, dtype="int32", values=[-40] * 8)),
        add(tensor(1, 4, 1, 1), IMAGE, IMAGE),
    ],
    ids=lambda call: call.operator,
)
def test_valid_arguments(call):
    assert broken(call) == {}


ARGUMENTS = {
    "dtype of `input` is int16": changed(conv(), input=tensor(1, 4, 6, 6, dtype="int16", order=LAST)),
    "dtype of `bias` is int64": changed(conv(), bias=tensor(8, dtype="int64")),
    "dtype of `input` is float16": changed(QUANTIZE, input=tensor(3, dtype="float16")),
    "rank of `input` is 3": changed(conv(), input=tensor(4, 6, 6)),
    "rank of `input` is 5": changed(PERMUTE, input=tensor(1, 1, 4, 6, 6)),
    "dim order of `out` is (0, 1, 2, 3)": changed(conv(), out=tensor(1, 8, 4, 4)),
    "dim order of `input` is (0, 1, 2, 3)": changed(AVERAGE, input=tensor(1, 4, 6, 6)),
    "must be (0, 1, 2, 3)": changed(NHWC, input=image(1, 6, 6, 4)),
    "read as if it were contiguous": changed(PERMUTE, input=IMAGE),
    "read in the order (0, 2, 3, 1)": add(IMAGE, tensor(1, 4, 6, 6)),
    "length of `requantize_multipliers` is 1": changed(
        conv(), requantize_multipliers=tensor(1, dtype="int32")
    ),
    "length of `bias` is 4": changed(conv(), bias=tensor(4, dtype="int32")),
    "length of `requantize_shifts` is 2": changed(linear(), requantize_shifts=(1, 2)),
    "length of `stride` is 0": changed(AVERAGE, stride=()),
    "length of `lut` is 255": call("quantized_activation", input=IMAGE, lut=tensor(255), out=IMAGE),
    "holds 31": changed(conv(), requantize_shifts=tensor(8, dtype="int32", values=[31] * 8)),
    "`input_offset` is -128, and must be from -127 to 128": changed(conv(), input_offset=-128),
    "`output_offset` is 128": changed(conv(), output_offset=128),
    "`output_shift` is -32": changed(add(IMAGE, IMAGE), output_shift=-32),
    "`activation_min` is above": changed(conv(), activation_min=5, activation_max=4),
    "`stride` is (0, 1)": changed(conv(), stride=(0, 1)),
    "`dilation` is (2, 1), and must be 1": changed(transposed(), dilation=(2, 1)),
    "`ceil_mode` is 1": changed(MAXIMUM, ceil_mode=1),
    "`output_zero_point` is 4, and must be 3": changed(MAXIMUM, output_zero_point=4),
    "`pre_pad` is (0, -1, 0, 0)": changed(PAD, pre_pad=(0, -1, 0, 0)),
    "`dim` is 0": changed(SOFTMAX, dim=0),
    "batch size is 2": changed(depthwise(), input=image(2, 8, 6, 6)),
    "input channels is 4, and must be 3": changed(conv(), weight=tensor(8, 3, 3, 3)),
    "shape of `weights` is (3, 2)": changed(linear(), weights=tensor(3, 2)),
    "shape of `other` is (1, 1, 6, 6)": add(IMAGE, tensor(1, 1, 6, 6)),
    "shape of `out` is (2, 5, 3)": changed(PRODUCT, out=tensor(2, 5, 3)),
}


@pytest.mark.parametrize(("words", "call"), ARGUMENTS.items(), ids=ARGUMENTS)
def test_wrong_arguments(words, call):
    text = broken(call)["arguments"]
    assert words in text
    assert text.startswith(KERNELS[call.operator].function)


@pytest.mark.parametrize(
    ("call", "core", "name", "needed"),
    [
        (conv(), M55, "scratch", 192),
        (conv(), M4, "scratch", 144),
        (depthwise(), M55, "scratch", 4464),
        (AVERAGE, M4, "scratch", 16),
        (PRODUCT, M55, "scratch", 20),
        (transposed(32), M55, "output_scratch", 1152),
        (transposed(kernel=(1, 1), stride=(1, 2)), M55, "scratch", 192),  # the bindings ask for 176
    ],
)
def test_scratch_is_held_to_the_byte(call, core, name, needed):
    assert broken(changed(call, **{name: tensor(needed, dtype="uint8")}), core) == {}
    text = broken(changed(call, **{name: tensor(needed - 1, dtype="uint8")}), core)["scratch"]
    assert f"needs {needed:,} bytes of `{name}`" in text


def test_the_tables_have_the_backends_cores_and_operators():
    import torch
    from executorch.backends.cortex_m.ops import operators
    from executorch.backends.cortex_m.target_config import CortexM, CortexMTargetConfig

    configs = [CortexMTargetConfig(cpu) for cpu in CortexM]
    assert {each.target_string: each.backend.name for each in configs} == CORES
    names = [
        name for name in torch._C._dispatch_get_all_op_names() if name.startswith(f"{operators.lib.ns}::")
    ]
    assert {Call(name, {}).operator for name in names} == set(KERNELS)


POOLED = (IMAGE, (2, 2), (2, 2), (0, 0), 0, 0, 0, 0, tensor(0, dtype="uint8"), image(1, 4, 3, 3))
POOL = StoredCall("forward", 1, "cortex_m::quantized_avg_pool2d.out", POOLED)


@pytest.mark.parametrize(
    "stored",
    [
        POOL._replace(name="cortex_m::newer.out"),
        POOL._replace(values=POOLED[1:]),
        POOL._replace(values=(None, *POOLED[1:])),
        POOL._replace(values=(IMAGE, (2, None), *POOLED[2:])),
    ],
)
def test_a_call_that_fits_no_schema_is_said_to_be_unchecked(stored):
    assert with_names(POOL) and not with_names(stored)
    (gap,) = review([stored], {}, M4, None, load_bindings()).left_out
    assert gap.startswith(f"{stored.name} was not checked")


def test_without_the_bindings_scratch_is_said_to_be_unchecked():
    assert [each.code for each in review([POOL], {}, M4, None, load_bindings()).bad_calls] == ["scratch"]
    blind = review([POOL, POOL], {}, M4, None, None)
    assert blind.bad_calls == ()
    assert blind.left_out == ("scratch sizes were not checked: this ExecuTorch has no `cmsis_nn` bindings",)


def test_calls_of_unknown_layers_share_a_finding():
    bad = [BadCall("row_end", "wrong", "forward", at, layer) for at, layer in enumerate(["a", None, None])]
    assert [each.message for each in judge_calls(bad)] == [
        "layer a: wrong",
        "instruction 1 of forward, and 1 more: wrong",
    ]
