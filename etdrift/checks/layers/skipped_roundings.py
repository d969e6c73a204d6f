"""What a quantized layer gives if the backend hands it its inputs before they are rounded.

Arm does that on purpose, between integer operators whose scales allow it. The tap in between still returns
the rounded value, so the next layer would look wrong against that.
"""

from collections import deque
from collections.abc import Iterator, Mapping
from operator import itemgetter
from typing import Any

from torch.fx import Node

from etdrift.checks.layers.selection import Tap
from etdrift.worker.graphs import dequantize_params, first_input
from etdrift.worker.reference.float64 import evaluate
from etdrift.worker.reference.interpreter import Override

# Backends compute these in 32-bit integers.
_IN_WIDE_INTEGERS = frozenset({"add", "sub", "rsub", "mul", "neg", "abs", "maximum", "minimum", "sum"})
_MOST_CHOICES = 64


def with_skipped_roundings(
    tap: Tap, taps: Mapping[int, Tap], given: Mapping[Node, Any], overrides: Mapping[Node, Override]
) -> Iterator[Any]:
    """The tap's unrounded value, for each choice of roundings to skip on the way to it, the fewest first."""
    pending, seen = deque([frozenset[int]()] if _is_wide(tap) else []), set[frozenset[int]]()
    while pending:
        skipped = pending.popleft()
        feeding = {position for each in (tap, *map(taps.__getitem__, skipped)) for position in each.upstream}
        for position in sorted(feeding - skipped):
            choice = skipped | {position}
            if choice not in seen and len(seen) < _MOST_CHOICES and _is_wide(taps[position]):
                seen.add(choice)
                pending.append(choice)
                yield _unrounded(tap, {taps[each].node for each in choice}, given, overrides)


def _is_wide(tap: Tap) -> bool:
    return bool(tap.qparams and tap.operators) and tap.operators <= _IN_WIDE_INTEGERS


def _unrounded(
    tap: Tap, skipped: set[Node], given: Mapping[Node, Any], overrides: Mapping[Node, Override]
) -> Any:
    steps = [step for node in skipped for step in (node, *filter(dequantize_params, node.users))]
    passed_on: dict[Node, Override] = {step: itemgetter(first_input(step)) for step in steps}
    kept = {node: value for node, value in given.items() if node not in skipped}
    return evaluate(first_input(tap.node), kept, {**overrides, **passed_on})
