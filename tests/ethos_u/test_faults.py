"""Each kind of fault, planted in a stream that is otherwise Vela's."""

from dataclasses import replace

import pytest

from etdrift.ethos_u import Simulator
from etdrift.ethos_u.errors import AddressRange, FaultKind, Region, StreamFault
from tests.ethos_u.programs import (
    assert_exact,
    compiled,
    network,
    one_convolution,
    one_sum,
    one_table,
    reference,
)
from tests.ethos_u.streams import Stream


@pytest.fixture(params=["u55-128", "u65-256", "u85-256"])
def accelerator(request):
    return request.param


@pytest.fixture
def convolution(accelerator):
    return Stream(compiled(one_convolution, accelerator))


def fault_of(stream, program, fast_scratch_bytes=None):
    """A check without inputs must find the same as a run."""
    simulator = Simulator(stream.blob(), fast_scratch_bytes)
    with pytest.raises(StreamFault) as checked:
        simulator.check()
    with pytest.raises(StreamFault) as ran:
        simulator.run(reference(program)[0])
    assert vars(checked.value) == vars(ran.value)
    return ran.value


def test_a_stream_that_is_only_reassembled_has_no_fault(convolution):
    simulator = Simulator(convolution.blob())
    simulator.check()
    assert_exact(simulator, one_convolution)


@pytest.mark.parametrize("register", ["IFM_BASE0", "OFM_BASE0"])
def test_one_byte_past_the_scratch_region(convolution, register):
    size = convolution.parts.scratch_bytes
    fault = fault_of(convolution.insert("OP_CONV", **{register: size - 239}), one_convolution)
    assert (fault.kind, fault.is_bad_access) == (FaultKind.OUT_OF_REGION, True)
    assert fault.span == AddressRange(Region.SCRATCH, size - 239, size + 1)
    assert (fault.place.offset, fault.place.operation) == (convolution.offset("OP_CONV"), "CONV")
    assert f"at offset {fault.place.offset:#x}" in str(fault)
    assert f"scratch [{size - 239}, {size + 1})" in str(fault)


@pytest.mark.parametrize(
    ("registers", "message"),
    [
        ({"OFM_REGION": 0, "OFM_BASE0": 0}, "read-only"),
        ({"IFM_REGION": 6}, "no such region"),
        ({"IFM_BASE0": 0, "IFM_STRIDE_Y": -40}, "scratch [-200, 40)"),
        ({"WEIGHT_BASE": 1 << 32}, "the weight stream is read from"),
    ],
)
def test_other_bad_accesses(convolution, registers, message):
    fault = fault_of(convolution.insert("OP_CONV", **registers), one_convolution)
    assert fault.is_bad_access
    assert message in str(fault)


def test_fast_scratch_is_held_to_the_size_that_the_caller_gives():
    stream = Stream(compiled(network, "u65-256", "Dedicated_Sram_384KB"))
    fault = fault_of(stream, network, fast_scratch_bytes=1024)
    assert (fault.kind, fault.span.region) == (FaultKind.OUT_OF_REGION, Region.FAST_SCRATCH)
    assert_exact(Simulator(stream.blob()), network)


def test_a_table_past_the_end_of_shram(accelerator):
    stream = Stream(compiled(one_table, accelerator))
    end = stream.parts.accelerator.shram_bytes
    fault = fault_of(stream.insert("OP_DMA_START", DMA0_DST=end - 128), one_table)
    assert (fault.kind, fault.is_bad_access) == (FaultKind.OUT_OF_SHRAM, True)
    assert fault.span == AddressRange(Region.SHRAM, end - 128, end + 128)


def test_an_input_that_was_never_written(convolution):
    size = convolution.parts.scratch_bytes
    convolution.change(scratch_bytes=size + 240).insert("OP_CONV", IFM_BASE0=size)
    fault = fault_of(convolution, one_convolution)
    assert (fault.kind, fault.is_bad_access) == (FaultKind.UNWRITTEN_READ, False)
    assert fault.span == AddressRange(Region.SCRATCH, size, size + 240)


def test_a_table_that_was_never_loaded(accelerator):
    fault = fault_of(Stream(compiled(one_table, accelerator)).remove("OP_DMA_START"), one_table)
    assert (fault.kind, fault.span.region) == (FaultKind.UNWRITTEN_READ, Region.SHRAM)


def test_an_output_that_was_never_written(convolution):
    parts = convolution.parts
    moved = replace(parts.outputs[0], offset=parts.scratch_bytes)
    convolution.change(scratch_bytes=parts.scratch_bytes + 240, outputs=(moved,))
    fault = fault_of(convolution, one_convolution)
    assert (fault.kind, fault.place) == (FaultKind.UNWRITTEN_READ, None)
    assert "output 0" in str(fault)


@pytest.mark.parametrize("register", ["IFM_ZERO_POINT", "ACTIVATION", "KERNEL_STRIDE", "BLOCKDEP"])
def test_an_unset_register(convolution, register):
    fault = fault_of(convolution.remove(register), one_convolution)
    assert (fault.kind, fault.is_bad_access) == (FaultKind.UNSET_REGISTER, False)
    assert fault.place.offset == convolution.offset("OP_CONV")
    assert register in str(fault)


def test_a_convolution_over_its_own_input(convolution):
    start = convolution.parts.inputs[0].offset
    fault = fault_of(convolution.insert("OP_CONV", OFM_BASE0=start), one_convolution)
    assert (fault.kind, fault.span) == (
        FaultKind.OUTPUT_OVER_INPUT,
        AddressRange(Region.SCRATCH, start, start + 240),
    )


def test_a_sum_may_be_in_place_but_not_shifted(accelerator):
    stream = Stream(compiled(one_sum, accelerator))
    start = stream.parts.outputs[0].offset
    assert start in [tensor.offset for tensor in stream.parts.inputs]
    assert_exact(Simulator(stream.blob()), one_sum)
    stream.change(scratch_bytes=4096).insert("OP_ELEMENTWISE", OFM_BASE0=start + 16)
    assert fault_of(stream, one_sum).kind is FaultKind.OUTPUT_OVER_INPUT


def test_a_table_that_is_used_while_it_is_fetched(accelerator):
    fault = fault_of(Stream(compiled(one_table, accelerator)).remove("OP_DMA_WAIT"), one_table)
    assert (fault.kind, fault.span.region) == (FaultKind.MISSING_WAIT, Region.SHRAM)
    assert "DMA_WAIT is missing" in str(fault)


def test_a_dma_over_what_a_kernel_still_reads(accelerator):
    def reloading(**wait):
        return Stream(compiled(one_table, accelerator)).insert("OP_STOP", **wait, OP_DMA_START=0)

    assert_exact(Simulator(reloading(OP_KERNEL_WAIT=0).blob()), one_table)
    for stream in (reloading(), reloading(OP_KERNEL_WAIT=1)):
        fault = fault_of(stream, one_table)
        assert (fault.kind, fault.place.operation) == (FaultKind.MISSING_WAIT, "DMA")
        assert "KERNEL_WAIT is missing" in str(fault)
