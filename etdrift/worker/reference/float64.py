"""Computes a result again: in float64, and as other right kernels might round it in its own dtype.

That is slow, so it is only prepared here, and computed for a result that is over its limit.
"""

import traceback
from collections.abc import Callable, Mapping, Sequence
from functools import cache, lru_cache, partial
from operator import attrgetter
from typing import Any, TypeVar

import torch
from torch.export import ExportedProgram
from torch.fx import Node

from etdrift.compare.float64 import Recomputed
from etdrift.worker.graphs import (
    call_node,
    first_input,
    functional,
    is_quantization,
    op_name,
    reached_from,
    tensor_of,
)
from etdrift.worker.reference.conditioning import Family, is_float, sum_of
from etdrift.worker.reference.interpreter import Interpreter, Override, Values
from etdrift.worker.tensors import to_numpy

# Computes a node from the live values. It is given the backend's override, if the node has one.
Rule = Callable[[Node, Override | None, Values], Any]
# Takes the number of a sample or a call, and the position of one of its results.
Recomputation = Callable[[int, int], Recomputed | None]

T = TypeVar("T")

_DRAWS = 3
# Kernels compute these from a number near 1, so their tails are right only to the last bit of that.
_FROM_ONE = frozenset(
    {"gelu", "erfc", "sigmoid", "silu", "mish", "softplus", "log_sigmoid", "log_softmax", "tanhshrink"}
    | {"elu", "celu", "selu", "hardsigmoid", "hardswish"}
)


def recomputed_outputs(
    program: ExportedProgram, samples: Sequence[Sequence[Any]], sequence: bool, half_sums: bool = False
) -> Recomputation:
    if sequence:
        return recomputed_calls([(program, inputs) for inputs in samples], half_sums)
    alone = [recomputed_calls([(program, inputs)], half_sums) for inputs in samples]
    return lambda sample, position: alone[sample](0, position)


def recomputed_calls(
    calls: Sequence[tuple[ExportedProgram, Sequence[Any]]], half_sums: bool = False
) -> Recomputation:
    """The calls share their buffers. Each one's results are its outputs, then the inputs that it wrote to."""

    def run(rule: Rule) -> list[Sequence[Any]]:
        state: dict[str, Any] = {}
        results: list[Sequence[Any]] = []
        for program, inputs in calls:
            pure = _functional(program)
            nodes = (node for node in pure.graph.nodes if node.op == "call_function")
            interpreter = Interpreter(pure, {node: partial(rule, node, None) for node in nodes}, state=state)
            results.append([*interpreter.run(inputs), *interpreter.written_inputs.values()])
        return results

    runs = cache(partial(_runs, run, half_sums, _DRAWS))
    return lambda call, position: _recomputed([each[call][position] for each in runs()])


def recomputed_layer(
    node: Node, given: Mapping[Node, Any], overrides: Mapping[Node, Override], reorders: bool = True
) -> Recomputed | None:
    """From the nearest given values before the node."""
    return _recomputed(_runs(partial(evaluate, node, given, overrides), False, _DRAWS if reorders else 0))


def _recomputed(results: Sequence[Any]) -> Recomputed | None:
    return Recomputed(to_numpy(results[0]), list(map(to_numpy, results[1:]))) if results else None


def _runs(run: Callable[[Rule], T], half_sums: bool, draws: int) -> list[T]:
    """A run in float64, then `draws` that round differently. If one raises, eager's verdict stands."""
    reordered: Rule = partial(_reordered, torch.Generator().manual_seed(0), half_sums)
    try:
        return [run(_in_float64), *(run(reordered) for _ in range(draws))]
    except (RuntimeError, IndexError):
        traceback.print_exc()
        return []


# A widened copy would hide what an operator writes in place.
_functional = lru_cache(maxsize=4)(functional)


@torch.no_grad()
def evaluate(
    node: Node, given: Mapping[Node, Any], overrides: Mapping[Node, Override], rule: Rule | None = None
) -> Any:
    """The node's value, from the nearest given ones before it. Placeholders must be among those."""
    feeding = reached_from(node, given.__contains__)
    values = {each: given[each] for each in feeding if each in given}
    for each in sorted({node, *feeding - values.keys()}):
        if each.op == "placeholder":
            values[each] = given[each]
        elif each.op == "get_attr":
            values[each] = attrgetter(str(each.target))(each.graph.owning_module)
        else:
            values[each] = (rule or _call)(each, overrides.get(each), values)
    return values[node]


def _call(node: Node, override: Override | None, values: Values) -> Any:
    return override(values) if override else call_node(node, values)


def _in_float64(node: Node, override: Override | None, values: Values) -> Any:
    """What has no float64 kernel runs in its own dtype, as does quantizing."""

    def cast(source: Node, wide: bool) -> Any:
        value, declared = values[source], tensor_of(source)
        if declared is None or not (declared.is_floating_point() or declared.is_complex()):
            return value
        return value.to(torch.promote_types(declared.dtype, torch.float64) if wide else declared.dtype)

    if not (override or is_quantization(node)):
        try:
            return _call(node, None, {source: cast(source, True) for source in node.all_input_nodes})
        except (RuntimeError, AssertionError, TypeError):
            pass
    return _call(node, override, {source: cast(source, False) for source in node.all_input_nodes})


def _reordered(
    generator: torch.Generator, half_sums: bool, node: Node, override: Override | None, values: Values
) -> Any:
    """Stands in for another order of summing: it adds noise of the size that a serial sum would lose."""

    def noise(like: torch.Tensor) -> torch.Tensor:
        return 2 * torch.rand(like.shape, generator=generator) - 1

    summed = sum_of(node, values, partial(_call, node, override, values))
    if summed and summed.operands:
        # An override may make its first operand anew, and one factor of a product is enough.
        operands = summed.operands[-1:] if override else summed.operands[:1]
        moved = {source: values[source] for source in node.all_input_nodes}
        for source in summed.operands if summed.family is Family.SOFTMAX else operands:
            value = values[source]
            in_half = half_sums and value.dtype == torch.float16 and summed.family is not Family.OTHER
            spread = torch.finfo(value.dtype if in_half else torch.float32).eps * summed.length**0.5 / 4
            # The errors of terms of one sign do not cancel, so a part of the noise is common to all.
            factor = spread * noise(torch.ones(())).sign() / 2
            factor = factor + max(spread, torch.finfo(value.dtype).eps) * noise(value)
            moved[source] = torch.empty_like(value).copy_(value.double() * (1 + factor.double()))
        return _call(node, override, moved)
    result = _call(node, override, values)
    if op_name(node) in _FROM_ONE and is_float(result):
        size = values[first_input(node)].abs().clamp(max=1).float()
        return result + (torch.finfo(result.dtype).eps * size * noise(result)).to(result.dtype)
    return result
