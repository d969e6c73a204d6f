"""Matches a method's outputs against the reference and against eager."""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from torch.fx import Node

from etdrift.compare.evidence import CULPRIT_BYTES, CULPRIT_FILE
from etdrift.compare.float64 import score_by_float64
from etdrift.compare.limits import Score
from etdrift.compare.measurements import Comparison, Misplaced, Outputs, first_wrong
from etdrift.compare.metrics import Span, top_agreement
from etdrift.compare.pairing import find_misplaced, put_back
from etdrift.compare.wording import output_label
from etdrift.results import OutputRow
from etdrift.worker.builder.backend import Arithmetic
from etdrift.worker.comparison import (
    Reference,
    error_between,
    evidence_of,
    quantization_loss,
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
from etdrift.worker.reference.float64 import Recomputation, recomputed_outputs
from etdrift.worker.reference.interpreter import Interpreter, Values
from etdrift.worker.session import Session
from etdrift.worker.tensors import dtype_name, to_numpy, values_digest


def run_reference(interpreter: Interpreter, arithmetic: Arithmetic, inputs: Sequence[Any]) -> list[Reference]:
    """What each output should be for these inputs."""
    tracker = ConditioningTracker(arithmetic.slack, arithmetic.half_sums)
    results = zip(user_outputs(interpreter.program), interpreter.run(inputs, tracker.visit), strict=True)
    return [
        Reference(real_values(value, qparams := result_qparams(node)), qparams, tracker[node])
        for node, value in results
    ]


class OutputMatcher:
    """Computes the references for some samples once, and judges any results against them."""

    def __init__(self, session: Session, method: ExportedMethod, samples: Sequence[Sample] = ()) -> None:
        """By default, for the method's own samples."""
        self.method, self._samples = method, samples or method.source.samples
        self._arithmetic = session.backend.arithmetic(method.program)
        self._tolerances = session.case.tolerances
        self._nodes = user_outputs(method.program)
        self._qparams = [result_qparams(node) for node in self._nodes]
        self._references, self._mutated = self._run()
        self.reference_outputs = [[each.value for each in references] for references in self._references]
        self.float_outputs = method.source.float_outputs(self._samples, closed_loop=not samples)
        self._quantization_db = self._quantization_loss() if is_quantized(method.program.graph) else None

    @cached_property
    def _recomputed(self) -> Recomputation:
        """Seldom needed, and it holds a copy of every sample's inputs."""
        method, inputs = self.method, [self.method.inputs(sample) for sample in self._samples]
        return recomputed_outputs(method.program, inputs, method.source.sequence, self._arithmetic.half_sums)

    def real(self, values: Sequence[Any]) -> list[Any]:
        return [real_values(value, qparams) for value, qparams in zip(values, self._qparams, strict=True)]

    def match(self, results: Sequence[Sequence[Any]], folder: Path | None = None) -> Outputs:
        """Saves the tensors of the first wrong output in `folder`."""
        method, random = self.method, random_outputs(self.method.program)
        holds = self._misplaced(results)
        rows, comparisons = [], []
        for sample, values in enumerate(results):
            placed = put_back(values, holds)
            for index, value in enumerate(values):
                rows.append(self._row(sample, index, value, scored=index not in random))
                if index in placed and index not in random:
                    comparisons.append(self._compare(placed[index], sample, index, self._references))
                    if folder and not comparisons[-1].score.passed:
                        expected = self.reference_outputs[sample][index]
                        inputs = method.inputs(self._samples[sample])
                        evidence = evidence_of(placed[index], expected, self._qparams[index], inputs, sample)
                        evidence.save(folder / CULPRIT_FILE, CULPRIT_BYTES)
                        folder = None
        spans = self._spans(random)
        return Outputs(
            tuple(rows),
            tuple(comparisons),
            (Misplaced(method.name, holds, method.output_names),) if holds else (),
            tuple(method.output_names[index] for index in sorted(random)),
            self._lost_buffers(results) if first_wrong(comparisons) and method.stateful else (),
            self._frozen_buffers(),
            not_finite=tuple(name for name, span in spans.items() if span.nothing_finite),
            constant=tuple(name for name, span in spans.items() if span.constant),
            streams=(method.name,) if method.source.links else (),
            rescaled_feedback=tuple(self._rescaled_feedback()),
        )

    def limits(self) -> dict[str, Score]:
        """For each output that has a reference, a score with the loosest limit that a result can get."""
        found = {each.name: each.score for each in self.match(self.reference_outputs).comparisons}
        if self._quantization_db:
            return found
        for sample, references in enumerate(self._references):
            for index, name in enumerate(self.method.output_names):
                rule, value = references[index].rule(self._tolerances), to_numpy(references[index].value)
                recomputed = self._recomputed(sample, index) if rule.is_float else None
                score = recomputed and score_by_float64(value, value, recomputed, rule)
                if score and name in found:
                    found[name] = min(found[name], score, key=lambda each: each.limit_db or 0)
        return found

    def _run(self, zeroed: Collection[str] = ()) -> tuple[list[list[Reference]], set[str]]:
        """Each sample's references, and the buffers that the graph wrote to."""
        method, arithmetic, sequence = self.method, self._arithmetic, self.method.source.sequence
        interpreter = Interpreter(method.program, arithmetic.overrides, zeroed, sequence=sequence)
        references = [run_reference(interpreter, arithmetic, method.inputs(each)) for each in self._samples]
        return references, interpreter.mutated

    def _quantization_loss(self) -> list[float]:
        """Each output's worst over the samples, since one small sample can be right by luck."""
        method = self.method
        # What a stream's earlier steps lost must not loosen the limit of this one.
        unquantized = (
            method.source.float_outputs(self._samples) if method.source.links else self.float_outputs
        )
        if method.source.float_module is None and is_quantized(method.exported.graph):
            unquantized = [_without_activation_rounding(method, sample) for sample in self._samples]
        losses = [
            [quantization_loss(method.program, *pair) for pair in zip(values, floats, strict=True)]
            for values, floats in zip(self.reference_outputs, unquantized, strict=True)
        ]
        return [min(output) for output in zip(*losses, strict=True)]

    def _compare(
        self, value: Any, sample: int, index: int, references: list[list[Reference]], explain: bool = True
    ) -> Comparison:
        reference = replace(
            references[sample][index],
            quantization_db=self._quantization_db[index] if self._quantization_db else math.inf,
            recompute=lambda: self._recomputed(sample, index),
        )
        comparison = reference.judge(self.method.output_names[index], value, self._tolerances, explain)
        return comparison.at(self.method.name, sample, self.method.source.sequence)

    def _spans(self, random: Collection[int]) -> dict[str, Span]:
        spans = {}
        for index, name in enumerate(self.method.output_names):
            if index not in random and isinstance(self._nodes[index], Node):
                span = spans[output_label(name, self.method.name)] = Span()
                for values in self.reference_outputs:
                    span.add(to_numpy(values[index]))
        return spans

    def _misplaced(self, results: Sequence[Sequence[Any]]) -> dict[int, int]:
        def fit(held: int, wanted: int) -> Score:
            scores = (
                self._compare(values[held], sample, wanted, self._references, explain=False).score
                for sample, values in enumerate(results)
            )
            return min(scores, key=lambda score: (score.passed, score.sqnr_db))

        return find_misplaced(len(self._nodes), fit) if len(self._nodes) > 1 else {}

    def _rescaled_feedback(self) -> Iterator[str]:
        for link in self.method.source.links:
            taken, given = self.method.input_qparams.get(link.input), self._qparams[link.output]
            if taken and given and (taken.scale, taken.zero_point) != (given.scale, given.zero_point):
                yield (
                    f"the output `{link.output_name}` has the scale {given.scale:.7g} and the zero point "
                    f"{given.zero_point}, and the input `{link.input_name}` has {taken.scale:.7g} and "
                    f"{taken.zero_point}"
                )

    def _frozen_buffers(self) -> tuple[str, ...]:
        """The buffers that only the float graph writes to. A recipe may rename them, so counts decide."""
        before, after = self.method.state, self._mutated
        return tuple(sorted(before - after)) if len(after) < len(before) else ()

    def _lost_buffers(self, results: Sequence[Sequence[Any]]) -> tuple[str, ...]:
        """The mutated buffers, if the results are right for a program that starts them at zero."""
        program = self.method.program
        stored = {**program.state_dict, **program.constants}
        filled = sorted(name for name in self._mutated if stored[name].any())
        if not filled:
            return ()
        from_zero, _ = self._run(zeroed=filled)
        explained = all(
            self._compare(value, sample, index, from_zero, explain=False).score.passed
            for sample, values in enumerate(results)
            for index, value in enumerate(values)
        )
        return tuple(filled) if explained else ()

    def _row(self, sample: int, index: int, value: Any, scored: bool) -> OutputRow:
        method = self.method
        name, digest = method.output_names[index], values_digest([value])
        file = method.source.sample_name(sample)
        row = OutputRow(method.name, sample, name, dtype_name(value), digest, sample_name=file)
        actual = real_values(value, self._qparams[index])
        expected, eager = self.reference_outputs[sample][index], self.float_outputs[sample][index]
        error = error_between(actual, expected)
        if not scored or error is None:
            return row
        scores = (to_numpy(actual), to_numpy(eager)) if index == method.source.scores_output else None
        return replace(
            row,
            sqnr_db=error.sqnr_db(),
            float_sqnr_db=sqnr_between(actual, eager),
            quantization_sqnr_db=sqnr_between(expected, eager) if self._quantization_db else None,
            max_abs_err=error.max_abs_err,
            top1_agreement=scores and top_agreement(*scores, 1),
            top5_agreement=scores and top_agreement(*scores, 5),
        )


def _without_activation_rounding(method: ExportedMethod, sample: Sample) -> list[Any]:
    """Approximates the float model of one that came quantized, by not rounding its activations."""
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
