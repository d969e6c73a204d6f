"""Computes what each recorded tensor should be, and judges it against that."""

import contextlib
import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from operator import itemgetter
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.fx import Node, map_arg

from etdrift.case import Tolerances
from etdrift.compare import limits
from etdrift.compare.diagnosis import diagnose
from etdrift.compare.float64 import score_by_float64
from etdrift.compare.limits import LOCAL_SQNR_DB, Conditioning, FloatRule, Score, decibels
from etdrift.compare.metrics import Array, difference
from etdrift.results import LayerRow
from etdrift.vocabulary import LayerStatus
from etdrift.worker.comparison import Recompute
from etdrift.worker.graphs import (
    QuantParams,
    dequantize_params,
    first_input,
    is_getitem,
    is_quantization,
    op_name,
    quantize_params,
)
from etdrift.worker.inspection.placement import form_of
from etdrift.worker.reference.conditioning import ConditioningTracker
from etdrift.worker.reference.float64 import recomputed_layer
from etdrift.worker.reference.interpreter import Interpreter, Override, Values
from etdrift.worker.tensors import dtype_name, to_numpy

_QUANTIZES = ("quantize_per_tensor", "quantize_per_token", "quantize_per_channel", "quantize_affine")


@dataclass(frozen=True)
class Upstream:
    """What lies between a tensor and the nearest recorded tensors upstream."""

    layers: int = 0  # on the longest path
    roundings: int = 0  # to a quantized type, on any one path
    dtype: str = "float64"  # the coarsest floating type


@dataclass(frozen=True)
class ReferenceValues:
    accumulated: torch.Tensor  # from the model's inputs
    local: torch.Tensor | None  # from the recorded tensors upstream
    unrounded: torch.Tensor | None  # the same, had quantization not rounded
    span: Upstream
    conditioning: Conditioning
    recompute: Recompute  # `local`, in float64


def grid_of(node: Node) -> QuantParams | None:
    """The quantization of a node's own values, or the one that all its users give it."""
    if own := quantize_params(node) or dequantize_params(node):
        return own
    grids = {quantize_params(user) or dequantize_params(user) for user in node.users}
    return grids.pop() if len(grids) == 1 else None


def expect(
    program: ExportedProgram,
    inputs: Sequence[Any],
    wanted: Collection[Node],
    recorded: Mapping[Node, torch.Tensor],
) -> dict[Node, ReferenceValues]:
    accumulated = _run(program, inputs, wanted, {})
    fed = {node: value for node, value in recorded.items() if value.shape == accumulated[node].shape}
    tracker, conditioning = ConditioningTracker(), dict[Node, Conditioning]()
    local: dict[Node, torch.Tensor] = {}
    unrounded: dict[Node, torch.Tensor] = {}
    given: dict[Node, Any] = dict(fed)

    def visit(node: Node, value: Any, values: Values) -> Any:
        tracker.visit(node, value, values)
        if node.op == "placeholder":
            given.setdefault(node, value)
        if node in wanted:
            local[node], conditioning[node] = value, tracker[node]
        if node in fed:
            tracker.forget(node)
        return fed.get(node, value)

    # A wrong tensor, such as an index, can make a later operator raise. Those layers have no local error.
    with contextlib.suppress(RuntimeError, IndexError):
        Interpreter(program).run(inputs, visit)
    if overrides := _without_rounding(program):
        with contextlib.suppress(RuntimeError, IndexError):
            unrounded = _run(program, inputs, wanted, fed, overrides)
    spans = _spans(program, fed)
    return {
        node: ReferenceValues(
            accumulated[node],
            local.get(node),
            unrounded.get(node),
            spans[node],
            conditioning.get(node, Conditioning()),
            cache(partial(recomputed_layer, node, given, {})),
        )
        for node in wanted
    }


def _run(
    program: ExportedProgram,
    inputs: Sequence[Any],
    wanted: Collection[Node],
    fed: Mapping[Node, torch.Tensor],
    overrides: Mapping[Node, Override] | None = None,
) -> dict[Node, torch.Tensor]:
    results = {}

    def visit(node: Node, value: Any, values: Values) -> Any:
        if node in wanted:
            results[node] = torch.as_tensor(value)
        return fed.get(node, value)

    Interpreter(program, overrides).run(inputs, visit)
    return results


def _without_rounding(program: ExportedProgram) -> dict[Node, Override]:
    """Carries each quantized activation as a float that is clamped, but not rounded."""
    overrides: dict[Node, Override] = {}
    for node in filter(is_quantization, program.graph.nodes):
        if op_name(node) in ("quantize_per_tensor", "dequantize_per_tensor"):
            overrides[node] = partial(_unrounded, node)
        elif _rounds(node):  # the other schemes are followed at once by their inverse
            overrides |= {step: itemgetter(first_input(step)) for step in (node, *node.users)}
    return overrides


def _unrounded(node: Node, values: Values) -> Any:
    arguments: Any = map_arg(node.args, values.__getitem__)
    tensor, scale, zero_point, lowest, highest = arguments[:5]
    if _rounds(node):
        return (tensor.float() / scale + zero_point).float().clamp(lowest, highest)
    return ((tensor.float() - zero_point) * scale).to(node.meta["val"].dtype)


def _rounds(node: Node) -> bool:
    return is_quantization(node) and op_name(node) in _QUANTIZES


def _spans(program: ExportedProgram, recorded: Collection[Node]) -> dict[Node, Upstream]:
    spans: dict[Node, Upstream] = {}
    for node in program.graph.nodes:
        upstream = [Upstream(), *(spans[source] for source in node.all_input_nodes if source not in recorded)]
        computes = node.op == "call_function" and not is_getitem(node) and not is_quantization(node)
        dtypes = [form_of(node).dtype, *(span.dtype for span in upstream)]
        # A branch or a loop is many layers in one node.
        layers = 2 if any(source.op == "get_attr" for source in node.all_input_nodes) else computes
        spans[node] = Upstream(
            max(span.layers for span in upstream) + layers,
            max(span.roundings for span in upstream) + _rounds(node),
            min((dtype for dtype in dtypes if dtype in LOCAL_SQNR_DB), key=lambda d: (LOCAL_SQNR_DB[d], d)),
        )
    return spans


def as_graph_has_it(tensor: torch.Tensor, node: Node) -> torch.Tensor | None:
    """A fused kernel or a quantized output holds integers where the graph has floats, or the reverse."""
    dtype, grid = node.meta["val"].dtype, grid_of(node)
    if tensor.dtype == dtype or tensor.is_floating_point() == dtype.is_floating_point:
        return tensor.to(dtype)
    if grid is None or grid.dtype not in (tensor.dtype, dtype):
        return None
    return grid.quantize(tensor) if tensor.is_floating_point() else grid.dequantize(tensor).to(dtype)


def judge(row: LayerRow, tensor: torch.Tensor, node: Node, expectation: ReferenceValues) -> LayerRow:
    """`tensor` has the graph's dtype. `row.dtype` is the recorded one."""
    if tensor.shape != expectation.accumulated.shape:
        reason = f"its shape should be {tuple(expectation.accumulated.shape)}"
        return replace(row, status=LayerStatus.FAIL, reason=reason)
    accumulated = score(tensor, expectation.accumulated, node, expectation, row.dtype)
    row = replace(row, sqnr_db=difference(*_real(node, tensor, expectation.accumulated)).sqnr_db())
    if expectation.local is None or expectation.local.shape != tensor.shape:
        if accumulated.passed:
            return replace(row, status=LayerStatus.PASS)
        return replace(row, reason="the reference cannot run on the recorded tensors before it")
    local = score(tensor, expectation.local, node, expectation, row.dtype)
    row = replace(
        row,
        local_sqnr_db=local.sqnr_db,
        local_steps=local.steps,
        limit_db=local.limit_db,
        limit_steps=local.limit_steps,
    )
    if not local.meaningful:
        return replace(row, reason="quantization noise is as large as the tensor, so it would hide any fault")
    if local.passed:
        return replace(row, status=LayerStatus.PASS)
    if accumulated.passed and accumulated.meaningful:
        return replace(row, status=LayerStatus.PASS, reason="it is right, though a tensor before it is not")
    return replace(row, status=LayerStatus.FAIL, reason=diagnose(*_real(node, tensor, expectation.local)))


def score(
    tensor: torch.Tensor,
    reference: torch.Tensor,
    node: Node,
    expectation: ReferenceValues,
    dtype: str | None = None,
) -> Score:
    span, grid = expectation.span, grid_of(node)
    error = difference(*_real(node, tensor, reference))
    fused = dtype not in (None, dtype_name(reference))  # the runtime rounded what the graph rounds next
    roundings = span.roundings + fused
    on_grid = grid is not None and (
        fused or not reference.is_floating_point() or dequantize_params(node) is not None
    )
    steps = None
    if grid and on_grid and roundings:
        steps = limits.score_steps(error, grid.dtype_name, grid.scale, Tolerances())
        if steps.passed or roundings == 1:
            return steps
    elif is_quantization(node) and not reference.is_floating_point():  # dynamic: in units of the integers
        return limits.score_steps(error, dtype_name(reference), 1.0, Tolerances())
    defaults = limits.LOCAL_SQNR_DB if span.layers <= 1 else limits.OUTPUT_SQNR_DB
    precision = span.dtype if reference.is_floating_point() else dtype_name(reference)
    rule = FloatRule(precision, defaults, conditioning=expectation.conditioning)
    plain = rule.score(error)
    in_doubt = not plain.passed and rule.is_float and reference is expectation.local
    if in_doubt and (recomputed := expectation.recompute()):
        plain = score_by_float64(to_numpy(tensor), to_numpy(reference), recomputed, rule) or plain
    if not roundings or expectation.unrounded is None or expectation.local is None or plain.passed:
        return plain
    # A delegate is many layers, and a tie rounded the other way in one grows through the next. So it is
    # allowed about the noise that quantization itself adds between the recorded tensors.
    loss = difference(*_real(node, expectation.local, expectation.unrounded))
    noise = max(loss.noise, grid.scale / math.sqrt(12) if grid and on_grid else 0.0)
    if not noise:
        return plain
    limit = decibels(error.signal, noise) - limits.QUANTIZATION_MARGIN_DB
    return Score(error.sqnr_db(), limit_db=limit, steps=steps.steps if steps else None)


def _real(node: Node, *tensors: torch.Tensor) -> list[Array]:
    """Quantized tensors are compared dequantized, so that the zero point is no part of the signal."""
    integers = not node.meta["val"].dtype.is_floating_point
    grid = quantize_params(node) or (grid_of(node) if integers else None)
    return [to_numpy(grid.dequantize(tensor) if grid else tensor) for tensor in tensors]
