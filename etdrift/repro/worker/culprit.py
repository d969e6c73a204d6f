"""Finds the layer at fault, with the tensors that the runtime really gave it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from torch.fx import Node

from etdrift.checks.layers.matcher import LayerMatcher
from etdrift.checks.layers.selection import Tap
from etdrift.checks.layers.tapped_build import Returned
from etdrift.checks.layers.walk import refed_value
from etdrift.compare.limits import LOCAL_SQNR_DB, Score
from etdrift.compare.measurements import TapMeasure
from etdrift.repro.drafts import Limits
from etdrift.repro.worker.cutting import nodes_behind
from etdrift.worker.builder.backend import Arithmetic
from etdrift.worker.comparison import real_values
from etdrift.worker.reference.interpreter import Interpreter, Values
from etdrift.worker.tensors import cloned


@dataclass(frozen=True)
class Culprit:
    tap: Tap
    values: Mapping[Node, Any]  # of `nodes_behind`, at the worst sample
    expected: Any  # in real values
    limits: Limits
    # Torch's own result is not the reference, since the backend departs from the graph by design.
    needs_own_reference: bool


def observe(matcher: LayerMatcher, measure: TapMeasure) -> Culprit:
    """Lowers and runs a program, so call it in an isolated process."""
    assert measure.local is not None
    tap, score = matcher.taps[measure.row.position], measure.local.score
    build = matcher.build([tap])
    build.restore_order()
    runtime = list(build.run(matcher.plain_outputs))[: measure.local.sample + 1]
    arithmetic = matcher.backend.arithmetic(matcher.method.program)
    values = _refeed(matcher, tap, runtime, arithmetic)
    expected = real_values(values[tap.node], tap.qparams)
    literal = real_values(_refeed(matcher, tap, runtime, Arithmetic())[tap.node], tap.qparams)
    if tap.qparams:
        limits = Limits((LOCAL_SQNR_DB["float32"],), score.limit_steps, tap.qparams.scale)
        departs = float((literal - expected).abs().max()) > 1.5 * tap.qparams.scale
    else:
        limits = Limits((script_limit(score),))
        departs = bool(arithmetic.overrides) and not literal.equal(expected)
    if score.flaw:
        # Halfway between what the fault does and what a right kernel does.
        error = (real_values(runtime[-1][tap.node][0], tap.qparams) - expected).abs().nan_to_num(0, 0, 0)
        if tap.qparams:
            limits = replace(
                limits, differing_share=float((error > tap.qparams.scale / 2).float().mean()) / 2
            )
        else:
            limits = replace(limits, largest_error=float(error.max()) / 2)
    return Culprit(tap, values, expected, limits, departs)


def script_limit(score: Score) -> float:
    return math.inf if score.limit_db is None else round(score.limit_db, 1)


def _refeed(
    matcher: LayerMatcher, tap: Tap, runtime: list[Returned], arithmetic: Arithmetic
) -> dict[Node, Any]:
    method, wanted = matcher.method, nodes_behind(tap, matcher.taps)
    others = {each.node: each for each in matcher.taps if each is not tap and each.node.op != "placeholder"}
    interpreter = Interpreter(method.program, arithmetic.overrides)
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
