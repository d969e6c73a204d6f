"""Writes TOSA graphs directly: that takes milliseconds, and reaches what ExecuTorch seldom emits."""

import itertools
import math
from dataclasses import dataclass

import numpy as np
import tosa_serializer as ts

DTYPES = {
    "bool": ts.DType.BOOL,
    "int8": ts.DType.INT8,
    "int16": ts.DType.INT16,
    "int32": ts.DType.INT32,
    "int48": ts.DType.INT48,
    "shape": ts.DType.SHAPE,
}
PROPAGATE = ts.NanPropagationMode.PROPAGATE


@dataclass(frozen=True)
class Value:
    name: str
    shape: tuple
    dtype: str

    @property
    def sum_dtype(self):
        return "int32" if self.dtype == "int8" else "int48"


class Graph:
    def __init__(self):
        self.serializer = ts.TosaSerializer(targetMajor=1, targetMinor=0, targetPatch=0, targetDraft=False)
        self.block = self.serializer.currRegion.currBasicBlock
        self.random = np.random.default_rng(0)
        self.names = (f"t{number}" for number in itertools.count())
        self.tensors = {}
        self.draws = []

    def tensor(self, shape, dtype):
        value = Value(next(self.names), tuple(shape), dtype)
        self.tensors[value] = self.block.addTensor(value.name, list(shape), DTYPES[dtype])
        return value

    def input(self, *shape, dtype="int8", within=None, draw=None):
        value = self.tensor(shape, dtype)
        self.serializer.addInputTensor(self.tensors[value])
        low, high = within or (np.iinfo(dtype).min, np.iinfo(dtype).max)
        self.draws.append(draw or (lambda random: random.integers(low, high + 1, shape).astype(dtype)))
        return value

    def constant(self, values, dtype):
        values = np.atleast_1d(np.asarray(values, "int64" if dtype in ("int48", "shape") else dtype))
        name = next(self.names)
        self.serializer.addConst(list(values.shape), DTYPES[dtype], values, name)
        return Value(name, values.shape, dtype)

    def zero_point(self, like, value=-7):
        """Only int8 may have one."""
        return self.constant(value if like.dtype == "int8" else 0, like.dtype)

    def op(self, name, inputs, *attributes, shape=None, dtype=None):
        shape = shape or np.broadcast_shapes(*(value.shape for value in inputs))
        result = self.tensor(shape, dtype or inputs[0].dtype)
        code, attribute = getattr(ts.Op, name), ts.TosaSerializerAttribute()
        attribute.setAttribute(code, *attributes)
        self.serializer.addOperator(code, [value.name for value in inputs], [result.name], attribute)
        return result

    def rescale(self, x, scales, dtype, zero_point=3, double=False):
        bits = 15 if x.dtype == "int48" else 31
        fractions, exponents = np.frexp(np.atleast_1d(scales))
        operands = [
            x,
            self.constant(fractions * 2**bits, f"int{bits + 1}"),
            self.constant(bits - exponents, "int8"),
            self.zero_point(x),
            self.constant(zero_point if dtype == "int8" else 0, dtype),
        ]
        rounding = ts.RoundingMode.DOUBLE_ROUND if double else ts.RoundingMode.SINGLE_ROUND
        attributes = (bits == 31, rounding, len(fractions) > 1, False, False)
        return self.op("RESCALE", operands, *attributes, shape=x.shape, dtype=dtype)

    def conv(
        self, x, depth, kernel, stride=(1, 1), pad=(0, 0, 0, 0), dilation=(1, 1), edit=None, double=False
    ):
        """Depthwise if `depth` is None. `edit` changes the random weights."""
        layout = (*kernel, x.shape[3], 1) if depth is None else (depth, *kernel, x.shape[3])
        weights = self.random.integers(-127, 128, layout)
        weights = edit(weights) if edit else weights
        name, depth = ("DEPTHWISE_CONV2D", x.shape[3]) if depth is None else ("CONV2D", depth)
        bias = self.constant(self.random.integers(-300, 300, depth), x.sum_dtype)
        operands = [x, self.constant(weights, "int8"), bias, self.zero_point(x), self.constant(0, "int8")]
        dilated = [(size - 1) * step + 1 for size, step in zip(kernel, dilation, strict=True)]
        shape = (1, *_positions(x, dilated, stride, pad), depth)
        attributes = (list(pad), list(stride), list(dilation), False, DTYPES[x.sum_dtype])
        sums = self.op(name, operands, *attributes, shape=shape, dtype=x.sum_dtype)
        gain = math.sqrt((weights**2).sum() / depth)
        return self.rescale(sums, self.random.uniform(0.5, 0.9, depth) / gain, x.dtype, double=double)

    def transposed_conv(self, x, depth, kernel, stride):
        weights = self.constant(self.random.integers(-127, 128, (depth, kernel, kernel, x.shape[3])), "int8")
        bias = self.constant(self.random.integers(-300, 300, depth), x.sum_dtype)
        operands = [x, weights, bias, self.zero_point(x), self.constant(0, "int8")]
        shape = (1, *((size - 1) * stride + kernel for size in x.shape[1:3]), depth)
        attributes = ([0] * 4, [stride] * 2, False, DTYPES[x.sum_dtype])
        sums = self.op("TRANSPOSE_CONV2D", operands, *attributes, shape=shape, dtype=x.sum_dtype)
        return self.rescale(sums, 0.002, x.dtype)

    def pool(self, name, x, kernel, stride=(1, 1), pad=(0, 0, 0, 0)):
        shape = (1, *_positions(x, kernel, stride, pad), x.shape[3])
        window = list(kernel), list(stride), list(pad)
        if name == "MAX_POOL2D":
            return self.op(name, [x], *window, PROPAGATE, shape=shape)
        return self.op(
            name, [x, self.zero_point(x), self.zero_point(x, 5)], *window, ts.DType.INT32, shape=shape
        )

    def table(self, x):
        if x.dtype == "int8":
            return self.op(
                "TABLE", [x, self.constant(self.random.permutation(256) - 128, "int8")], shape=x.shape
            )
        entries = self.constant(self.random.integers(-16000, 16000, 513), "int16")
        return self.op("TABLE", [x, entries], shape=x.shape, dtype="int32")

    def sum(self, name, a, b, scales=(0.5, 0.31), double=False):
        """As a quantized ADD or SUB is lowered."""
        headroom = 2**20 if a.dtype == "int8" else 2**15
        wide = [
            self.rescale(x, s * headroom, "int32", double=double) for x, s in zip((a, b), scales, strict=True)
        ]
        return self.rescale(self.op(name, wide), 0.93 / headroom, a.dtype, double=double)

    def mul(self, a, b, shift=0):
        shape = np.broadcast_shapes(a.shape, b.shape)
        return self.op("MUL", [a, b, self.constant(shift, "int8")], shape=shape, dtype="int32")

    def slice(self, x, start, size):
        return self.op("SLICE", [x, self.constant(start, "shape"), self.constant(size, "shape")], shape=size)

    def pad(self, x, amounts, value):
        shape = [size + sum(amounts[2 * axis : 2 * axis + 2]) for axis, size in enumerate(x.shape)]
        return self.op(
            "PAD", [x, self.constant(amounts, "shape"), self.constant(value, x.dtype)], shape=shape
        )

    def transpose(self, x, *order):
        return self.op("TRANSPOSE", [x], list(order), shape=[x.shape[axis] for axis in order])

    def reduce(self, name, x, axis, *attributes):
        return self.op(name, [x], axis, *attributes, shape=(*x.shape[:axis], 1, *x.shape[axis + 1 :]))

    def resize(self, x, mode, scale, offset=(0, 0), border=(0, 0)):
        sizes = [
            ((x.shape[1 + axis] - 1) * scale[2 * axis] - offset[axis] + border[axis]) // scale[2 * axis + 1]
            + 1
            for axis in (0, 1)
        ]
        operands = [x, *(self.constant(values, "shape") for values in (scale, offset, border))]
        dtype = x.sum_dtype if mode == "BILINEAR" else x.dtype
        return self.op(
            "RESIZE", operands, getattr(ts.ResizeMode, mode), shape=(1, *sizes, x.shape[3]), dtype=dtype
        )

    def serialize(self, outputs):
        for output in outputs:
            self.serializer.addOutputTensor(self.tensors[output])
        return bytes(self.serializer.serialize())


def _positions(x, kernel, stride, pad):
    return [
        (x.shape[1 + axis] + pad[2 * axis] + pad[2 * axis + 1] - kernel[axis]) // stride[axis] + 1
        for axis in (0, 1)
    ]
