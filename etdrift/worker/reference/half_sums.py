"""What a kernel loses by adding up its terms in float16."""

import math
from typing import Any

import numpy as np
import torch
from torch.fx import Node, map_arg

from etdrift.compare.metrics import rms
from etdrift.worker.graphs import op_name
from etdrift.worker.reference.interpreter import Values
from etdrift.worker.reference.sums import Family, Sum
from etdrift.worker.tensors import to_numpy

# One addition in float16 is off by up to 2**-11 of its result. This is the power of that, 71 dB down.
_ADDITION_NOISE = 2.0**-22 / 3
_SUMS = 8
# Terms of mixed signs seldom add up to this many times their usual sum.
_BY_CHANCE = 6
_MARGIN = 4  # in power, for a kernel that takes the terms in another order


def half_noise(node: Node, summed: Sum, result: torch.Tensor, values: Values) -> float:
    """Its power, relative to the result's. XNNPACK's means and sums accumulate in float32 on every core."""
    noise = summed.length * _ADDITION_NOISE
    if summed.family is not Family.PRODUCT:
        return 0.0 if summed.family is Family.OTHER else noise
    usual_sum = math.prod(rms(to_numpy(values[each])) for each in summed.operands) * math.sqrt(summed.length)
    # The accumulator rounds at the size of the partial sums, however small they end.
    cancelled = max(1.0, usual_sum / size) if (size := rms(to_numpy(result))) else 1.0
    return max(noise * cancelled**2, _one_sided_noise(node, result, usual_sum, values))


def _one_sided_noise(node: Node, result: torch.Tensor, usual_sum: float, values: Values) -> float:
    """Terms of one sign round the same way each time, and are lost whole once the sum dwarfs them.

    No formula is near for every distribution, so the largest sums are added up here as a kernel would.
    """
    sizes = result.float().abs().nan_to_num(posinf=0).flatten()
    if sizes.max() < _BY_CHANCE * usual_sum:
        return 0.0
    largest = sizes.topk(min(_SUMS, sizes.numel()))
    errors = [_error_in_half(terms) for terms in _terms(node, values, largest.indices.tolist())]
    power = float(largest.values.square().mean())
    return _MARGIN * float(np.mean(np.square(errors))) / power if power else 0.0


def _terms(node: Node, values: Values, positions: list[int]) -> list[torch.Tensor]:
    """A product is linear in its right operand, so that times the gradient gives one result's terms."""

    def widened(source: Node) -> Any:
        value = values[source]
        return value.detach().float() if isinstance(value, torch.Tensor) else value

    arguments: list[Any] = list(map_arg(node.args, widened))
    right = arguments[2 if op_name(node) in ("addmm", "baddbmm") else 1].requires_grad_()
    with torch.enable_grad():
        sums = node.target(*arguments, **map_arg(node.kwargs, widened)).flatten()  # type: ignore[operator]
        gradients = (torch.autograd.grad(sums[at], right, retain_graph=True)[0] for at in positions)
        return [(gradient * right.detach())[gradient != 0] for gradient in gradients]


def _error_in_half(terms: torch.Tensor) -> float:
    total = np.float16(0)
    with np.errstate(over="ignore", invalid="ignore"):
        for term in terms.numpy():
            total = np.float16(total + term)  # the term has 32 bits, as in a fused multiply-add
    return float(np.nan_to_num(float(total) - float(terms.double().sum()), posinf=0, neginf=0))
