"""The tests' TOSA graphs, their results on the reference model, and the blobs that Vela makes of them."""

import functools

import numpy as np
import tosa_reference_model
from executorch.backends.arm.arm_vela import vela_compile

from tests.ethos_u.graphs import PROPAGATE, Graph

SAME = (1, 1, 1, 1)
SYSTEMS = {"u55": "Ethos_U55_High_End_Embedded", "u65": "Ethos_U65_High_End", "u85": "Ethos_U85_SYS_DRAM_Mid"}


def two_of_four(weights):
    return np.where(np.arange(weights.shape[-1]) % 4 < 2, weights, 0)


def convolutions(g, dtype="int8"):
    """Between them, every traversal, several blocks of each kind, and kernels that are cut into parts."""
    x, deep = g.input(1, 13, 11, 3, dtype=dtype), g.input(1, 4, 5, 136, dtype=dtype)
    wide = g.conv(x, 21, (3, 3), stride=(2, 2), pad=SAME)
    return [
        g.conv(wide, None, (3, 5), pad=(1, 1, 2, 2)),
        g.conv(wide, None, (3, 2), stride=(2, 2)),
        g.conv(x, 5, (10, 9), stride=(3, 1), pad=(2, 1, 0, 1)),
        g.conv(x, 9, (5, 2), dilation=(2, 1)),
        g.transposed_conv(g.input(1, 5, 4, 3), 6, kernel=3, stride=2),  # a U55 has none for int16
        g.conv(deep, 150, (1, 1)),
        g.conv(deep, 17, (2, 3), double=dtype == "int8"),
        g.conv(deep, 1, (1, 1)),
    ]


def convolutions_int16(g):
    return convolutions(g, "int16")


def compressible_weights(g):
    """Palettes, runs of zeros, and on a U85 the fast format and 2:4 sparsity."""
    x = g.input(1, 2, 2, 256)
    edits = (np.sign, lambda w: w // 20, lambda w: w * (abs(w) > 120), two_of_four, lambda w: w)
    return [g.conv(x, 48, (1, 1), edit=edit) for edit in edits]


def pooling(g, dtype="int8"):
    x = g.input(1, 11, 10, 19, dtype=dtype)
    return [
        g.pool("MAX_POOL2D", x, (3, 2), (2, 1), (1, 1, 0, 1)),
        g.pool("AVG_POOL2D", x, (3, 2), (2, 2)),
        g.pool("AVG_POOL2D", x, (2, 3), pad=(1, 0, 1, 1)),
        g.pool("AVG_POOL2D", x, (11, 10)),
        g.reduce("REDUCE_MAX", x, 1, PROPAGATE),
        g.resize(x, "NEAREST", (4, 2, 4, 2), (-1, -1), (1, 1)),
    ]


def pooling_int16(g):
    return pooling(g, "int16")


def arithmetic(g, dtype="int8"):
    a, b, row = (g.input(*shape, dtype=dtype) for shape in ((1, 5, 6, 18), (1, 5, 6, 18), (1, 1, 6, 1)))
    return [
        g.sum("ADD", a, b),
        g.sum("SUB", row, a, (0.27, 0.5)),
        g.sum("SUB", a, b, (0.5, 0.5)),
        g.sum("ADD", a, b, double=True),
        g.sum("SUB", g.constant([[[[9]]]], dtype), b),
        g.rescale(g.mul(a, row), 0.7 / np.iinfo(dtype).max, dtype),
        g.op("MAXIMUM", [g.rescale(a, 1.0, "int32"), g.rescale(row, 1.0, "int32")], PROPAGATE),
    ]


def arithmetic_int16(g):
    return arithmetic(g, "int16")


def integers(g):
    a, b = (g.input(1, 4, 5, 6, dtype="int32", within=(-30000, 30000)) for _ in range(2))
    shifts = g.input(1, 4, 5, 6, dtype="int32", within=(0, 12))
    return [
        g.op("SUB", [a, b]),
        g.op("MINIMUM", [a, b], PROPAGATE),
        g.mul(a, b),
        g.mul(a, b, shift=9),
        g.op("ABS", [a]),
        g.op("CLZ", [a]),
        g.op("ARITHMETIC_RIGHT_SHIFT", [a, shifts], True),
        g.op("LOGICAL_LEFT_SHIFT", [a, shifts]),
        g.reduce("REDUCE_SUM", a, 3),
        g.rescale(a, 0.3, "int16", double=True),
        g.rescale(a, 0.003, "int8"),
    ]


def tables(g):
    x, wide = g.input(1, 6, 7, 20), g.input(1, 6, 7, 20, dtype="int16")
    return [g.table(g.conv(g.table(x), 8, (1, 1))), g.rescale(g.table(wide), 2.0**-7, "int16")]


def movement(g):
    x, y = g.input(1, 5, 6, 7), g.input(2, 7, 4)
    left = g.input(2, 3, 7)
    return [
        *(g.transpose(x, 0, *order) for order in ((2, 1, 3), (1, 3, 2), (2, 3, 1), (3, 1, 2), (3, 2, 1))),
        *(g.op("REVERSE", [x], axis) for axis in (1, 2)),
        g.pad(g.slice(x, (0, 1, 2, 3), (1, 4, 3, 2)), (0, 0, 1, 2, 0, 1, 1, 0), 5),
        g.op("CONCAT", [x, x], 3, shape=(1, 5, 6, 14)),
        g.op("MATMUL", [left, y, g.zero_point(left), g.zero_point(y, 4)], shape=(2, 3, 4), dtype="int32"),
    ]


def network(g):
    """Large enough between its layers that --optimise=Size cascades it through rolling buffers."""
    first = g.conv(g.input(1, 33, 25, 3), 32, (3, 3), pad=SAME)
    narrow = g.conv(g.conv(first, None, (3, 3), stride=(2, 2), pad=SAME), 16, (1, 1))
    return [g.sum("ADD", g.table(g.conv(narrow, 16, (3, 3), pad=SAME)), narrow)]


def u85_logic(g):
    a, b = (g.input(1, 4, 5, 6, dtype="int32", within=(-9, 9)) for _ in range(2))
    positive = g.input(1, 4, 5, 6, dtype="int32", within=(1, 7))
    tests = [g.op(name, [a, b], dtype="bool") for name in ("EQUAL", "GREATER", "GREATER_EQUAL")]
    return [
        *tests,
        g.op("LOGICAL_NOT", [g.op("EQUAL", [a, positive], dtype="bool")]),
        g.op("SELECT", [g.op("GREATER", [b, a], dtype="bool"), a, positive], dtype="int32"),
        *(g.op(name, [a, b]) for name in ("BITWISE_AND", "BITWISE_OR", "BITWISE_XOR")),
        g.op("BITWISE_NOT", [a]),
        g.op("ARITHMETIC_RIGHT_SHIFT", [a, positive], False),
        g.op("INTDIV", [a, positive]),
        g.op("LOGICAL_RIGHT_SHIFT", [a, positive]),
        g.op("CAST", [g.input(1, 4, 5, 6, dtype="int32")], dtype="int8"),
    ]


def u85_sampling(g):
    x = g.input(1, 5, 7, 6, within=(-20, 20))
    return [
        g.resize(x, "BILINEAR", (4, 2, 6, 2), (-1, -2), (1, 2)),
        g.resize(x, "NEAREST", (3, 2, 2, 3)),
        g.resize(g.input(1, 1, 1, 6), "NEAREST", (3, 1, 3, 1), border=(2, 2)),
        g.op("REVERSE", [x], 3),
        g.reduce("REDUCE_MIN", x, 2, PROPAGATE),
        g.op("ARGMAX", [x], 1, PROPAGATE, shape=(1, 7, 6), dtype="int32"),
        g.op("ARGMAX", [x], 2, PROPAGATE, shape=(1, 5, 6), dtype="int32"),
        g.table(g.input(1, 3, 4, 5, dtype="int16")),
        g.conv(g.input(1, 9, 9, 8), 4, (5, 5), stride=(4, 4)),
    ]


def u85_indexing(g):
    def distinct(random):
        return np.array([random.permutation(9)[:4] for _ in range(2)], np.int32)

    rows, indices = g.input(2, 9, 5), g.input(2, 4, dtype="int32", draw=distinct)
    return [
        g.op("GATHER", [rows, indices], shape=(2, 4, 5)),
        g.op("SCATTER", [rows, indices, g.input(2, 4, 5)], shape=(2, 9, 5)),
    ]


EVERYWHERE = (
    *(convolutions, convolutions_int16, compressible_weights, pooling, pooling_int16),
    *(arithmetic, arithmetic_int16, integers, tables, movement, network),
)
U85_ONLY = (u85_logic, u85_sampling, u85_indexing)


@functools.cache
def built(program):
    graph = Graph()
    outputs = program(graph)
    return graph.serialize(outputs if isinstance(outputs, list) else [outputs]), graph.draws


@functools.cache
def reference(program, seed=0):
    """Seeded inputs, and the outputs that the TOSA reference model makes of them."""
    tosa, draws = built(program)
    random = np.random.default_rng(seed)
    inputs = [draw(random) for draw in draws]
    outputs, status = tosa_reference_model.run(tosa, inputs, verbosity="NONE")
    assert status == tosa_reference_model.GraphStatus.TOSA_VALID
    return inputs, outputs


@functools.cache
def compiled(program, accelerator="u55-128", memory_mode="Shared_Sram", *flags):
    arguments = [
        f"--accelerator-config=ethos-{accelerator}",
        "--config=Arm/vela.ini",
        "--output-format=raw",
        f"--system-config={SYSTEMS[accelerator[:3]]}",
        f"--memory-mode={memory_mode}",
        *flags,
    ]
    return vela_compile(built(program)[0], arguments).processed_bytes


def one_convolution(g):
    return g.conv(g.input(1, 6, 5, 8), 8, (3, 3), pad=SAME)


def one_table(g):
    return g.table(g.input(1, 4, 5, 6))


def one_sum(g):
    return g.op("ADD", [g.input(1, 4, 5, 6, dtype="int32", within=(-9, 9)) for _ in range(2)])


def assert_exact(simulator, program, seed=0):
    inputs, expected = reference(program, seed)
    for output, wanted in zip(simulator.run(inputs), expected, strict=True):
        np.testing.assert_array_equal(output.reshape(wanted.shape), wanted)
