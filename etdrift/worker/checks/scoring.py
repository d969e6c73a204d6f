"""Scores eager, the quantized reference and the runtime by the model's metric."""

from collections.abc import Sequence
from typing import Any

from etdrift.compare.measurements import Metrics
from etdrift.results import PredictionRow
from etdrift.worker.checks.outputs import OutputMatcher
from etdrift.worker.graphs import is_quantized
from etdrift.worker.models.exported_method import ExportedMethod
from etdrift.worker.models.model import Metric


def score_method(
    metric: Metric, method: ExportedMethod, matcher: OutputMatcher, results: Sequence[Sequence[Any]]
) -> Metrics:
    eager, real = matcher.float_outputs, [matcher.real(values) for values in results]
    ours, theirs = ([getattr(value, "shape", None) for value in each[0]] for each in (real, eager))
    quantized = matcher.reference_outputs if is_quantized(method.program.graph) else None
    runtime = real if ours == theirs else None
    score, rows = metric.score(eager), metric.predict(eager)
    answers = [
        [each.predicted for each in metric.predict(outputs)] if outputs else [None] * len(rows)
        for outputs in (quantized, runtime)
    ]
    predictions = (
        PredictionRow(
            row.sample, method.source.sample_name(row.sample), row.row, row.label, row.predicted, *others
        )
        for row, *others in zip(rows, *answers, strict=False)
    )
    return Metrics(
        metric.name,
        score,
        metric.score(quantized) if quantized else None,
        metric.score(runtime) if runtime else None,
        tuple(predictions),
    )
