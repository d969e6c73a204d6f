"""Cuts the layer at fault out of its graph, with the tensors that the runtime really gave it."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch
from torch.fx import Graph, Node

from etdrift.checks.layers.matcher import LayerMatcher
from etdrift.checks.layers.selection import Tap
from etdrift.checks.layers.tapped_build import Returned
from etdrift.checks.layers.walk import refed_value
from etdrift.compare.limits import LOCAL_SQNR_DB, Score
from etdrift.compare.measurements import TapMeasure
from etdrift.repro.drafts import Limits
from etdrift.repro.worker.listing import Piece, Stored, stored_values
from etdrift.worker.comparison import real_values
from etdrift.worker.graphs import (
    QuantParams,
    first_input,
    is_quantization,
    op_name,
    reached_from,
    user_inputs,
)
from etdrift.worker.reference.interpreter import Interpreter, Override, Values
from etdrift.worker.tensors import cloned


class Culprit:
    """A layer that failed, at its worst sample. Making one lowers and runs a program, so isolate that."""

    def __init__(self, matcher: LayerMatcher, measure: TapMeasure) -> None:
        assert measure.local is not None
        self.tap = tap = matcher.taps[measure.row.position]
        build, score = matcher.build([tap]), measure.local.score
        build.restore_order()
        runtime = list(build.run(matcher.plain_outputs))[: measure.local.sample + 1]
        overrides = matcher.backend.arithmetic(matcher.method.program).overrides
        self.values = _refeed(matcher, tap, runtime, overrides)
        self.expected = expected = real_values(self.values[tap.node], tap.qparams)
        literal = real_values(_refeed(matcher, tap, runtime, {})[tap.node], tap.qparams)
        # Where the backend departs from the graph by design, torch's own result is not the reference.
        if tap.qparams:
            self.needs_own_reference = float((literal - expected).abs().max()) > 1.5 * tap.qparams.scale
            self.limits = Limits((LOCAL_SQNR_DB["float32"],), score.limit_steps, tap.qparams.scale)
        else:
            self.needs_own_reference = bool(overrides) and not literal.equal(expected)
            self.limits = Limits((script_limit(score),))
        if score.flaw:
            # The limit lies halfway between what the fault does and what a right kernel does.
            error = (real_values(runtime[-1][tap.node][0], tap.qparams) - expected).abs().nan_to_num(0, 0, 0)
            if tap.qparams:
                share = float((error > tap.qparams.scale / 2).float().mean())
                self.limits = replace(self.limits, differing_share=share / 2)
            else:
                self.limits = replace(self.limits, largest_error=float(error.max()) / 2)


def script_limit(score: Score) -> float:
    return math.inf if score.limit_db is None else round(score.limit_db, 1)


def _refeed(
    matcher: LayerMatcher, tap: Tap, runtime: list[Returned], overrides: Mapping[Node, Override]
) -> dict[Node, Any]:
    """The values of the tap's nodes, weights and inputs, when the runtime's own results feed it."""
    method, feeding = matcher.method, {matcher.taps[position].node for position in tap.upstream}
    wanted = {tap.node} | reached_from(tap.node, feeding.__contains__)
    others = {each.node: each for each in matcher.taps if each is not tap and each.node.op != "placeholder"}
    interpreter = Interpreter(method.program, overrides)
    kept: dict[Node, Any] = {}

    def visit(node: Node, value: Any, _: Values) -> Any:
        if node in others and returned.get(node):
            value = refed_value(others[node], returned[node][0], value)
        if node in wanted:
            kept[node] = cloned(value)
        return value

    calls = list(zip(method.source.samples, runtime, strict=False))
    for sample, returned in calls if method.source.sequence else calls[-1:]:  # noqa: B007 (`visit` reads it)
        interpreter.run(method.inputs(sample), visit)
    return kept


class Cutout:
    """The culprit's operators as a graph of their own, with their inputs.

    The graph takes and returns real values of static shapes.
    `in_float` takes the quantization out, for the backend's quantizer to put in again.
    """

    def __init__(self, matcher: LayerMatcher, culprit: Culprit, in_float: bool) -> None:
        program, tap = matcher.method.program, culprit.tap
        self._values, self._in_float = culprit.values, in_float
        self._feeding = {matcher.taps[each].node: matcher.taps[each].qparams for each in tap.upstream}
        self._segment = set(tap.segment)
        self._weights = stored_values(program)
        self._graph = Graph()
        self._copies: dict[Node, Any] = {}
        self._stored: dict[Node, Stored] = {}
        self._channels_last = any(_is_channels_last(node.meta.get("val")) for node in user_inputs(program))
        self.inputs: list[torch.Tensor] = []
        result = self._copy(tap.node)
        if tap.qparams and not in_float:
            result = self._on_qparams("dequantize", result, tap.qparams)
        self._graph.output((result,))
        self.piece = Piece(self._graph, self._stored, [result], program.graph_module)

    def _copy(self, node: Node) -> Any:
        if node not in self._copies:
            self._copies[node] = self._translate(node)
        return self._copies[node]

    def _translate(self, node: Node) -> Any:
        value = self._values[node]
        if isinstance(value, int | float):  # a size
            return value
        if node in self._feeding or (node.op == "placeholder" and node in self._segment):
            return self._input(value, self._feeding.get(node))
        if node in self._weights:
            return self._weight(node.name, self._weights[node])
        if self._in_float and is_quantization(node) and "quantize" in op_name(node):
            if node in self._segment:
                return self._copy(first_input(node))
            return self._weight(f"p_weight_{len(self._stored)}", Stored("parameters", value))
        for source in node.all_input_nodes:
            self._copy(source)
        return self._graph.node_copy(node, self._copy)

    def _input(self, value: torch.Tensor, qparams: QuantParams | None) -> Node:
        # Between operators a program's tensors are contiguous, whatever their strides are in torch.
        if not (self._channels_last and _is_channels_last(value)):
            value = value.contiguous()
        node = self._graph.placeholder("x")
        self.inputs.append(qparams.dequantize(value) if qparams else value.clone())
        return self._on_qparams("quantize", node, qparams) if qparams and not self._in_float else node

    def _weight(self, name: str, stored: Stored) -> Node:
        node = self._graph.placeholder(name)
        self._stored[node] = stored
        return node

    def _on_qparams(self, direction: str, node: Node, qparams: QuantParams) -> Node:
        operator = getattr(torch.ops.quantized_decomposed, f"{direction}_per_tensor").default
        arguments = (node, qparams.scale, qparams.zero_point, qparams.lowest, qparams.highest, qparams.dtype)
        return self._graph.create_node("call_function", operator, arguments, name=f"{direction}d_{node.name}")


def _is_channels_last(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.dim() == 4 and value.dim_order() == (0, 2, 3, 1)
