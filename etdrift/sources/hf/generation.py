"""A language model of the transformers library, as it ships: with a static KV cache in its buffers."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from etdrift.case import Generate
from etdrift.errors import UserError
from etdrift.sources import stock
from etdrift.sources.hf.static_cache import OWN_FACTORY, Decoder, first_departure
from etdrift.worker.models import files
from etdrift.worker.models.model import Generation, Model, ModelMethod, Prompt, Sample, greedy
from etdrift.worker.reference.eager import preserved_buffers

_PROMPTS = ("The capital of France is", "Once upon a time, there was a")
_SEEDED_TOKENS = 8
_ATTENTION = {"full_attention", "sliding_attention", "chunked_attention"}  # kinds of layer


def generating_model(module: Any, tokenizer: Any, options: Generate, origin: str) -> Model:
    """The samples are eager's own steps, so every runner is fed the same tokens."""
    if module.config.is_encoder_decoder or not module.can_generate():
        raise UserError(
            f"{origin} is a {type(module).__name__}, and `generate` needs a decoder with its head."
        )
    prompts = _prompts(module, tokenizer, options, origin)
    longest = max(len(ids) for _, ids in prompts)
    config, length = module.config.get_text_config(), longest + options.tokens
    limits = (getattr(config, name, None) for name in ("max_position_embeddings", "sliding_window"))
    if length > (most := min(filter(None, limits), default=length)):
        raise UserError(
            f"{origin} attends to at most {most} tokens, and a prompt of {longest} with "
            f"`tokens: {options.tokens}` is more. Shorten one of them."
        )
    decoder, samples, generated = _decoder(module, length, origin), list[Sample](), []
    scores = list[torch.Tensor]()

    def call(sample: Sample) -> torch.Tensor:
        scores.append(decoder(*sample.args).clone())  # a view would keep the scores of a whole prompt
        return scores[-1]

    with torch.no_grad(), preserved_buffers(decoder):
        for text, ids in prompts:
            steps, tokens = greedy(call, ids, options.tokens)
            generated.append(Prompt(text, slice(len(samples), len(samples) + len(steps)), tuple(tokens)))
            samples += steps
    departure = first_departure(decoder, samples, generated, scores)
    shapes = ({1: torch.export.Dim("tokens", min=1, max=longest)}, None)
    names = tuple(f"prompt {index}" for index in range(len(prompts)) for _ in range(options.tokens))
    return Model(
        decoder,
        (ModelMethod("forward", tuple(samples), (), shapes, files=names),),
        sequence=True,
        scores_output=0,
        wrapper_prefix="wrapped.",
        generation=Generation(tuple(generated), tokenizer.decode if tokenizer else _as_numbers, departure),
    )


def _decoder(module: Any, length: int, origin: str) -> Decoder:
    try:
        return Decoder(module, length).eval()
    except (ValueError, TypeError, AttributeError, KeyError, IndexError) as error:
        kinds = getattr(module.config.get_text_config(), "layer_types", None) or ()
        others = ", ".join(sorted(set(kinds) - _ATTENTION))
        cause = f"its {others} layers keep another kind of state" if others else str(error).rstrip(".")
        raise UserError(
            f"{origin} cannot run on the static cache of keys and values that `generate` gives it: {cause}. "
            f"{OWN_FACTORY}."
        ) from error


def _prompts(module: Any, tokenizer: Any, options: Generate, origin: str) -> list[tuple[str, list[int]]]:
    given = options.prompts
    texts = files.read(given, files.lines) if isinstance(given, Path) else given
    if isinstance(given, Path) and not texts:
        raise UserError(f"{given} holds no prompts. Write one on each line.")
    if tokenizer is None:
        if texts:
            raise UserError(f"{origin} has no tokenizer for its `prompts`. Save it too, or leave them out.")
        vocabulary = module.get_input_embeddings().num_embeddings
        seeded, _ = stock.generated(lambda stream: stream.randint(vocabulary, size=_SEEDED_TOKENS).tolist())
        return [(_as_numbers(ids), ids) for ids in seeded]
    prompts = [(text, tokenizer(text)["input_ids"]) for text in texts or _PROMPTS]
    # Export takes a size of one in its example for a constant.
    if len(prompts[0][1]) < 2 or not all(ids for _, ids in prompts):
        raise UserError(
            f"{origin}: the first prompt needs two tokens or more, and the others one. Lengthen it."
        )
    return prompts


def _as_numbers(tokens: Sequence[int]) -> str:
    return " ".join(map(str, tokens))
