"""Follows, through a reference run, the lengths of sums and what the backend's arithmetic adds by design."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import torch
from torch.fx import Node

from etdrift.compare.limits import Conditioning
from etdrift.worker.graphs import is_getitem
from etdrift.worker.reference.half_sums import half_noise
from etdrift.worker.reference.interpreter import Values
from etdrift.worker.reference.sums import is_float, sum_of


class ConditioningTracker:
    def __init__(
        self, slack: Mapping[Node, Callable[[Values], float]] | None = None, half_sums: bool = False
    ) -> None:
        self._slack, self._half_sums = slack or {}, half_sums
        self._known: dict[Node, Conditioning] = {}

    def __getitem__(self, node: Node) -> Conditioning:
        return self._known.get(node, Conditioning())

    def forget(self, node: Node) -> None:
        """The node's value was replaced with the runtime's own, so it carries no rounding onward."""
        self._known.pop(node, None)

    def visit(self, node: Node, value: Any, values: Values) -> Any:
        if node.op != "call_function":
            return value
        result = value[0] if isinstance(value, tuple | list) and value else value
        inputs = [self[source] for source in node.all_input_nodes if is_float(values[source])]
        if is_getitem(node):
            self._known[node] = self[node.all_input_nodes[0]] if node.args[1] == 0 else Conditioning()
        elif inputs and is_float(result):
            summed = sum_of(node, values, lambda: result)
            own = Conditioning(summed.length if summed else 1)
            in_half = self._half_sums and result.dtype == torch.float16
            if summed and in_half and (noise := half_noise(node, summed, result, values)):
                own = replace(own, half_terms=summed.length, half_noise=noise)
            slack = self._slack[node](values) if node in self._slack else 0.0
            self._known[node] = Conditioning(
                reduction=max(own.reduction, *(each.reduction for each in inputs)),
                slack=max(slack, *(each.slack for each in inputs)),
                half_terms=own.half_terms + max(each.half_terms for each in inputs),
                half_noise=own.half_noise + max(each.half_noise for each in inputs),
            )
        return value
