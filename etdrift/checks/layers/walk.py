"""Walks the reference beside the runtime's taps, to measure each tap's errors."""

from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache, partial
from operator import itemgetter
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.fx import Graph, Node

from etdrift.case import Tolerances
from etdrift.checks.layers.selection import Tap
from etdrift.checks.layers.statistics import Expectation, TapStatistics
from etdrift.checks.layers.tapped_build import Returned
from etdrift.compare.evidence import Evidence
from etdrift.compare.measurements import TapMeasure
from etdrift.worker.builder.backend import Arithmetic
from etdrift.worker.builder.exporting import export
from etdrift.worker.comparison import evidence_of, real_values, unlike
from etdrift.worker.graphs import (
    call_ends,
    call_of,
    dequantize_params,
    first_input,
    functional,
    is_quantized,
    op_name,
    quantize_params,
)
from etdrift.worker.models.exported_method import ExportedMethod
from etdrift.worker.reference.conditioning import ConditioningTracker
from etdrift.worker.reference.eager import copied, flat_inputs
from etdrift.worker.reference.float64 import evaluate, recomputed_layer
from etdrift.worker.reference.half_replay import HalfReplays
from etdrift.worker.reference.interpreter import Interpreter, Override, Values

Walked = tuple[TapMeasure, Evidence | None]  # with its tensors if it failed, or if all are kept

# Backends compute these in 32-bit integers.
_IN_WIDE_INTEGERS = frozenset({"add", "sub", "rsub", "mul", "neg", "abs", "maximum", "minimum", "sum"})
_MOST_CHOICES = 64
_DRAWS = 4


def float_program(method: ExportedMethod) -> ExportedProgram | None:
    """The functional graph that the method approximates. None when it has none but itself."""
    source = method.source
    if source.float_module is not None:
        return functional(
            export(source.float_module, copied(source.samples[0]), source.dynamic_shapes, source.strict)
        )
    if is_quantized(method.program.graph) and not is_quantized(method.exported.graph):
        return functional(method.exported)
    return None


def float_partners(taps: Sequence[Tap], graph: Graph, float_graph: Graph) -> dict[Node, list[Tap]]:
    """Pairs taps with the float model's tensors, by the call in the model's code that both came from.

    A tap in the middle of a decomposed operator has no partner.
    """
    ends, float_ends = call_ends(graph), call_ends(float_graph)
    inputs = {node.name: node for node in float_graph.nodes if node.op == "placeholder"}
    partners: dict[Node, list[Tap]] = {}
    for tap in taps:
        call = call_of(tap.producer)
        if tap.producer.op == "placeholder":
            partner = inputs.get(tap.producer.name)
        else:
            partner = float_ends.get(call) if ends.get(call) is tap.producer else None
        if partner is None:
            continue
        # The quantizer folds a batch norm into the operator before it.
        for user in partner.users:
            if op_name(user) == "batch_norm" and call_of(user) not in ends and call_of(user) in float_ends:
                partner = float_ends[call_of(user)]
        partners.setdefault(partner, []).append(tap)
    return partners


class Walk:
    """Scores the taps of `group`. At every tap, the reference continues from the runtime's value."""

    def __init__(
        self,
        method: ExportedMethod,
        taps: Sequence[Tap],
        group: Sequence[Tap],
        tolerances: Tolerances,
        arithmetic: Arithmetic,
        float_program: ExportedProgram | None = None,
        keep_all: bool = False,
    ) -> None:
        self._method, self._arithmetic, self._keep_all = method, arithmetic, keep_all
        self._evidence: dict[Node, Evidence] = {}
        self._taps = {tap.node: tap for tap in taps}
        self._by_position = {tap.position: tap for tap in taps}
        self._statistics = {
            tap.node: TapStatistics(tap, method.name, tolerances, method.source.sequence) for tap in group
        }
        interpreter = partial(Interpreter, sequence=method.source.sequence)
        self._plain = interpreter(method.program, arithmetic.overrides)
        self._refed = interpreter(method.program, arithmetic.overrides)
        self._float = interpreter(float_program) if float_program else None
        self._fusable = {
            node: qparams for tap in group for node, _ in tap.hidden if (qparams := quantize_params(node))
        }
        draws = _DRAWS if self._fusable else 0
        self._drawing = [interpreter(method.program, arithmetic.overrides) for _ in range(draws)]
        self._draws: dict[Node, list[Any]] = {}
        self._random = torch.Generator().manual_seed(0)
        self._partners = (
            float_partners(group, method.program.graph, float_program.graph) if float_program else {}
        )

    def over(self, runtime: Iterable[Returned]) -> list[Walked]:
        source = self._method.source
        for self._sample, (sample, self._returned) in enumerate(zip(source.samples, runtime, strict=True)):
            self._tracker = ConditioningTracker(self._arithmetic.slack, self._arithmetic.half_sums)
            self._replays = HalfReplays()
            self._given: dict[Node, Any] = {}  # the placeholders, and the runtime's own values
            inputs = self._method.inputs(sample)
            for interpreter in self._drawing:
                interpreter.run(inputs, self._draw)
            self._refed.run(inputs, self._local)
            self._plain.run(inputs, self._accumulated)
            if self._float:
                float_sample = sample if source.float_module else source.fitted(sample)
                self._float.run(flat_inputs(float_sample), self._against_float)
        found = self._statistics.items()
        return [(each.measure(not self._float), self._evidence.get(node)) for node, each in found]

    def _local(self, node: Node, value: Any, values: Values) -> Any:
        self._tracker.visit(node, value, values)
        if self._arithmetic.half_sums:
            self._replays.visit(node, value, values)
        if node.op == "placeholder":
            self._given[node] = value
        if statistics := self._statistics.get(node):
            tap, actuals, before = statistics.tap, self._returned[node], statistics.worst
            statistics.add_local(actuals, self._expectation(tap, value, values), self._sample)
            worst = statistics.worst
            if worst and worst is not before and (self._keep_all or not worst.score.passed):
                inputs = self._inputs(tap)
                self._evidence[node] = evidence_of(actuals[0], value, tap.qparams, inputs, self._sample)
        if self._returned.get(node):
            self._tracker.forget(node)
            self._replays.forget(node)
            value = self._given[node] = self._fed_back(node, value)
        return value

    def _expectation(self, tap: Tap, value: Any, values: Values) -> Expectation:
        node, overrides, draws = tap.node, self._arithmetic.overrides, self._draws.pop(tap.node, [])
        if tap.qparams:
            alternatives = _with_skipped_roundings(tap, self._by_position, self._given, overrides)
            source = first_input(node)
            return Expectation(value, self._tracker[source], values[source], draws, alternatives=alternatives)
        # The replay has the kernel's own order of sums, so no other order is allowed for.
        replay = self._replays.get(node)
        recompute = cache(partial(recomputed_layer, node, self._given, overrides, reorders=not replay))
        return Expectation(value, self._tracker[node], None, draws, replay, recompute)

    def _fed_back(self, node: Node, value: Any) -> Any:
        if not self._returned.get(node) or node.op == "placeholder":
            return value
        return refed_value(self._taps[node], self._returned[node][0], value)

    def _draw(self, node: Node, value: Any, values: Values) -> Any:
        """Rounds up or down at random where a tap was left out, to see how much such rounding can explain."""
        if qparams := self._fusable.get(node):
            source = values[first_input(node)]
            noise = torch.rand(source.shape, generator=self._random) - 0.5
            return torch.empty_like(value).copy_(qparams.quantize(source + noise * qparams.scale))
        if node in self._statistics and any(each in self._fusable for each, _ in self._taps[node].hidden):
            self._draws.setdefault(node, []).append(value)
        return self._fed_back(node, value)

    def _inputs(self, tap: Tap) -> list[Any]:
        """What the runtime gave the tap's operators, in the graph's order."""
        given = [self._given[node] for node in tap.segment if node.op == "placeholder"]
        feeding = (self._by_position[position] for position in tap.upstream)
        return given + [
            real_values(value, each.qparams) for each in feeding for value in self._returned[each.node][:1]
        ]

    def _accumulated(self, node: Node, value: Any, _: Values) -> Any:
        if statistics := self._statistics.get(node):
            expected = real_values(value, statistics.tap.qparams)
            statistics.add_sqnr(statistics.accumulated, self._returned[node], expected)
        return value

    def _against_float(self, node: Node, value: Any, _: Values) -> Any:
        for tap in self._partners.get(node, ()):
            statistics = self._statistics[tap.node]
            statistics.add_sqnr(statistics.against_float, self._returned[tap.node], value)
        return value


def refed_value(tap: Tap, actual: Any, expected: Any) -> Any:
    """The runtime's value, in the form that the reference has at this node."""
    if tap.qparams and isinstance(actual, torch.Tensor) and actual.is_floating_point():
        actual = tap.qparams.quantize(actual)
    if unlike(actual, expected):
        return expected
    if not isinstance(expected, torch.Tensor) or actual.stride() == expected.stride():
        return actual
    return torch.empty_like(expected).copy_(actual)  # later views may rely on the reference's strides


def _with_skipped_roundings(
    tap: Tap, taps: Mapping[int, Tap], given: Mapping[Node, Any], overrides: Mapping[Node, Override]
) -> Iterator[Any]:
    """The tap's unrounded value, for each choice of roundings to skip on the way to it, the fewest first.

    Arm skips them on purpose, between integer operators whose scales allow it. The tap in between still
    returns the rounded value, so the next layer would look wrong against that.
    """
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
