"""Faults of Vela 5.2.0 that the simulation shows. A release that mends one will fail its test."""

import numpy as np
import pytest
import torch
from executorch.backends.arm.ethosu import EthosUCompileSpec, EthosUPartitioner
from executorch.backends.arm.quantizer import EthosUQuantizer, get_symmetric_quantization_config
from executorch.exir import to_edge_transform_and_lower
from executorch.exir.lowered_backend_module import get_lowered_submodules
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

from etdrift.ethos_u import Simulator
from etdrift.ethos_u.errors import AddressRange, FaultKind, Region, StreamFault
from tests.ethos_u.graphs import PROPAGATE
from tests.ethos_u.programs import SAME, assert_exact, compiled, reference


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


def test_a_table_that_is_fused_into_a_transpose_lands_past_a_small_shram():
    torch.manual_seed(0)
    module = torch.nn.Sequential(torch.nn.Conv2d(8, 8, 1), torch.nn.Sigmoid()).eval()
    with pytest.raises(StreamFault) as raised:
        Simulator(exported(module, torch.randn(1, 8, 12, 10), "ethos-u55-64")).check()
    fault = raised.value
    assert (fault.kind, fault.is_bad_access) == (FaultKind.OUT_OF_SHRAM, True)
    assert (fault.place.operation, fault.span) == ("DMA", AddressRange(Region.SHRAM, 16384, 16640))


def test_a_right_shift_that_should_truncate_rounds_on_a_u55():
    def shift(g):
        operands = [g.input(40, dtype="int32", within=limits) for limits in ((-999, 999), (1, 5))]
        return g.op("ARITHMETIC_RIGHT_SHIFT", operands, False)

    (values, shifts), _ = reference(shift)
    [output] = Simulator(compiled(shift, "u55-128")).run([values, shifts])
    np.testing.assert_array_equal(output.ravel(), values + (1 << shifts - 1) >> shifts)
    assert_exact(Simulator(compiled(shift, "u85-256")), shift)


def test_a_condition_that_is_also_an_output_selects_only_the_lowest_bit():
    def select(g):
        a, b = (g.input(40, dtype="int32", within=(-99, 99)) for _ in range(2))
        greater = g.op("GREATER", [a, b], dtype="bool")
        return [greater, g.op("SELECT", [greater, a, b], dtype="int32")]

    (a, b), _ = reference(select)
    _, output = Simulator(compiled(select, "u85-256")).run([a, b])
    np.testing.assert_array_equal(output.ravel(), np.where(a > b, a & 1 | b & ~1, b))


def sliced(g):
    return g.slice(g.input(1, 12, 6, 8), (0, 2, 2, 0), (1, 10, 4, 8))


def maximum_of_a_slice(g):
    return g.reduce("REDUCE_MAX", sliced(g), 3, PROPAGATE)


def transposed_convolution_of_a_slice(g):
    return g.transposed_conv(sliced(g), 4, kernel=2, stride=2)


def dilated_convolution_of_a_slice(g):
    return g.conv(sliced(g), 4, (3, 3), pad=SAME, dilation=(3, 1))


def convolution_of_zero_padding(g):
    return g.conv(g.pad(g.input(1, 6, 6, 4), (0, 0, 1, 1, 1, 1, 0, 0), 0), 4, (3, 3))


def cascade_with_equal_stride_and_dilation(g):
    first = g.conv(g.input(1, 46, 21, 3), 16, (3, 3), pad=SAME)
    return g.conv(first, 1, (3, 3), stride=(3, 1), dilation=(3, 1))


@pytest.mark.parametrize("accelerator", ["u55-128", "u85-256"])
@pytest.mark.parametrize(
    "program",
    [
        maximum_of_a_slice,
        transposed_convolution_of_a_slice,
        dilated_convolution_of_a_slice,
        convolution_of_zero_padding,
        cascade_with_equal_stride_and_dilation,
    ],
)
def test_wrong_results_from_valid_accesses(accelerator, program):
    inputs, [expected] = reference(program)
    [output] = Simulator(compiled(program, accelerator, "Shared_Sram", "--optimise=Size")).run(inputs)
    assert np.mean(output.ravel() != expected.ravel()) > 0.25
