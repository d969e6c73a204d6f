"""Valid calls that a kernel of CMSIS-NN refuses or gets wrong. Each rule is as wide as its evidence."""

import math
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from etdrift.backends.cortex_m.cores import Isa
from etdrift.checks.cmsis_nn.calls import CONV, DEPTHWISE, LINEAR, TRANSPOSED, Call

# arm_transpose_conv_wrapper_s8 runs an ordinary convolution above this, if no stride is above 2.
_MOST_CHANNELS_BY_ROWS = 16


@dataclass(frozen=True, kw_only=True)
class Fault:
    code: str
    kernel: str
    operators: Collection[str]
    isas: Collection[Isa] = tuple(Isa)
    applies: Callable[[Call], object]
    effect: str  # follows the kernel's name in a sentence
    remedy: str
    evidence: str
    fixed_in: str | None = None  # a release of CMSIS-NN


def faults_of(call: Call, isa: Isa, release: str | None) -> Iterator[Fault]:
    """With no `release`, the faults of every release count."""
    for fault in FAULTS:
        fixed = release and fault.fixed_in and _numbers(release) >= _numbers(fault.fixed_in)
        if call.operator in fault.operators and isa in fault.isas and not fixed and fault.applies(call):
            yield fault


def _numbers(release: str) -> list[int]:
    return [int(number) for number in release.split(".")]


def works_by_rows(call: Call) -> bool:
    """Whether a transposed convolution gets to arm_transpose_conv_s8."""
    return bool(call.dims("input").c <= _MOST_CHANNELS_BY_ROWS or max(call["stride"]) > 2)


class _Row(NamedTuple):
    """A convolution along one row, in columns."""

    stride: int
    outputs: int
    left: int  # the padding that the first window covers
    right: int  # and the last one. It is negative if that window stops short of the row's end

    @property
    def is_refused(self) -> bool:
        return self.right - self.left not in (0, 1) and (self.left, self.right) != (0, -1)

    @property
    def is_computed(self) -> bool:
        """If the padded windows of the two ends overlap, the general kernel takes over."""
        padded = math.ceil(self.left / self.stride) + math.ceil(max(self.right, 0) / self.stride)
        return not self.is_refused and padded <= self.outputs

    @property
    def has_wrong_end(self) -> bool:
        """The kernel assumes that exactly one column of padding lies in the first window that has any."""
        if self.right <= 0:
            return self.right < 0
        too_little_padding = self.right > self.left and math.ceil(self.right / self.stride) < self.right
        return (self.right - 1) % self.stride != 0 or too_little_padding


def _row(call: Call) -> _Row | None:
    """None unless CMSIS-NN's wrappers choose arm_convolve_1_x_n_s8."""
    source, weight, out = map(call.dims, ("input", "weight", "out"))
    (top, left, *_), stride, dilation = call["padding"], call["stride"][1], call["dilation"]
    # A depthwise convolution of one channel into several becomes an ordinary one.
    ungrouped = source.c == 1 < out.c if call.operator == DEPTHWISE else source.c == weight.c
    pointwise = (weight.w, top, left, *dilation) == (1, 0, 0, 1, 1)
    if not ungrouped or pointwise or (source.h, weight.h, dilation[1]) != (1, 1, 1) or stride * source.c % 4:
        return None
    return _Row(stride, out.w, left, (out.w - 1) * stride + weight.w - source.w - left)


def _folds_a_bias(call: Call) -> bool:
    """Without a bias, `kernel_sum` is only the input's offset times the sum of each row of weights."""
    sums, weights = call["kernel_sum"].values, call["weights"].values
    if sums is None or weights is None:
        return True
    rows = weights.reshape(len(sums), -1).astype("int64") + call["filter_offset"]
    return bool((sums != rows.sum(axis=1) * call["input_offset"]).any())


_FOR_THE_CORE = "Set the target's `core` to the board's, and lower for it with ExecuTorch 1.4.1 or later"
_WITH_BIAS = "Give the layer a bias, which may be all zeros, or lower it with ExecuTorch 1.5.1 or later"
# The portable kernel that slices refuses a channels_last tensor.
_CROP = "then call `.contiguous()` on its output, and crop that"
_PAD_THE_ROW = (
    "Give the layer no padding, and pad its input with `nn.ZeroPad2d`, or choose its width, "
    "so that the last window ends on the last column"
)
_MEASURED = "CMSIS-NN's kernels on an emulated Cortex-M55"

FAULTS = (
    Fault(
        code="transposed_padding",
        kernel="arm_transpose_conv_s8",
        operators=[TRANSPOSED],
        applies=lambda call: works_by_rows(call) and call["padding"][0] % call["stride"][0],
        effect="gives wrong values when the vertical padding is no multiple of the vertical stride",
        remedy=f"Give the layer no padding, {_CROP}",
        evidence=f"CMSIS-NN issue 230 and pull request 233; {_MEASURED} got 99% of the values wrong",
        fixed_in="8.0.0",
    ),
    Fault(
        code="transposed_overrun",
        kernel="arm_transpose_conv_s8",
        operators=[TRANSPOSED],
        applies=lambda call: (
            works_by_rows(call) and call.dims("weight").h < call["stride"][0] + call["padding"][0]
        ),
        effect="writes past its output when the kernel is less high than the vertical stride plus padding",
        remedy=f"Give the layer no padding and a kernel at least as high as its stride, {_CROP}",
        evidence="its source: it writes a stride of rows for each input row, whatever the output's height",
    ),
    Fault(
        code="row_refused",
        kernel="arm_convolve_1_x_n_s8",
        operators=[CONV, DEPTHWISE],
        isas=[Isa.MVE],
        applies=lambda call: (row := _row(call)) and row.is_refused,
        effect="returns -3 (ARM_CMSIS_NN_FAILURE) when the stride leaves the end of the padded row unused",
        remedy=_PAD_THE_ROW,
        evidence=f"its source, which tests the total padding; {_MEASURED} returned -3",
    ),
    Fault(
        code="row_end",
        kernel="arm_convolve_1_x_n_s8",
        operators=[CONV, DEPTHWISE],
        isas=[Isa.MVE],
        applies=lambda call: (row := _row(call)) and row.is_computed and row.has_wrong_end,
        effect="gives wrong values at the end of the row, where it puts the padding in the wrong column",
        remedy=_PAD_THE_ROW,
        evidence=f"its source, which copies a fixed number of columns; {_MEASURED} got the last column wrong",
    ),
    Fault(
        code="row_padded_above",
        kernel="arm_convolve_1_x_n_s8",
        operators=[CONV, DEPTHWISE],
        isas=[Isa.MVE],
        applies=lambda call: (row := _row(call)) and row.is_computed and call["padding"][0],
        effect="ignores the vertical padding, and writes only one row",
        remedy="Give the layer no vertical padding, and pad its input with `nn.ZeroPad2d` if need be",
        evidence="its source, which reads no height; the bindings size its scratch for such a layer",
    ),
    Fault(
        code="grouped_null_bias",
        kernel="arm_convolve_s8",
        operators=[CONV],
        applies=lambda call: call["bias"] is None and call.dims("input").c > call.dims("weight").c,
        effect="moves a null bias pointer on for each group, and then reads a bias from there",
        remedy=_WITH_BIAS,
        evidence="its source; ExecuTorch pull request 21825 saw saturated channels on Corstone-300",
    ),
    Fault(
        code="depthwise_null_bias",
        kernel="arm_depthwise_conv_s8_opt",
        operators=[DEPTHWISE],
        isas=[Isa.MVE],
        # How many channels make a block is a setting of the firmware's build, 124 by default.
        applies=lambda call: (
            call["bias"] is None
            and call.dims("input").c > 1
            and (call["depth_multiplier"], *call["dilation"]) == (1, 1, 1)
        ),
        effect="moves a null bias pointer on for each block of channels, and then reads a bias from there",
        remedy=_WITH_BIAS,
        evidence="its source, and ExecuTorch pull request 21825",
    ),
    Fault(
        code="linear_layout",
        kernel="arm_fully_connected_s8",
        operators=[LINEAR],
        isas=[Isa.MVE],
        applies=lambda call: call["kernel_sum"] is None,
        effect="returns an error without a `kernel_sum`: the layer is laid out for a core that has no MVE",
        remedy=_FOR_THE_CORE,
        evidence="its source, which refuses a null buffer",
    ),
    Fault(
        code="linear_layout",
        kernel="arm_fully_connected_s8",
        operators=[LINEAR],
        isas=[Isa.SCALAR, Isa.DSP],
        applies=lambda call: call["bias"] is None and call["kernel_sum"] and _folds_a_bias(call),
        effect="loses the bias, which lies in `kernel_sum`: the layer is laid out for a core that has MVE",
        remedy=_FOR_THE_CORE,
        evidence="ExecuTorch pull request 20045; CMSIS-NN's kernel, built for a Cortex-M4, was wrong",
    ),
)
LAST_FIX = max((each.fixed_in for each in FAULTS if each.fixed_in), key=_numbers)
