"""Judges one recorded tensor against its reference."""

import math
from dataclasses import replace

import torch
from torch.fx import Node

from etdrift.case import Tolerances
from etdrift.compare import limits
from etdrift.compare.diagnosis import diagnose
from etdrift.compare.difference import decibels
from etdrift.compare.float64 import score_by_float64
from etdrift.compare.limits import FloatRule, Score
from etdrift.compare.metrics import Array, difference
from etdrift.results import LayerRow
from etdrift.vocabulary import LayerStatus
from etdrift.worker.graphs import dequantize_params, is_quantization, quantize_params
from etdrift.worker.inspection.reference import ReferenceValues, grid_of
from etdrift.worker.tensors import dtype_name, to_numpy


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
        name = str(grid.dtype).removeprefix("torch.")
        steps = limits.score_steps(error, name, grid.scale, Tolerances())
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
