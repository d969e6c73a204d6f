"""Faults of Vela 5.2.0, in the order of docs/faults.md. A release that mends one will fail its test.

Each test asserts the registers that contradict the TOSA graph, which needs none of the simulator's
arithmetic. Most then assert what the simulation makes of them.
"""

import numpy as np
import pytest
import torch
import tosa_serializer as ts
from executorch.backends.arm.ethosu import EthosUCompileSpec, EthosUPartitioner
from executorch.backends.arm.quantizer import EthosUQuantizer, get_symmetric_quantization_config
from executorch.exir import to_edge_transform_and_lower
from executorch.exir.lowered_backend_module import get_lowered_submodules
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

from etdrift.ethos_u import Simulator
from etdrift.ethos_u.blob import read_blob
from etdrift.ethos_u.commands import Operation, decode
from etdrift.ethos_u.errors import AddressRange, DamagedStream, FaultKind, Region, StreamFault
from tests.ethos_u.graphs import PROPAGATE
from tests.ethos_u.programs import SAME, assert_exact, compiled, reference

U55, U65, U85 = "u55-128", "u65-256", "u85-256"
on_u55_and_u65 = pytest.mark.parametrize("accelerator", [U55, U65])
on_every_family = pytest.mark.parametrize("accelerator", [U55, U65, U85])


def operations(blob, *names):
    """The registers of each operation that has one of these names, such as CONV or POOL.MAX."""
    parts = read_blob(blob)
    steps = decode(parts.commands, parts.accelerator.family)
    return [step.registers for step in steps if isinstance(step, Operation) and step.place.operation in names]


def padding(registers):
    return tuple(registers[f"IFM_PAD_{side}"] for side in ("TOP", "BOTTOM", "LEFT", "RIGHT"))


def offset_in_input(blob, registers):
    return registers["IFM_BASE0"] - read_blob(blob).inputs[0].offset


def offset_in_output(blob, registers):
    return registers["OFM_BASE0"] - read_blob(blob).outputs[0].offset


def assert_wrong(blob, program):
    inputs, [expected] = reference(program)
    [output] = Simulator(blob).run(inputs)
    assert np.mean(output.ravel() != expected.ravel()) > 0.25


def fault_of(blob):
    with pytest.raises(StreamFault) as raised:
        Simulator(blob).check()
    return raised.value


def convolution(g, name, x, layout, depth, stride=1, pad=(0, 0, 0, 0), dilation=1):
    """3x3. Unlike `Graph.conv`, it takes a batch, or several outputs for each depthwise channel."""
    weights = g.constant(g.random.integers(-127, 128, layout), "int8")
    operands = [x, weights, g.constant([0] * depth, "int32"), g.zero_point(x), g.constant(0, "int8")]
    padded = x.shape[1] + pad[0] + pad[1], x.shape[2] + pad[2] + pad[3]
    sizes = [(size - 2 * dilation - 1) // stride + 1 for size in padded]
    attributes = (list(pad), [stride] * 2, [dilation] * 2, False, ts.DType.INT32)
    sums = g.op(name, operands, *attributes, shape=(x.shape[0], *sizes, depth), dtype="int32")
    return g.rescale(sums, 0.002, "int8")


# A SLICE that Vela merges into the operator that reads it


def sliced(g, batch=1):
    """It starts at byte 112 of its input: 2 rows of 48 bytes, and 2 columns of 8."""
    return g.slice(g.input(batch, 11, 6, 8), (0, 2, 2, 0), (batch, 9, 4, 8))


def dilated_depthwise(g):
    """As ExecuTorch lowers Conv2d(3, 6, 3, stride=3, padding=1, dilation=2, groups=3) on 1x3x8x11."""
    used = g.slice(g.input(1, 8, 11, 3), (0, 0, 0, 0), (1, 7, 10, 3))
    return convolution(g, "DEPTHWISE_CONV2D", used, (3, 3, 3, 2), 6, stride=3, pad=(1, 0, 1, 0), dilation=2)


def batched_convolution_of_a_slice(g):
    return convolution(g, "CONV2D", sliced(g, batch=2), (4, 3, 3, 8), 4, pad=SAME)


def padded_dilation_of_a_slice(g):
    return g.conv(
        g.slice(g.input(1, 9, 6, 8), (0, 0, 0, 0), (1, 9, 4, 8)), 4, (3, 3), pad=SAME, dilation=(3, 1)
    )


def long_stride_of_a_slice(g):
    return g.conv(sliced(g), 4, (3, 3), stride=(4, 1), pad=SAME)


def transposed_convolution_of_a_slice(g):
    return g.transposed_conv(sliced(g), 4, kernel=2, stride=2)


@pytest.mark.parametrize(
    ("program", "accelerator"),
    [
        *(
            (program, accelerator)
            for program in (dilated_depthwise, batched_convolution_of_a_slice, padded_dilation_of_a_slice)
            for accelerator in (U55, U65, U85)
        ),
        (long_stride_of_a_slice, U85),
        (transposed_convolution_of_a_slice, U55),
        (transposed_convolution_of_a_slice, U65),
    ],
)
def test_a_rewritten_convolution_of_a_slice_loses_its_top_and_left_padding(program, accelerator):
    blob = compiled(program, accelerator)
    top, _, left, _ = padding(operations(blob, "CONV", "DEPTHWISE")[0])
    assert (top, left) == (0, 0)  # each of these needs 1 and 1
    assert_wrong(blob, program)


@on_every_family
def test_a_convolution_of_a_slice_keeps_its_padding_if_it_is_not_rewritten(accelerator):
    def program(g):
        return convolution(g, "CONV2D", sliced(g), (4, 3, 3, 8), 4, pad=SAME)

    blob = compiled(program, accelerator)
    assert [padding(registers) for registers in operations(blob, "CONV")] == [SAME]
    assert_exact(Simulator(blob), program)


def unpadded_dilation_of_a_slice(g):
    return g.conv(sliced(g), 4, (3, 3), dilation=(3, 1))


@on_every_family
def test_a_dilation_of_three_takes_the_end_of_a_slice_for_padding(accelerator):
    blob = compiled(unpadded_dilation_of_a_slice, accelerator)
    assert padding(operations(blob, "CONV")[-1]) == (0, 1, 0, 2)  # the graph has none
    assert_wrong(blob, unpadded_dilation_of_a_slice)


def test_a_transposed_convolution_ignores_where_a_slice_starts_on_a_u85():
    blob = compiled(transposed_convolution_of_a_slice, U85)
    offsets = {offset_in_input(blob, registers) for registers in operations(blob, "CONV")}
    assert offsets == {0}  # and not 112
    assert_wrong(blob, transposed_convolution_of_a_slice)


def maximum_of_a_slice(g):
    return g.reduce("REDUCE_MAX", sliced(g), 3, PROPAGATE)


@on_every_family
def test_a_maximum_reads_the_tensor_and_not_its_slice(accelerator):
    blob = compiled(maximum_of_a_slice, accelerator)
    [pool] = operations(blob, "POOL.MAX")
    assert offset_in_input(blob, pool) == 0  # and not 112
    assert_wrong(blob, maximum_of_a_slice)


def sum_of_a_slice(g):
    four_channels = g.slice(g.input(1, 4, 6, 8), (0, 0, 0, 2), (1, 4, 6, 4))
    return g.rescale(g.reduce("REDUCE_SUM", g.rescale(four_channels, 1.0, "int32"), 3), 0.2, "int8")


def test_a_sum_reads_the_tensor_and_not_its_slice_on_a_u85():
    blob = compiled(sum_of_a_slice, U85)
    [pool] = operations(blob, "POOL.REDUCE_SUM")
    assert (offset_in_input(blob, pool), pool.size("IFM_DEPTH")) == (0, 8)  # and not (2, 4)
    assert_wrong(blob, sum_of_a_slice)


def product_of_a_slice(g):
    left, right = g.slice(g.input(1, 6, 8), (0, 2, 0), (1, 4, 8)), g.input(1, 8, 2)
    operands = [left, right, g.zero_point(left), g.zero_point(right)]
    return g.rescale(g.op("MATMUL", operands, shape=(1, 4, 2), dtype="int32"), 0.003, "int8")


@on_u55_and_u65
def test_a_matrix_product_reads_the_tensor_and_not_its_slice(accelerator):
    blob = compiled(product_of_a_slice, accelerator)
    first = operations(blob, "ELEMENTWISE.MUL")[0]
    assert (offset_in_input(blob, first), first.size("OFM_WIDTH")) == (0, 6)  # and not 4 rows from byte 16
    assert_wrong(blob, product_of_a_slice)


def rescale_of_a_slice(g):
    wide = g.input(1, 6, 4, 4, dtype="int32", within=(-999, 999))
    return g.rescale(g.slice(wide, (0, 2, 0, 0), (1, 4, 4, 4)), 0.1, "int8")


@on_u55_and_u65
def test_a_rescale_that_becomes_a_product_reads_the_tensor_and_not_its_slice(accelerator):
    blob = compiled(rescale_of_a_slice, accelerator)
    [product] = operations(blob, "ELEMENTWISE.MUL")
    assert offset_in_input(blob, product) == 0  # and not 2 rows of 64 bytes


# A PAD or CONCAT whose copy Vela merges into the operator before it


def conv_table_pad(g):
    """Conv2d(4, 8, 3), a table and ZeroPad2d((2, 1, 0, 2)): 8 planes of 24x24 in planes of 26x27."""
    planes = g.transpose(g.conv(g.input(1, 26, 26, 4), 8, (3, 3)), 0, 3, 1, 2)
    return g.pad(g.table(planes), (0, 0, 0, 0, 0, 2, 2, 1), 5)


@on_u55_and_u65
def test_a_transpose_with_a_table_writes_into_padding_with_the_unpadded_strides(accelerator):
    blob = compiled(conv_table_pad, accelerator)
    planes = [registers for registers in operations(blob, "POOL.AVERAGE") if registers["ACTIVATION"]]
    assert {registers["OFM_STRIDE_X"] for registers in planes} == {24}  # and not 27
    assert [offset_in_output(blob, registers) for registers in planes] == [2 + 24 * 24 * n for n in range(8)]


def test_a_convolution_that_transposes_into_padding_gets_weights_for_its_width_on_a_u85():
    blob = compiled(conv_table_pad, U85)
    registers = operations(blob, "CONV")[0]
    # A channel's scale record has 10 bytes, and the channels are filled up to a multiple of 16.
    assert (registers.size("OFM_DEPTH"), registers["SCALE_LENGTH"]) == (8, 320)  # and not 160
    with pytest.raises(DamagedStream, match="weight stream"):
        Simulator(blob).check()


def two_rows_above(g, x):
    return g.pad(x, (0, 0, 2, 0, 0, 0, 0, 0), 5)


def padded_maximum(g):
    return two_rows_above(g, g.reduce("REDUCE_MAX", g.input(1, 5, 6, 8), 3, PROPAGATE))


def concatenated_maximum(g):
    x, first = g.input(1, 5, 6, 8), g.input(1, 2, 6, 1)
    return g.op("CONCAT", [first, g.reduce("REDUCE_MAX", x, 3, PROPAGATE)], 1, shape=(1, 7, 6, 1))


@on_every_family
@pytest.mark.parametrize("program", [padded_maximum, concatenated_maximum])
def test_a_maximum_is_written_over_the_whole_padded_tensor(accelerator, program):
    blob = compiled(program, accelerator)
    [pool] = operations(blob, "POOL.MAX")
    assert (offset_in_output(blob, pool), pool.size("OFM_HEIGHT")) == (0, 42)  # and not 30 from byte 12


def padded_depth_multiplier(g):
    return two_rows_above(g, convolution(g, "DEPTHWISE_CONV2D", g.input(1, 5, 5, 3), (3, 3, 3, 2), 6))


@on_every_family
def test_a_depth_multiplier_writes_to_the_start_of_the_padded_tensor(accelerator):
    blob = compiled(padded_depth_multiplier, accelerator)
    *_, last_transpose, _fill = operations(blob, "POOL.AVERAGE", "POOL.SUM")
    # A U85 transposes at once, and the others in 9 steps of 6 bytes. All lack 2 rows of 18 bytes.
    assert offset_in_output(blob, last_transpose) == (0 if accelerator == U85 else 48)
    assert fault_of(blob).kind is FaultKind.UNWRITTEN_READ


def padded_rescale(g):
    return two_rows_above(g, g.transposed_conv(g.input(1, 3, 3, 4), 4, kernel=2, stride=2))


@on_u55_and_u65
def test_a_rescale_that_becomes_a_product_writes_to_the_start_of_the_padded_tensor(accelerator):
    blob = compiled(padded_rescale, accelerator)
    [product] = operations(blob, "ELEMENTWISE.MUL")
    assert offset_in_output(blob, product) == 0  # and not 2 rows of 24 bytes
    assert fault_of(blob).kind is FaultKind.UNWRITTEN_READ


# Memory that is too small


def exported(module, example, accelerator):
    spec = EthosUCompileSpec(accelerator)
    quantizer = EthosUQuantizer(spec)
    quantizer.set_global(get_symmetric_quantization_config())
    prepared = prepare_pt2e(torch.export.export(module, (example,)).module(check_guards=False), quantizer)
    prepared(example)
    program = torch.export.export(convert_pt2e(prepared), (example,))
    edge = to_edge_transform_and_lower(program, partitioner=[EthosUPartitioner(spec)])
    [(_, lowered, _)] = get_lowered_submodules(edge.exported_program().graph_module)
    return lowered.processed_bytes


def table_of_a_transpose(g):
    return g.table(g.transpose(g.input(1, 12, 10, 8), 0, 1, 3, 2))


@pytest.mark.parametrize("accelerator", ["u55-32", "u55-64"])
def test_a_table_that_is_fused_into_a_transpose_lands_past_a_small_shram(accelerator):
    blob = compiled(table_of_a_transpose, accelerator)
    [dma] = operations(blob, "DMA")
    assert dma["DMA0_DST"] == read_blob(blob).accelerator.shram_bytes
    assert fault_of(blob).kind is FaultKind.OUT_OF_SHRAM


@pytest.mark.thorough
def test_executorch_exports_the_table_that_lands_past_a_small_shram():
    torch.manual_seed(0)
    module = torch.nn.Sequential(torch.nn.Conv2d(8, 8, 1), torch.nn.Sigmoid()).eval()
    fault = fault_of(exported(module, torch.randn(1, 8, 12, 10), "ethos-u55-64"))
    assert (fault.kind, fault.is_bad_access) == (FaultKind.OUT_OF_SHRAM, True)
    assert (fault.place.operation, fault.span) == ("DMA", AddressRange(Region.SHRAM, 16384, 16640))


def cascade_with_equal_stride_and_dilation(g):
    first = g.conv(g.input(1, 46, 21, 3), 16, (3, 3), pad=SAME)
    return g.conv(first, 1, (3, 3), stride=(3, 1), dilation=(3, 1))


@on_every_family
def test_a_rolling_buffer_is_sized_for_the_kernel_without_its_dilation(accelerator):
    blob = compiled(cascade_with_equal_stride_and_dilation, accelerator, "Shared_Sram", "--optimise=Size")
    convolutions = operations(blob, "CONV")
    rows = {registers["OFM_BASE0"] for registers in convolutions if registers.size("OFM_DEPTH") == 16}
    assert len(rows) == 6  # and one output row of the second convolution spans 7
    assert_wrong(blob, cascade_with_equal_stride_and_dilation)


def maximum_of_a_sum(g):
    sums = g.reduce("REDUCE_SUM", g.rescale(g.input(1, 2, 9, 134), 1.0, "int32"), 2)
    return g.reduce("REDUCE_MAX", g.rescale(sums, 0.1, "int8"), 3, PROPAGATE)


@on_u55_and_u65
def test_a_tensor_is_allocated_in_one_shape_and_written_in_another(accelerator):
    blob = compiled(maximum_of_a_sum, accelerator)
    [sums] = operations(blob, "CONV")
    end = sums["OFM_BASE0"] + sums.size("OFM_HEIGHT") * sums["OFM_STRIDE_Y"]
    assert end > read_blob(blob).scratch_bytes
    assert fault_of(blob).kind is FaultKind.OUT_OF_REGION


# Single operators


def selection_by_an_output(g):
    a, b = (g.input(40, dtype="int32", within=(-99, 99)) for _ in range(2))
    greater = g.op("GREATER", [a, b], dtype="bool")
    return [greater, g.op("SELECT", [greater, a, b], dtype="int32")]


def test_a_condition_that_is_also_an_output_selects_only_the_lowest_bit():
    blob = compiled(selection_by_an_output, U85)
    [widening] = operations(blob, "ELEMENTWISE.ADD")
    assert widening["IFM_BASE0"] == read_blob(blob).outputs[0].offset  # 0 or 1, where it needs 0 or -1
    (a, b), _ = reference(selection_by_an_output)
    _, output = Simulator(blob).run([a, b])
    np.testing.assert_array_equal(output.ravel(), np.where(a > b, a & 1 | b & ~1, b))


def truncating_shift(g):
    operands = [g.input(40, dtype="int32", within=limits) for limits in ((-999, 999), (1, 5))]
    return g.op("ARITHMETIC_RIGHT_SHIFT", operands, False)


@on_u55_and_u65
def test_a_right_shift_that_should_truncate_rounds(accelerator):
    blob = compiled(truncating_shift, accelerator)
    [shift] = operations(blob, "ELEMENTWISE.SHR")
    assert shift.field("OFM_PRECISION", 14, 2) == 0  # double rounding; 1 would truncate
    (values, shifts), _ = reference(truncating_shift)
    [output] = Simulator(blob).run([values, shifts])
    np.testing.assert_array_equal(output.ravel(), values + (1 << shifts - 1) >> shifts)


def test_a_right_shift_truncates_on_a_u85():
    assert_exact(Simulator(compiled(truncating_shift, U85)), truncating_shift)


def convolution_of_zero_padding(g):
    return g.conv(g.pad(g.input(1, 6, 6, 4), (0, 0, 1, 1, 1, 1, 0, 0), 0), 4, (3, 3))


@on_every_family
def test_a_convolution_that_absorbs_a_pad_loses_its_zero_point(accelerator):
    blob = compiled(convolution_of_zero_padding, accelerator)
    [registers] = operations(blob, "CONV")
    assert (padding(registers), registers["IFM_ZERO_POINT"]) == (SAME, 0)  # and not -7
    assert_wrong(blob, convolution_of_zero_padding)
