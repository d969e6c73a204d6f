"""What is not simulated is said by name, and is neither a result nor a fault."""

import numpy as np
import pytest

from etdrift.ethos_u import Simulator
from etdrift.ethos_u.errors import Unsupported
from tests.ethos_u.programs import compiled, one_convolution, one_sum, one_table, reference, u85_indexing
from tests.ethos_u.streams import Stream, block


@pytest.mark.parametrize(
    ("program", "accelerator", "operation", "register", "bits", "feature"),
    [
        (one_convolution, "u55-128", "OP_CONV", "ACTIVATION", 3, "built-in tanh"),
        (one_convolution, "u85-256", "OP_CONV", "ACTIVATION", 11, "built-in tanh"),
        (one_convolution, "u55-128", "OP_CONV", "KERNEL_STRIDE", 1 << 5, "4x4 kernel"),
        (one_convolution, "u55-128", "OP_CONV", "IFM_PRECISION", 2 << 2, "more than 16 bits"),
        (one_convolution, "u85-256", "OP_CONV", "IFM_PRECISION", 1 << 14, "TILE3X1"),
        (one_convolution, "u85-256", "OP_CONV", "OFM_PRECISION", 1 << 9 | 1 << 11, "reversed and transposed"),
        (one_convolution, "u85-256", "OP_CONV", "OFM_SCALE", 3 << 45, "SYMMETRIC rounding"),
        (one_convolution, "u55-128", "OP_CONV", "ACC_FORMAT", 2, "floating-point accumulators"),
        (one_table, "u65-256", "OP_DMA_START", "DMA0_SRC_REGION", 1 << 9, "two or three dimensions"),
        (one_sum, "u55-128", "OP_ELEMENTWISE", "OFM_SCALE", 2, "multiplier in OFM_SCALE"),
        (one_sum, "u55-128", "OP_ELEMENTWISE", "OPA_SCALE", 2, "operands of a 32-bit sum"),
    ],
)
def test_a_mode_is_refused_on_loading(program, accelerator, operation, register, bits, feature):
    stream = Stream(compiled(program, accelerator)).set_bits(operation, register, bits)
    with pytest.raises(Unsupported) as raised:
        Simulator(stream.blob())
    assert feature in raised.value.feature
    assert raised.value.place.offset == stream.offset(operation)


def test_a_conditional_branch():
    stream = Stream(compiled(one_sum, "u85-256")).insert("OP_STOP", OP_BRANCH=1 << 32)
    with pytest.raises(Unsupported, match="conditional branches"):
        Simulator(stream.blob())


@pytest.mark.parametrize(
    ("extra", "feature"),
    [
        (block("persistent_size", bytes(4)), "persistent region"),
        (block("weight_data", b"key", external=True), "weight_data block that is stored outside"),
    ],
)
def test_blocks(extra, feature):
    with pytest.raises(Unsupported, match=feature):
        Simulator(Stream(compiled(one_sum)).blob(extra))


@pytest.mark.parametrize(
    ("mode", "operands", "feature"),
    [(1, (2**31 - 1, 1), "overflows 32 bits"), (9, (1, 32), "a shift by"), (11, (1, 0), "division by zero")],
)
def test_values_that_reach_a_guess_stop_a_run_but_no_check(mode, operands, feature):
    simulator = Simulator(Stream(compiled(one_sum, "u85-256")).set_mode("OP_ELEMENTWISE", mode).blob())
    simulator.check()
    with pytest.raises(Unsupported, match=feature):
        simulator.run([np.full(120, value, np.int32) for value in operands])


def test_a_sum_beyond_the_accumulators():
    def total(g):
        return g.reduce("REDUCE_SUM", g.input(1, 1, 1, 4, dtype="int32"), 3)

    with pytest.raises(Unsupported, match="overflows the accumulators"):
        Simulator(compiled(total)).run([np.full(4, 2**30, np.int32)])


@pytest.mark.parametrize(("index", "feature"), [(9, "beyond DMA0_IDX_MAX"), (0, "one row twice")])
def test_indices_whose_effect_is_unknown(index, feature):
    (rows, indices, updates), _ = reference(u85_indexing)
    with pytest.raises(Unsupported, match=feature):
        Simulator(compiled(u85_indexing, "u85-256")).run([rows, np.full_like(indices, index), updates])
