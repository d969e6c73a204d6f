"""Holds a language model's next-token scores, and its text, to eager's."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import torch

from etdrift.checks.outputs.matcher import OutputMatcher
from etdrift.results import GenerationRow
from etdrift.worker.execution import Executable
from etdrift.worker.graphs import is_quantized
from etdrift.worker.models.exported_method import ExportedMethod
from etdrift.worker.models.model import Generation, Prompt, greedy
from etdrift.worker.process.isolation import isolated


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
        # Up to its first departure, the runtime on its own is fed what eager was.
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
    """Both are logarithms of probabilities. NaN is as far as can be."""
    terms = torch.where(reference.isneginf(), 0, reference.exp() * (reference - scores))
    return float(terms.sum(-1).mean().nan_to_num(torch.inf, torch.inf).clamp(min=0))
