"""Tells a quantized layer's rounding from a fault of less than a step.

A right kernel gives the integer nearest to the real result, so two of them differ only where that result
lies at a tie. A wrong zero point or truncation gives the farther integer, anywhere between two.
"""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

import numpy as np

from etdrift.compare.limits import LOCAL_STEPS, LOCAL_STEPS_INT16, Flaw
from etdrift.compare.metrics import Array
from etdrift.compare.slices import other_axes, slice_name, sliced_axes

# These are one sum in wide integers or floats, and so round only once.
_ARITHMETIC = frozenset(
    {"conv1d", "conv2d", "conv3d", "conv_transpose1d", "conv_transpose2d", "convolution"}
    | {"linear", "addmm", "mm", "bmm", "matmul", "add", "sub", "rsub", "mul", "neg", "abs", "sum"}
    | {"relu", "relu6", "hardtanh", "clamp", "amax", "amin", "max_pool1d", "max_pool2d"}
    | {"avg_pool2d", "pad", "constant_pad_nd", "where", "flip"}
)
# Arm computes these by table: exactly in 8 bits, and by interpolating between 513 entries in 16.
TABLES = frozenset(
    {"sigmoid", "tanh", "exp", "expm1", "log", "log1p", "reciprocal", "rsqrt", "pow", "erf", "gelu", "elu"}
    | {"silu", "hardsigmoid", "hardswish", "sin", "cos", "sinh", "cosh", "asin", "acos", "atan"}
)
# Arm rounds both operands to the finer of their scales, and then the result.
_ROUNDED_TWICE = frozenset({"maximum", "minimum"})
# How near a tie a result may go either way, in steps.
_TIE_WIDTH = 1 / 16
_APPROXIMATE_TIE_WIDTH = 1 / 4
# Fewer misrounded values than this, or a smaller share of the tensor or of a slice, may be chance.
_FEWEST_VALUES = 3
_TENSOR_SHARE, _SLICE_SHARE = 0.01, 0.2
# In 16 bits a scale has only 15, and a bias is rescaled apart from its sum. Healthy layers gave 1 step.
_INT16_STEPS = 4.0
# Rounding between untapped layers can move single values by steps, so only their mean shows a small fault.
_STRETCH_BIAS_STEPS = 0.35
_FEWEST_FOR_A_MEAN = 32


def step_limit(dtype: str, ops: Collection[str], table_error: float) -> float:
    """`ops` are those that compute, and `table_error` is what interpolation costs here, in steps."""
    if dtype in ("int8", "uint8"):
        return LOCAL_STEPS
    if (_ARITHMETIC | _ROUNDED_TWICE).issuperset(ops):
        return _INT16_STEPS
    if TABLES.issuperset(ops):
        return min(LOCAL_STEPS_INT16, _INT16_STEPS + math.ceil(min(table_error, LOCAL_STEPS_INT16)))
    return LOCAL_STEPS_INT16


def tie_width(dtype: str, ops: Collection[str]) -> float | None:
    """How near a tie a result may round either way. None if a right kernel need not give the nearest."""
    if dtype not in ("int8", "uint8") or not _ROUNDED_TWICE.isdisjoint(ops):
        return None
    return _TIE_WIDTH if (_ARITHMETIC | TABLES).issuperset(ops) else _APPROXIMATE_TIE_WIDTH


@dataclass
class RoundingTally:
    """Counts over a tap's samples, so that small tensors add up. Every array is in steps."""

    values: int = 0
    higher: int = 0
    lower: int = 0
    misrounded: int = 0
    total_error: float = 0.0
    # By axis and size: for each slice, the misrounded values and all its values.
    _slices: dict[tuple[int, int], Array] = field(default_factory=dict)

    def add(self, actual: Array, expected: Array) -> None:
        error = np.nan_to_num(np.rint(actual - expected), nan=0, posinf=0, neginf=0)
        self.values += error.size
        self.higher += int(np.count_nonzero(error > 0))
        self.lower += int(np.count_nonzero(error < 0))
        self.total_error += float(error.sum(dtype=np.float64))

    @property
    def differing_share(self) -> float | None:
        return (self.higher + self.lower) / self.values if self.values else None

    @property
    def bias_steps(self) -> float | None:
        return self.total_error / self.values if self.values else None

    def judge(self, actual: Array, unrounded: Array, width: float) -> Flaw | None:
        """After `add`. `unrounded` is the reference's result, held to the dtype's range."""
        wrong = np.abs(actual - unrounded) > 0.5 + width
        count = int(np.count_nonzero(wrong))
        self.misrounded += count
        worst, where = 0.0, ""
        for axis in sliced_axes(wrong):
            size = wrong.shape[axis]
            found, seen = self._slices.setdefault((axis, size), np.zeros((2, size), np.int64))
            seen += wrong.size // size
            if count:
                found += wrong.sum(other_axes(wrong, axis))
                shares = np.where(found >= _FEWEST_VALUES, found / seen, 0)
                if shares.max() > worst:
                    worst, where = float(shares.max()), slice_name(wrong.shape, axis, int(shares.argmax()))
        share = self.misrounded / max(1, self.values)
        in_tensor = count and self.misrounded >= _FEWEST_VALUES and share > _TENSOR_SHARE
        if worst > _SLICE_SHARE and (not in_tensor or worst > 4 * share):
            subject, share, limit = f"in {where} {worst:.0%} of the values", worst, _SLICE_SHARE
        elif in_tensor:
            subject, limit = f"{share:.0%} of its values", _TENSOR_SHARE
        else:
            return None
        text = (
            f"{subject} are not the nearest step, and lie at no tie (limit {limit:.0%}); "
            f"of {self.values:,} values, {self.higher:,} are too high and {self.lower:,} too low"
        )
        return Flaw(text, share, limit, "share", LOCAL_STEPS)


def stretch_steps(expected: Array, draws: Sequence[Array]) -> float:
    """The steps that a backend may add by fusing layers that have no tap between them.

    Each of `draws` is the result with the roundings between those layers done at random.
    """
    return 2 * max(1, *(round(float(np.abs(draw - expected).max(initial=0))) for draw in draws))


def stretch_bias(actual: Array, expected: Array, draws: Sequence[Array]) -> Flaw | None:
    def largest_mean(values: Array) -> tuple[float, str]:
        error = (values - expected).astype(np.float64)
        found = [(abs(float(error.mean())), "it")]
        for axis in sliced_axes(error):
            if error.size // error.shape[axis] >= _FEWEST_FOR_A_MEAN:
                means = np.abs(error.mean(other_axes(error, axis)))
                found.append((float(means.max()), slice_name(error.shape, axis, int(means.argmax()))))
        return max(found)

    if actual.size < _FEWEST_FOR_A_MEAN:
        return None
    bias, where = largest_mean(actual)
    limit = _STRETCH_BIAS_STEPS + 2 * max(largest_mean(draw)[0] for draw in draws)
    if not bias > limit:
        return None
    text = f"{where} is off by {bias:.2f} steps on average, where rounding explains {limit:.2f}"
    return Flaw(text, bias, limit, "steps", round(float(np.abs(actual - expected).max())))
