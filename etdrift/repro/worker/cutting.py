"""Cuts one tap's operators out of a graph."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.fx import Graph, Node

from etdrift.checks.layers.selection import Tap
from etdrift.repro.worker.listing import Piece, Stored, stored_values
from etdrift.worker.graphs import (
    QuantParams,
    first_input,
    is_quantization,
    op_name,
    reached_from,
    user_inputs,
)


def nodes_behind(tap: Tap, taps: Sequence[Tap]) -> set[Node]:
    """The tap's own nodes, the taps that feed them, and all that their weights are made from."""
    feeding = {taps[position].node for position in tap.upstream}
    return {tap.node} | reached_from(tap.node, feeding.__contains__)


def cut(
    program: ExportedProgram, tap: Tap, taps: Sequence[Tap], values: Mapping[Node, Any], in_float: bool
) -> tuple[Piece, tuple[torch.Tensor, ...]]:
    """Gives the tap's operators and their inputs. They take and return real values of static shapes.

    `values` has those of `nodes_behind`.
    `in_float` takes the quantization out, for the backend's quantizer to put in again.
    """
    feeding = {taps[position].node: taps[position].qparams for position in tap.upstream}
    return _Cutter(program, values, feeding, tap.segment, in_float).cut(tap)


class _Cutter:
    def __init__(
        self,
        program: ExportedProgram,
        values: Mapping[Node, Any],
        feeding: Mapping[Node, QuantParams | None],
        segment: Collection[Node],
        in_float: bool,
    ) -> None:
        self._program, self._values, self._feeding, self._in_float = program, values, feeding, in_float
        self._segment = set(segment)
        self._weights = stored_values(program)
        self._graph = Graph()
        self._copies: dict[Node, Any] = {}
        self._stored: dict[Node, Stored] = {}
        self._inputs: list[torch.Tensor] = []
        self._channels_last = any(_is_channels_last(node.meta.get("val")) for node in user_inputs(program))

    def cut(self, tap: Tap) -> tuple[Piece, tuple[torch.Tensor, ...]]:
        result = self._copy(tap.node)
        if tap.qparams and not self._in_float:
            result = self._on_qparams("dequantize", result, tap.qparams)
        self._graph.output((result,))
        return Piece(self._graph, self._stored, [result], self._program.graph_module), tuple(self._inputs)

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
        self._inputs.append(qparams.dequantize(value) if qparams else value.clone())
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
