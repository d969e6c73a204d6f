"""Matches a method's outputs against the reference and against eager."""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from torch.fx import Node

from etdrift.case import Tolerances
from etdrift.compare.evidence import CULPRIT_BYTES, CULPRIT_FILE
from etdrift.compare.float64 import score_by_float64
from etdrift.compare.limits import LOCAL_SQNR_DB, Conditioning, FloatRule, Score, score_steps
from etdrift.compare.measurements import Comparison, Misplaced, Outputs
from etdrift.compare.metrics import Span, top_agreement
from etdrift.compare.order import find_misplaced, put_back
from etdrift.compare.wording import output_label
from etdrift.results import OutputRow
from etdrift.worker.builder.backend import Arithmetic
from etdrift.worker.checks.reference import Reference, output_rule
from etdrift.worker.comparison import (
    Scorer,
    compare,
    error_between,
    evidence_of,
    real_values,
    sqnr_between,
)
from etdrift.worker.graphs import (
    downstream_of,
    first_input,
    is_quantization,
    is_quantized,
    op_name,
    random_outputs,
    result_qparams,
    user_inputs,
    user_outputs,
)
from etdrift.worker.models.exported_method import ExportedMethod
from etdrift.worker.models.model import Sample
from etdrift.worker.reference.conditioning import ConditioningTracker
from etdrift.worker.reference.eager import flat_inputs
from etdrift.worker.reference.float64 import recomputed_outputs
from etdrift.worker.reference.interpreter import Interpreter, Values
from etdrift.worker.tensors import dtype_name, to_numpy, values_digest


@dataclass(frozen=True)
class _Expected:
    values: list[Any]
    conditioning: list[Conditioning]


class OutputMatcher:
    """Computes the references for some samples once, and judges any results against them."""

    def __init__(
        self,
        method: ExportedMethod,
        samples: Sequence[Sample],
        arithmetic: Arithmetic,
        tolerances: Tolerances,
    ) -> None:
        self._method, self._samples = method, samples
        self._arithmetic, self._tolerances = arithmetic, tolerances
        self._nodes = user_outputs(method.program)
        self._qparams = [result_qparams(node) for node in self._nodes]
        self._interpreter = Interpreter(method.program, arithmetic.overrides)
        self._expected = self._run(self._interpreter)
        inputs = [method.inputs(sample) for sample in samples]
        self._recomputed = recomputed_outputs(
            method.program, inputs, method.source.sequence, arithmetic.half_sums
        )
        self.float_outputs = method.source.float_outputs(samples)
        self._quantization_db = self._quantization_loss() if is_quantized(method.program.graph) else None

    @property
    def reference_outputs(self) -> list[list[Any]]:
        return [expected.values for expected in self._expected]

    def real(self, values: Sequence[Any]) -> list[Any]:
        return [real_values(value, qparams) for value, qparams in zip(values, self._qparams, strict=True)]

    def match(self, results: Sequence[Sequence[Any]], folder: Path | None = None) -> Outputs:
        method = self._method
        random = random_outputs(method.program)
        holds = self._misplaced(results)
        rows, comparisons = [], []
        for sample, values in enumerate(results):
            placed = put_back(values, holds)
            for index, value in enumerate(values):
                rows.append(self._row(sample, index, value, scored=index not in random))
                if index in placed and index not in random:
                    comparisons.append(self._compare(placed[index], sample, index, self._expected))
                    if folder and not comparisons[-1].score.passed:
                        expected, inputs = (
                            self._expected[sample].values[index],
                            method.inputs(self._samples[sample]),
                        )
                        evidence = evidence_of(placed[index], expected, self._qparams[index], inputs, sample)
                        evidence.save(folder / CULPRIT_FILE, CULPRIT_BYTES)
                        folder = None
        spans = self._spans(random)
        failed = not all(comparison.score.passed for comparison in comparisons)
        return Outputs(
            tuple(rows),
            tuple(comparisons),
            (Misplaced(method.name, holds, method.output_names),) if holds else (),
            tuple(method.output_names[index] for index in sorted(random)),
            self._lost_buffers(results) if failed and method.stateful else (),
            self._frozen_buffers(),
            not_finite=tuple(name for name, span in spans.items() if span.nothing_finite),
            constant=tuple(name for name, span in spans.items() if span.constant),
        )

    def limits(self) -> dict[str, Score]:
        """For each output that has a reference, a score with the loosest limit that a result can get."""
        found = {each.name: each.score for each in self.match(self.reference_outputs).comparisons}
        if self._quantization_db:
            return found
        for sample, expected in enumerate(self._expected):
            for index, name in enumerate(self._method.output_names):
                value = expected.values[index]
                rule = output_rule(value, self._tolerances, expected.conditioning[index])
                recomputed = self._recomputed[sample].result(index) if rule.is_float else None
                score = recomputed and score_by_float64(to_numpy(value), to_numpy(value), recomputed, rule)
                if score and name in found:
                    found[name] = min(found[name], score, key=lambda each: each.limit_db or 0)
        return found

    def _run(self, interpreter: Interpreter) -> list[_Expected]:
        expected = []
        for sample in self._samples:
            if not self._method.source.sequence:
                interpreter.reset()
            tracker = ConditioningTracker(self._arithmetic.slack, self._arithmetic.half_sums)
            values = interpreter.run(self._method.inputs(sample), tracker.visit)
            expected.append(_Expected(self.real(values), [tracker[node] for node in self._nodes]))
        return expected

    def _quantization_loss(self) -> list[float]:
        """Each output's worst over the samples, since one small sample can be right by luck."""
        method = self._method
        unquantized = self.float_outputs
        if method.source.float_module is None and is_quantized(method.exported.graph):
            unquantized = [_without_activation_rounding(method, sample) for sample in self._samples]
        losses = [
            [sqnr_between(*pair) for pair in zip(expected.values, floats, strict=True)]
            for expected, floats in zip(self._expected, unquantized, strict=True)
        ]
        return [
            min(math.inf if loss is None else loss for loss in output) for output in zip(*losses, strict=True)
        ]

    def _compare(
        self, value: Any, sample: int, index: int, references: Sequence[_Expected], explain: bool = True
    ) -> Comparison:
        expected = references[sample]
        loss = self._quantization_db[index] if self._quantization_db else math.inf
        recompute = self._recomputed[sample].of(index)
        reference = Reference(
            expected.values[index], self._qparams[index], loss, expected.conditioning[index], recompute
        )
        comparison = reference.judge(self._method.output_names[index], value, self._tolerances, explain)
        return comparison.at(self._method.name, sample, self._method.source.sequence)

    def _spans(self, random: Collection[int]) -> dict[str, Span]:
        spans = {}
        for index, name in enumerate(self._method.output_names):
            if index not in random and isinstance(self._nodes[index], Node):
                span = spans[output_label(name, self._method.name)] = Span()
                for expected in self._expected:
                    span.add(to_numpy(expected.values[index]))
        return spans

    def _misplaced(self, results: Sequence[Sequence[Any]]) -> dict[int, int]:
        def fit(held: int, wanted: int) -> Score:
            scores = (
                self._compare(values[held], sample, wanted, self._expected, explain=False).score
                for sample, values in enumerate(results)
            )
            return min(scores, key=lambda score: (score.passed, score.sqnr_db))

        return find_misplaced(len(self._nodes), fit) if len(self._nodes) > 1 else {}

    def _frozen_buffers(self) -> tuple[str, ...]:
        """By their number, since a recipe may rename them."""
        before, after = self._method.state, self._interpreter.mutated
        return tuple(sorted(before - after)) if len(after) < len(before) else ()

    def _lost_buffers(self, results: Sequence[Sequence[Any]]) -> tuple[str, ...]:
        program = self._method.program
        stored = {**program.state_dict, **program.constants}
        filled = sorted(name for name in self._interpreter.mutated if stored[name].any())
        if not filled:
            return ()
        from_zero = self._run(Interpreter(program, self._arithmetic.overrides, zeroed=filled))
        explained = all(
            self._compare(value, sample, index, from_zero, explain=False).score.passed
            for sample, values in enumerate(results)
            for index, value in enumerate(values)
        )
        return tuple(filled) if explained else ()

    def _row(self, sample: int, index: int, value: Any, scored: bool) -> OutputRow:
        method = self._method
        identity = (
            method.name,
            sample,
            method.output_names[index],
            dtype_name(value),
            values_digest([value]),
        )
        actual = real_values(value, self._qparams[index])
        expected, eager = self._expected[sample].values[index], self.float_outputs[sample][index]
        error = error_between(actual, expected)
        if not scored or error is None:
            return OutputRow(*identity, sample_name=method.source.sample_name(sample))
        scores = (to_numpy(actual), to_numpy(eager)) if index == method.source.scores_output else None
        return OutputRow(
            *identity,
            sqnr_db=error.sqnr_db(),
            float_sqnr_db=sqnr_between(actual, eager),
            quantization_sqnr_db=sqnr_between(expected, eager) if self._quantization_db else None,
            max_abs_err=error.max_abs_err,
            top1_agreement=scores and top_agreement(*scores, 1),
            top5_agreement=scores and top_agreement(*scores, 5),
            sample_name=method.source.sample_name(sample),
        )


def _without_activation_rounding(method: ExportedMethod, sample: Sample) -> list[Any]:
    """Stands for the float model of one that came quantized, to show how much noise its rounding adds."""
    program = method.exported
    activations = downstream_of(program.graph, user_inputs(program))
    unrounded: dict[Node, Any] = {}

    def visit(node: Node, value: Any, values: Values) -> Any:
        if node in activations and is_quantization(node):
            if op_name(node).startswith("quantize"):
                unrounded[node] = values[first_input(node)]
            elif op_name(node).startswith("dequantize"):
                return unrounded.get(first_input(node), value)
        return value

    return Interpreter(program).run(flat_inputs(method.source.fitted(sample)), visit)


def compare_runs(
    method: ExportedMethod,
    results: Sequence[Sequence[Any]],
    others: Sequence[Sequence[Any]],
    tolerances: Tolerances,
) -> Iterator[Comparison]:
    """Two runners of one program, held to the limits of a single layer."""
    per_output = [result_qparams(node) for node in user_outputs(method.program)]
    for sample, pairs in enumerate(map(zip, results, others)):
        for name, qparams, (got, wanted) in zip(method.output_names, per_output, pairs, strict=True):
            scorer: Scorer = FloatRule(dtype_name(wanted), LOCAL_SQNR_DB, tolerances.local_sqnr_db).score
            if qparams:
                scorer = partial(
                    score_steps, dtype=qparams.dtype_name, step=qparams.scale, tolerances=tolerances
                )
            yield compare(name, real_values(got, qparams), real_values(wanted, qparams), scorer).at(
                method.name, sample
            )
