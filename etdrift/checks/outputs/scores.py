"""Scores eager, the quantized reference and the runtime by the model's metric, or by its generated text."""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from statistics import mean
from typing import Any

import torch

from etdrift.checks.outputs.matcher import OutputMatcher
from etdrift.compare.limits import TOP1
from etdrift.compare.measurements import Metrics
from etdrift.errors import UserError
from etdrift.results import Figures, GenerationRow, PredictionRow
from etdrift.worker.execution import Executable
from etdrift.worker.graphs import is_quantized
from etdrift.worker.models.exported_method import ExportedMethod
from etdrift.worker.models.model import Generation, Metric, Prompt, greedy
from etdrift.worker.process.isolation import isolated

_SHUFFLES = 3


def score_method(metric: Metric, matcher: OutputMatcher, results: Sequence[Sequence[Any]]) -> Metrics:
    method = matcher.method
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
    figures = Figures(
        metric_name=metric.name,
        metric_eager=score,
        metric_quantized=metric.score(quantized) if quantized else None,
        metric_runtime=metric.score(runtime) if runtime else None,
        metric_samples=len(rows) or _count(metric, len(eager)),
        metric_chance=None if metric.name == TOP1 else _by_chance(metric, eager),
    )
    return Metrics(figures, tuple(predictions))


def _count(metric: Metric, samples: int) -> int:
    """A sample may be a batch, and then it has a label for each row."""
    labels: Any = getattr(metric.labels, "values", None)
    is_list = isinstance(labels, list | tuple) or (hasattr(labels, "ndim") and labels.ndim)
    return len(labels) if is_list else samples


def _by_chance(metric: Metric, outputs: Sequence[Sequence[Any]]) -> float | None:
    """The score of shuffled outputs, which tells how large a fall of a user's metric is."""
    generator = torch.Generator().manual_seed(0)

    def score() -> float:
        columns = [_shuffled(each, generator) for each in zip(*outputs, strict=True)]
        return metric.score(list(zip(*columns, strict=True)))

    try:
        scores = [score() for _ in range(_SHUFFLES)]
    except UserError:  # it may refuse such outputs, as it would boxes that are inside out
        return None
    return mean(scores) if all(map(math.isfinite, scores)) else None


def _shuffled(samples: Sequence[Any], generator: torch.Generator) -> Sequence[Any]:
    """One output's values, exchanged among all its samples."""
    if not all(isinstance(each, torch.Tensor) for each in samples):
        return samples
    values = torch.cat([each.reshape(-1) for each in samples])
    parts = values[torch.randperm(len(values), generator=generator)].split([each.numel() for each in samples])
    return [part.reshape(each.shape) for part, each in zip(parts, samples, strict=True)]


def match_generations(
    generation: Generation, matcher: OutputMatcher, results: Sequence[Sequence[Any]], executable: Executable
) -> Iterator[GenerationRow]:
    method = matcher.method
    sides = matcher.float_outputs, matcher.reference_outputs, [matcher.real(values) for values in results]
    for index, prompt in enumerate(generation.prompts):
        eager, reference, runtime = (
            torch.cat([values[0] for values in side[prompt.steps]]).double().log_softmax(-1) for side in sides
        )
        wanted = torch.tensor(prompt.tokens)
        agrees = (runtime.argmax(-1) == wanted) & ~runtime.isnan().any(-1)
        # If it never departs from eager, the runtime would generate eager's tokens on its own too.
        departure = None if agrees.all() else int(agrees.int().argmin())
        own = prompt.tokens if departure is None else isolated(partial(_generate, executable, method, prompt))
        yield GenerationRow(
            index,
            prompt.text,
            len(prompt.tokens),
            departure,
            _divergence(runtime, eager),
            _divergence(runtime, reference),
            _divergence(reference, eager) if is_quantized(method.program.graph) else None,
            float(agrees.double().mean()),
            _perplexity(runtime, wanted),
            _perplexity(eager, wanted),
            eager_text=generation.decode(prompt.tokens),
            runtime_text=generation.decode(own),
        )


def _generate(executable: Executable, method: ExportedMethod, prompt: Prompt) -> list[int]:
    runner, ids = executable.load(), method.source.samples[prompt.steps.start].args[0][0].tolist()
    return greedy(lambda step: runner.call(method.name, method.inputs(step))[-1], ids, len(prompt.tokens))[1]


def _perplexity(scores: torch.Tensor, tokens: torch.Tensor) -> float:
    return float(torch.nn.functional.nll_loss(scores, tokens).exp().nan_to_num(torch.inf, torch.inf))


def _divergence(scores: torch.Tensor, reference: torch.Tensor) -> float:
    """The mean KL divergence of two tensors of log-probabilities. NaN counts as infinite."""
    terms = torch.where(reference.isneginf(), 0, reference.exp() * (reference - scores))
    return float(terms.sum(-1).mean().nan_to_num(torch.inf, torch.inf).clamp(min=0))
