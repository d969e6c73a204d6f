"""A small blob cannot ask for gigabytes or for minutes."""

from dataclasses import replace

import numpy as np
import pytest

from etdrift.ethos_u import Simulator
from etdrift.ethos_u.allowance import Allowance
from etdrift.ethos_u.errors import DamagedStream, Unsupported
from etdrift.ethos_u.operations.output import RoundingMode, Scale
from tests.ethos_u.programs import compiled, one_convolution, one_sum, one_table
from tests.ethos_u.streams import Stream

GIB = 1 << 30


def roomy(program, accelerator="u55-128"):
    return Stream(compiled(program, accelerator)).change(scratch_bytes=GIB)


def one_pool(g):
    return g.pool("MAX_POOL2D", g.input(1, 4, 4, 1), (2, 2))


def huge_input():
    stream = roomy(one_sum)
    return stream.change(inputs=(replace(stream.parts.inputs[0], shape=(1, 1, 1, 1, 1, GIB // 8)),))


def many_outputs():
    stream = roomy(one_sum)
    return stream.change(outputs=(replace(stream.parts.outputs[0], shape=(1, 1, 1, 1, 1, 1 << 20)),) * 100)


def huge_output():
    return roomy(one_sum).insert("OP_ELEMENTWISE", OFM_HEIGHT_M1=4095, OFM_WIDTH_M1=2047)


def rows_far_apart():
    return roomy(one_sum).insert("OP_ELEMENTWISE", OFM_STRIDE_Y=GIB // 8)


def long_dma():
    return roomy(one_table).insert("OP_DMA_START", DMA0_SRC_REGION=1, DMA0_DST_REGION=1, DMA0_LEN=GIB // 2)


def huge_window():
    return roomy(one_pool).insert(
        "OP_POOL", KERNEL_HEIGHT_M1=0xFFFF, OFM_HEIGHT_M1=0xFFFF, OFM_WIDTH_M1=100, IFM_STRIDE_Y=0
    )


def repeated(stream, name, times):
    at = stream.find(name)
    stream.commands[at:at] = [stream.commands[at]] * times
    return stream


def many_operations():
    return repeated(roomy(one_sum), "OP_ELEMENTWISE", 50_000)


def endless_chain():
    stream = roomy(one_sum, "u85-256").set_bits("OP_ELEMENTWISE", "OFM_PRECISION", 2 << 14)
    return repeated(stream, "OP_ELEMENTWISE", 20)


@pytest.mark.parametrize(
    ("stream", "feature"),
    [
        (huge_input, "inputs or outputs of more than"),
        (many_outputs, "inputs or outputs of more than"),
        (huge_output, "a feature map of more than"),
        (rows_far_apart, "bytes of a region"),
        (long_dma, "bytes of a region"),
        (huge_window, "this much arithmetic"),
        (many_operations, "operations in .* bytes of commands"),
        (endless_chain, "a chain of operations"),
    ],
)
def test_it_is_refused(stream, feature):
    with pytest.raises(Unsupported, match=feature):
        Simulator(stream().blob()).check()


def test_blocks_of_weights_that_are_nearly_all_filling():
    stream = Stream(compiled(one_convolution, "u85-2048"))
    stream.insert("OP_CONV", IFM_DEPTH_M1=0, OFM_DEPTH_M1=999, OFM_BLK_DEPTH_M1=0)
    with pytest.raises(DamagedStream, match="cannot hold weights"):
        Simulator(stream.blob()).check()


def test_many_products_beyond_64_bits():
    with pytest.raises(Unsupported, match="more than 64 bits"):
        Scale(GIB, 40, RoundingMode.NATURAL).apply(np.full(1 << 19, 1 << 40))


def test_a_larger_blob_may_ask_for_more():
    Allowance(4 << 20).hold(1 << 26)
    with pytest.raises(Unsupported, match="in a blob of only 1,000 bytes"):
        Allowance(1000).hold(1 << 26)
