"""Arm's own streams with the outputs that its firmware expects, and the rules that they need.

The files are not ours to keep here. ETDRIFT_TEST_ARM_VECTORS names their folder.
"""

import os
from pathlib import Path

import numpy as np
import pytest

from etdrift.ethos_u import Simulator
from tests.ethos_u.programs import assert_exact, compiled, one_sum, reference
from tests.ethos_u.streams import Stream

FOLDER = os.environ.get("ETDRIFT_TEST_ARM_VECTORS")
MUL = 0
GLOBAL_SCALE = 1 << 8
FORCE_INT8 = 3 << 12


@pytest.mark.skipif(not FOLDER, reason="ETDRIFT_TEST_ARM_VECTORS is not set")
def test_arms_vectors_are_exact():
    exact = {}
    for path in Path(FOLDER).glob("*.npz"):
        with np.load(path) as vector:
            [output] = Simulator(vector["blob"].tobytes()).run([vector["input_0"]])
            exact[path.stem] = np.array_equal(output.ravel(), vector["expected_0"].ravel())
    assert len(exact) >= 20
    assert [name for name in exact if not exact[name]] == []


def result(stream, program):
    inputs, _ = reference(program)
    return Simulator(stream.blob()).run(inputs)[0].reshape(inputs[0].shape)


@pytest.mark.parametrize("accelerator", ["u55-128", "u65-256", "u85-256"])
def test_a_product_of_32_bit_operands_takes_only_the_shift(accelerator):
    stream = Stream(compiled(one_sum, accelerator)).set_mode("OP_ELEMENTWISE", MUL)
    rounding = stream.register("OFM_SCALE", "OP_ELEMENTWISE") >> 45 << 45
    stream.insert("OP_ELEMENTWISE", OFM_SCALE=rounding | 2 << 32 | 1 << 30)
    a, b = reference(one_sum)[0]
    np.testing.assert_array_equal(result(stream, one_sum), (a * b + 2) >> 2)


@pytest.mark.parametrize(
    ("accelerator", "activation", "added"),
    [("u55-128", 0, 0), ("u65-256", 0, 0), ("u55-128", FORCE_INT8, 5), ("u85-256", 0, 5)],
)
def test_only_a_u85_or_a_forced_range_adds_a_zero_point_to_32_bits(accelerator, activation, added):
    stream = Stream(compiled(one_sum, accelerator)).insert("OP_ELEMENTWISE", OFM_ZERO_POINT=5)
    stream.set_bits("OP_ELEMENTWISE", "ACTIVATION", activation)
    np.testing.assert_array_equal(result(stream, one_sum), sum(reference(one_sum)[0]) + added)


def maximum(g):
    return g.pool("MAX_POOL2D", g.input(1, 6, 5, 8), (2, 2))


def padded_average(g):
    return g.pool("AVG_POOL2D", g.input(1, 6, 5, 8), (3, 3), pad=(1, 1, 1, 1))


def unpadded_average(g):
    return g.pool("AVG_POOL2D", g.input(1, 6, 5, 8), (2, 2))


def halving(program, accelerator):
    return Stream(compiled(program, accelerator)).insert("OP_POOL", OFM_SCALE=1 << 32 | 1)


@pytest.mark.parametrize("accelerator", ["u55-128", "u65-256"])
def test_a_maximum_without_the_global_scale_is_not_scaled(accelerator):
    stream = halving(maximum, accelerator)
    stream.insert("OP_POOL", OFM_PRECISION=stream.register("OFM_PRECISION", "OP_POOL") & ~GLOBAL_SCALE)
    assert_exact(Simulator(stream.blob()), maximum)


@pytest.mark.parametrize(
    ("program", "accelerator"),
    [(padded_average, "u55-128"), (padded_average, "u85-256"), (unpadded_average, "u85-256")],
)
def test_an_average_that_divides_by_itself_ignores_the_scale(program, accelerator):
    assert_exact(Simulator(halving(program, accelerator).blob()), program)


def test_an_unpadded_average_of_a_u55_needs_the_scale():
    with pytest.raises(AssertionError, match="not equal"):
        assert_exact(Simulator(halving(unpadded_average, "u55-128").blob()), unpadded_average)
