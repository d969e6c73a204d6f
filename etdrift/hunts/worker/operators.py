"""The operators that a hunt draws. To add one, add a line.

An entry has a weight, which is about how common the operator is in models that ship, and its code. The code
is an f-string over the operands `x`, `y` and `z`, the shape `s` of `x`, and the attributes. Each attribute
has a list of values, the simplest first. One that the code does not mention is passed as a keyword, so its
first value must be torch's default. A value need not fit every shape: a step is kept only if eager takes it.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from etdrift.hunts.sketch import Holder, Size

ANY_RANK, SOME_AXIS, MATRICES, IMAGES = range(6), range(1, 6), range(2, 6), (4,)


@dataclass(frozen=True)
class Operand:
    """How a further operand is made, when it is no earlier result."""

    forms: Sequence[str]  # expressions for its shape, the simplest first
    values: str = "normal"  # as for a root, or an expression for the limit of an index
    holders: Sequence[Holder] = ("input", "parameter")


@dataclass(frozen=True)
class Operator:
    weight: float
    code: str  # the call; or with `call`, the layer's constructor
    ranks: Sequence[int]
    attributes: Mapping[str, Sequence[Any]]
    operands: Sequence[Operand] = ()
    call: str | None = None  # how the layer `m` is called


def function(
    weight: float, code: str, ranks: Sequence[int] = ANY_RANK, *operands: Operand, **choices: Any
) -> Operator:
    return Operator(weight, code, ranks, choices, operands)


def layer(weight: float, code: str, ranks: Sequence[int] = ANY_RANK, /, **choices: Any) -> Operator:
    """`call` is no attribute, but says how the layer `m` is called."""
    call = choices.pop("call", "{m}({x})")
    return Operator(weight, code, ranks, choices, call=call)


_BROADCASTS = ("s", "s[-1:]", "(*s[:-1], 1)", "(1, *s[1:2], *[1] * len(s[2:]))", "()", "(1,)", "(2, *s)")
OTHER, DIVISOR = Operand(_BROADCASTS), Operand(_BROADCASTS, "positive")
MASK = Operand(_BROADCASTS[:3], "mask", ("input", "buffer"))
ALIKE = Operand(["s"])
STATE = Operand(["s"], "zeros", ["buffer"])
CHANNELS, AXES, FLAG = Size("s[1]"), (-1, 1, 0, 2, -2, 3), (False, True)
WIDTHS = (4, 1, 3, 8, 16, 17, CHANNELS, Size("2 * s[1]"))
SCALARS = (2.0, 0.5, -1.5, 3)
BIAS = (True, False)


def _convolution(kernels: Sequence[Any], *further: Any) -> dict[str, Sequence[Any]]:
    """`further` are the strides, paddings and dilations that differ by axis."""
    return {
        "out_channels": WIDTHS,
        "kernel_size": kernels,
        "stride": (1, 2, 3, *further),
        "padding": (0, 1, 2, *further),
        "dilation": (1, 2, 3, *further),
        "groups": (1, CHANNELS, 2),
        "bias": BIAS,
    }


_CONV1D, _CONV2D = _convolution((3, 1, 2, 4, 5)), _convolution((3, 1, 2, 5, (1, 3), (3, 1), (2, 4)), (2, 1))
_PADDED = {"padding_mode": ("zeros", "zeros", "zeros", "reflect", "replicate")}
_POOL = {
    "kernel_size": (2, 3, 1, (2, 3), 4),
    "stride": (None, 1, 2, (1, 2)),
    "padding": (0, 1),
    "ceil_mode": FLAG,
}
_POOL1D = {**_POOL, "kernel_size": (2, 3, 1), "stride": (None, 1, 2)}
_REDUCE = {"dim": AXES, "keepdim": FLAG}
_REDUCE_SEVERAL = {"dim": (*AXES, (2, 3), (0, 2), (1, 2)), "keepdim": FLAG}
_PADS = ((1, 1), (1, 1, 1, 1), (2, 1, 0, 2), (0, 1, 0, 1), (0, 0, 1, 0), (0, 0, 0, 0, 1, 2), (-1, 1))
_ORDERS = {
    3: ((0, 2, 1), (1, 0, 2), (2, 0, 1), (1, 2, 0)),
    4: ((0, 2, 3, 1), (0, 3, 1, 2), (0, 2, 1, 3), (0, 1, 3, 2), (2, 0, 3, 1), (3, 2, 1, 0)),
    5: ((0, 2, 1, 3, 4), (0, 3, 1, 4, 2), (2, 0, 3, 1, 4)),
}
_SLICES = (
    "[..., 1:]",
    "[:, 1:]",
    "[..., :-1]",
    "[..., ::2]",
    "[:, :, 2:]",
    "[..., 1:-1, 1::2]",
    "[1:]",
    "[:, :2]",
)
_SHAPES = (
    "s[0], -1",
    "-1, s[-1]",
    "*s[:2], -1",
    "*s[:-1], 2, -1",
    "s[0], 2, -1, *s[2:]",
    "1, *s",
    "*s[::-1]",
    "-1",
)


def _with_same(choices: Mapping[str, Sequence[Any]]) -> dict[str, Sequence[Any]]:
    return {**choices, "padding": (*choices["padding"], "same"), **_PADDED}


_FAMILIES: Mapping[str, Mapping[str, Operator]] = {
    # Backends keep these in a layout of their own, so to a neighbour they are much alike.
    "window": {
        "conv2d": layer(
            14, "nn.Conv2d({s[1]}, {out_channels}, {kernel_size})", IMAGES, **_with_same(_CONV2D)
        ),
        "depthwise_conv2d": layer(
            5,
            "nn.Conv2d({s[1]}, {s[1] * multiplier}, {kernel_size}, groups={s[1]})",
            IMAGES,
            multiplier=(1, 1, 2),
            **{name: _CONV2D[name] for name in ("kernel_size", "stride", "padding", "dilation", "bias")},
        ),
        "conv1d": layer(5, "nn.Conv1d({s[1]}, {out_channels}, {kernel_size})", [3], **_with_same(_CONV1D)),
        "conv3d": layer(
            3, "nn.Conv3d({s[1]}, {out_channels}, {kernel_size})", [5], **_convolution((2, 1, 3))
        ),
        "conv_transpose1d": layer(
            1, "nn.ConvTranspose1d({s[1]}, {out_channels}, {kernel_size})", [3], **_CONV1D
        ),
        "conv_transpose2d": layer(
            2.5,
            "nn.ConvTranspose2d({s[1]}, {out_channels}, {kernel_size})",
            IMAGES,
            **_CONV2D,
            output_padding=(0, 1),
        ),
        "max_pool2d": layer(4, "nn.MaxPool2d({kernel_size})", IMAGES, **_POOL, dilation=(1, 2)),
        "max_pool1d": layer(1.5, "nn.MaxPool1d({kernel_size})", [3], **_POOL1D),
        "avg_pool2d": layer(
            3,
            "nn.AvgPool2d({kernel_size})",
            IMAGES,
            **_POOL,
            count_include_pad=BIAS,
            divisor_override=(None, None, 3),
        ),
        "avg_pool1d": layer(1, "nn.AvgPool1d({kernel_size})", [3], **_POOL1D),
        "adaptive_avg_pool2d": layer(
            2.5, "nn.AdaptiveAvgPool2d({output_size})", IMAGES, output_size=(1, 2, (3, 2))
        ),
        "upsample_nearest2d": layer(
            1.5, "nn.Upsample(scale_factor={factor})", IMAGES, factor=(2, 3, 1.5, (1, 2))
        ),
        "upsample_bilinear2d": layer(
            1.5,
            "nn.Upsample(scale_factor={factor}, mode='bilinear')",
            IMAGES,
            factor=(2, 4, 0.5, 1.7),
            align_corners=(None, True),
        ),
    },
    "matmul": {
        "linear": layer(
            12,
            "nn.Linear({s[-1]}, {out_features})",
            SOME_AXIS,
            out_features=(4, 1, 7, 16, Size("s[-1]")),
            bias=BIAS,
        ),
        "matmul": function(
            4,
            "{x} @ {y}",
            SOME_AXIS,
            Operand(["(*s[:-2], s[-1], 3)", "(s[-1], 5)", "(*s[:-2], s[-1], 1)", "s[-1:]"]),
        ),
        "gram": function(1, "{x} @ {x}.transpose(-1, -2)", MATRICES),
        "addmm": function(
            0.7,
            "torch.addmm({z}, {x}, {y})",
            [2],
            Operand(["(s[1], 5)"]),
            Operand(["(5,)", "(s[0], 5)"]),
            beta=(1, 0.5),
            alpha=(1, 2),
        ),
        "scaled_dot_product_attention": function(
            1.5,
            "F.scaled_dot_product_attention({x}, {y}, {z})",
            [3, 4],
            ALIKE,
            ALIKE,
            is_causal=FLAG,
            scale=(None, 0.7),
        ),
        "multihead_attention": layer(
            0.3,
            "nn.MultiheadAttention({s[-1]}, {heads})",
            [3],
            call="{m}({x}, {x}, {x})[0]",
            heads=(1, 2),
            batch_first=FLAG,
        ),
        "gru_cell": layer(0.3, "nn.GRUCell({s[-1]}, 4)", [2], bias=BIAS),
        "lstm_cell": layer(0.3, "nn.LSTMCell({s[-1]}, 4)", [2], call="{m}({x})[0]", bias=BIAS),
        "rnn": layer(
            0.15,
            "nn.{kind}({s[-1]}, 4)",
            [3],
            call="{m}({x}[:2])[0]",
            kind=("RNN", "GRU", "LSTM"),
            bidirectional=FLAG,
        ),
    },
    "normalization": {
        "batch_norm": layer(
            6, "nn.BatchNorm{max(1, len(s) - 2)}d({s[1]})", MATRICES, eps=(1e-5, 0.1), affine=BIAS
        ),
        "layer_norm": layer(
            4,
            "nn.LayerNorm({list(s[-axes:])})",
            SOME_AXIS,
            axes=(1, 1, 2),
            eps=(1e-5, 0.1),
            bias=BIAS,
            elementwise_affine=BIAS,
        ),
        "group_norm": layer(
            1.2, "nn.GroupNorm({num_groups}, {s[1]})", MATRICES, num_groups=(1, 2, CHANNELS), affine=BIAS
        ),
        "instance_norm": layer(0.6, "nn.InstanceNorm{len(s) - 2}d({s[1]})", [3, 4], affine=FLAG),
        "rms_norm": layer(1.2, "nn.RMSNorm({s[-1]}, eps=1e-6)", SOME_AXIS),
        "normalize": function(0.6, "F.normalize({x}, dim={dim})", SOME_AXIS, dim=AXES),
        "softmax": layer(5, "nn.Softmax({dim})", SOME_AXIS, dim=AXES),
        "log_softmax": layer(1.2, "nn.LogSoftmax({dim})", SOME_AXIS, dim=AXES),
    },
    "clamp": {
        "relu": layer(10, "nn.ReLU()", inplace=FLAG),
        "relu6": layer(3, "nn.ReLU6()", inplace=FLAG),
        "hardtanh": layer(1.5, "nn.Hardtanh()", min_val=(-1.0, -0.5, 0.0, 0.2), max_val=(1.0, 2.0)),
        "clamp": function(
            2, "{x}.clamp({bounds})", bounds=("-0.5, 0.5", "min=0", "max=0.7", "0, 2", "min=0.1")
        ),
    },
    "activation": {
        "leaky_relu": layer(2, "nn.LeakyReLU()", negative_slope=(0.01, 0.3), inplace=FLAG),
        "prelu": layer(1, "nn.PReLU()", MATRICES, num_parameters=(1, CHANNELS)),
        "elu": layer(0.8, "nn.ELU()", alpha=(1.0, 0.6)),
        "gelu": layer(4, "nn.GELU()", approximate=("none", "tanh")),
        "silu": layer(3, "nn.SiLU()", inplace=FLAG),
        "sigmoid": layer(4, "nn.Sigmoid()"),
        "tanh": layer(3, "nn.Tanh()"),
        "hardswish": layer(2, "nn.Hardswish()", inplace=FLAG),
        "hardsigmoid": layer(1.5, "nn.Hardsigmoid()"),
        "softplus": layer(0.5, "nn.Softplus()", beta=(1.0, 2.0), threshold=(20.0, 2.0)),
        "glu": layer(0.6, "nn.GLU()", SOME_AXIS, dim=AXES),
        "pow": function(1, "{x} ** {exponent}", exponent=(2, 3, 0.5)),
        **{
            name: function(0.8, f"torch.{name}({{x}})")
            for name in ("abs", "neg", "exp", "log", "sqrt", "rsqrt")
        },
        **{
            name: function(0.25, f"torch.{name}({{x}})")
            for name in ("reciprocal", "floor", "sin", "cos", "erf")
        },
    },
    "arithmetic": {
        "add": function(10, "torch.add({x}, {y})", ANY_RANK, OTHER, alpha=(1, 1, 1, 2.5)),
        "sub": function(3, "torch.sub({x}, {y})", ANY_RANK, OTHER, alpha=(1, 1, 1, 0.5)),
        "mul": function(7, "{x} * {y}", ANY_RANK, OTHER),
        "div": function(
            2, "torch.div({x}, {y})", ANY_RANK, DIVISOR, rounding_mode=(None, None, None, "floor")
        ),
        "add_scalar": function(2, "{x} + {other}", other=SCALARS),
        "mul_scalar": function(3, "{x} * {other}", other=SCALARS),
        "div_scalar": function(1.5, "{x} / {other}", other=SCALARS),
        "rsub": function(0.8, "{other} - {x}", other=SCALARS),
        "maximum": function(0.8, "torch.maximum({x}, {y})", ANY_RANK, OTHER),
        "minimum": function(0.6, "torch.minimum({x}, {y})", ANY_RANK, OTHER),
        # No backend takes it, so it cuts a graph into partitions.
        "fmod": function(1.2, "{x}.fmod(500.0)"),
    },
    "logic": {
        "compare": function(0.8, "{x} {sign} {y}", ANY_RANK, OTHER, sign=(">", "<=", "==")),
        "where": function(1, "torch.where({z}, {x}, {y})", ANY_RANK, OTHER, MASK),
        "where_greater": function(0.6, "torch.where({x} > {y}, {x}, {y} * 0.5)", ANY_RANK, OTHER),
        "masked_fill": function(1, "{x}.masked_fill({y}, {value})", ANY_RANK, MASK, value=(-2.0, 0.0)),
        "to": function(0.6, "{x}.to(torch.{dtype})", dtype=("float32", "int32", "int64")),
    },
    "reduction": {
        "mean": function(4, "{x}.mean({dim})", SOME_AXIS, **_REDUCE_SEVERAL),
        "sum": function(2, "{x}.sum({dim})", SOME_AXIS, **_REDUCE_SEVERAL),
        "amax": function(1.2, "{x}.amax({dim})", SOME_AXIS, **_REDUCE_SEVERAL),
        "amin": function(0.4, "{x}.amin({dim})", SOME_AXIS, **_REDUCE),
        "max": function(0.6, "{x}.max({dim})[{part}]", SOME_AXIS, **_REDUCE, part=(0, 1)),
        "argmax": function(0.5, "{x}.argmax({dim})", SOME_AXIS, **_REDUCE),
        "var": function(0.5, "{x}.var({dim})", SOME_AXIS, **_REDUCE, correction=(1, 0)),
        "cumsum": function(0.4, "{x}.cumsum({dim})", SOME_AXIS, dim=AXES),
        "topk": function(0.3, "{x}.topk(2)[{part}]", SOME_AXIS, dim=AXES, part=(0, 1)),
    },
    "view": {
        "reshape": function(
            5, "{x}.reshape{sizes}", SOME_AXIS, sizes=[Size(f"({each},)") for each in _SHAPES]
        ),
        "flatten": function(2.5, "{x}.flatten({start_dim})", MATRICES, start_dim=(1, 2, 0)),
        "squeeze": function(1.2, "{x}.squeeze({dim})", SOME_AXIS, dim=(0, 1, -1)),
        "unsqueeze": function(2, "{x}.unsqueeze({dim})", range(5), dim=(0, 1, -1, 2)),
        "contiguous": function(1, "{x}.contiguous()", SOME_AXIS),
    },
    "transpose": {
        "permute": function(
            5, "{x}.permute{dims}", (3, 4, 5), dims=[each for rank in (4, 3, 5) for each in _ORDERS[rank]]
        ),
        "transpose": function(4, "{x}.transpose({dim0}, {dim1})", MATRICES, dim0=(-2, 1, 0), dim1=(-1, 2, 1)),
        "flip": function(0.5, "{x}.flip({dims})", SOME_AXIS, dims=(-1, 1, (0, 2))),
        "pixel_shuffle": layer(0.6, "nn.PixelShuffle(2)", IMAGES),
        "pixel_unshuffle": layer(0.3, "nn.PixelUnshuffle(2)", IMAGES),
    },
    "slice": {
        "slice": function(4, "{x}{index}", SOME_AXIS, index=_SLICES),
        "select": function(1.5, "{x}.select({dim}, {index})", SOME_AXIS, dim=AXES, index=(0, -1, 1)),
        "split": function(
            1.2, "{x}.split({size}, {dim})[{part}]", SOME_AXIS, size=(2, 3), dim=AXES, part=(0, 1, -1)
        ),
        "chunk": function(
            1.2, "{x}.chunk({chunks}, {dim})[{part}]", SOME_AXIS, chunks=(2, 3), dim=AXES, part=(0, 1)
        ),
    },
    "join": {
        "cat": function(
            5,
            "torch.cat([{x}, {y}][::{order}], {dim})",
            SOME_AXIS,
            Operand(["s", "[3 if at == dim % len(s) else size for at, size in enumerate(s)]"]),
            dim=(1, -1, 0, 2),
            order=(1, -1),
        ),
        "cat_three": function(
            0.8, "torch.cat([{y}, {x}, {z}], {dim})", SOME_AXIS, ALIKE, ALIKE, dim=(1, -1, 0)
        ),
        "stack": function(1, "torch.stack([{x}, {y}], {dim})", range(5), ALIKE, dim=(0, 1, -1)),
        "pad": function(
            3,
            "F.pad({x}, {pad})",
            SOME_AXIS,
            pad=_PADS,
            mode=("constant", "constant", "reflect", "replicate"),
            value=(None, None, 0.5),
        ),
        "expand": function(
            0.8, "{x}.expand{sizes}", sizes=[Size("(2, *s)"), Size("tuple(3 if n == 1 else n for n in s)")]
        ),
        "repeat": function(
            0.6,
            "{x}.repeat{repeats}",
            SOME_AXIS,
            repeats=[Size("(*[1] * len(s[1:]), 2)"), Size("(2, *[1] * len(s))")],
        ),
    },
    "indexing": {
        "embedding": layer(3, "nn.Embedding(12, {width})", (1, 2, 3), width=(4, 16)),
        "index_select": function(
            0.5, "{x}.index_select({dim}, {y})", SOME_AXIS, Operand(["(3,)"], "s[dim]"), dim=AXES
        ),
        "index": function(
            0.5, "{x}[{before}{y}]", SOME_AXIS, Operand(["(3,)", "(2, 2)"], "min(s[:2])"), before=("", ":, ")
        ),
        "gather": function(0.4, "{x}.gather({dim}, {y})", SOME_AXIS, Operand(["s"], "s[dim]"), dim=AXES),
        "scatter_add": function(
            0.2, "{x}.scatter_add({dim}, {y}, {z})", SOME_AXIS, Operand(["s"], "s[dim]"), ALIKE, dim=AXES
        ),
        "index_put": function(
            0.3,
            "{x}.index_put(({y},), {z})",
            SOME_AXIS,
            Operand(["(1,)"], "s[0]"),
            Operand(["(1, *s[1:])"]),
            accumulate=FLAG,
        ),
    },
    "state": {
        "accumulate": function(0.5, "{y}.add_({x}) * 0.5", ANY_RANK, STATE),
        "delay": function(0.4, "({y} - {x}, {y}.copy_({x}))[0]", ANY_RANK, STATE),
    },
}
OPERATORS = {name: each for members in _FAMILIES.values() for name, each in members.items()}
FAMILIES = {name: family for family, members in _FAMILIES.items() for name in members}
FAMILIES["batch_norm"] = "window"  # backends compute it as a convolution
