"""A language model of the transformers library, as it ships: with a static KV cache in its buffers."""

import inspect
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch

from etdrift.case import Generate
from etdrift.errors import UserError
from etdrift.worker.models import files
from etdrift.worker.models.hubs import stock
from etdrift.worker.models.model import Generation, Method, Model, Prompt, Sample
from etdrift.worker.reference.eager import preserved_buffers

_PROMPTS = ("The capital of France is", "Once upon a time, there was a")
_SEEDED_TOKENS = 8


class Decoder(torch.nn.Module):
    """Takes tokens and the position of the first, and gives the scores of the token after the last."""

    def __init__(self, wrapped: Any, length: int) -> None:
        super().__init__()
        self.wrapped, self.length = wrapped, length
        takes = inspect.signature(wrapped.forward).parameters
        self.cache_keyword = "cache" if "cache" in takes else "past_key_values"
        self.only_last = {"logits_to_keep": 1} if "logits_to_keep" in takes else {}
        # Heads and their sizes go by many names in a configuration, so a first call shows them.
        cache = self._cache()
        with torch.no_grad():
            wrapped(
                input_ids=torch.zeros(1, 1, dtype=torch.long), use_cache=True, **{self.cache_keyword: cache}
            )
        for index, layer in enumerate(cache.layers):
            self.register_buffer(f"keys_{index}", torch.zeros_like(layer.keys), persistent=False)
            self.register_buffer(f"values_{index}", torch.zeros_like(layer.values), persistent=False)

    def forward(self, tokens: torch.Tensor, start: torch.Tensor) -> Any:
        cache = self._cache()  # made here, so that export sees the buffers in it
        for index, layer in enumerate(cache.layers):
            layer.keys, layer.values = (getattr(self, f"{name}_{index}") for name in ("keys", "values"))
            layer.cumulative_length = start[0].clone()
            layer.device, layer.is_initialized = tokens.device, True
        positions = (start + torch.arange(tokens.shape[1]))[None]
        options = {self.cache_keyword: cache, **self.only_last}
        return self.wrapped(input_ids=tokens, position_ids=positions, use_cache=True, **options).logits[:, -1]

    def _cache(self) -> Any:
        from transformers.cache_utils import StaticCache, StaticLayer

        cache = StaticCache(config=self.wrapped.config, max_cache_len=self.length)
        cache.layers = [StaticLayer(self.length) for _ in cache.layers]
        return cache


def step(tokens: Sequence[int], start: int) -> Sample:
    return Sample((torch.tensor([list(tokens)]), torch.tensor([start])))


def greedy(
    call: Callable[[Sample], torch.Tensor], prompt: Sequence[int], count: int
) -> tuple[list[Sample], list[int]]:
    """The steps, and the token that each gave. It goes on past an end of text, so that counts compare."""
    steps, tokens = [step(prompt, 0)], list[int]()
    for position in range(len(prompt), len(prompt) + count):
        tokens.append(int(call(steps[-1]).argmax()))
        steps.append(step(tokens[-1:], position))
    return steps[:-1], tokens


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
    decoder, samples, generated = Decoder(module, length).eval(), list[Sample](), []
    with torch.no_grad(), preserved_buffers(decoder):
        for text, ids in prompts:
            steps, tokens = greedy(lambda sample: decoder(*sample.args), ids, options.tokens)
            generated.append(Prompt(text, slice(len(samples), len(samples) + len(steps)), tuple(tokens)))
            samples += steps
    shapes = ({1: torch.export.Dim("tokens", min=1, max=longest)}, None)
    names = tuple(f"prompt {index}" for index in range(len(prompts)) for _ in range(options.tokens))
    return Model(
        decoder,
        (Method("forward", tuple(samples), (), shapes, files=names),),
        sequence=True,
        scores_output=0,
        wrapper_prefix="wrapped.",
        generation=Generation(tuple(generated), tokenizer.decode if tokenizer else _as_numbers),
    )


def _prompts(module: Any, tokenizer: Any, options: Generate, origin: str) -> list[tuple[str, list[int]]]:
    given = options.prompts
    texts = (
        [line.rstrip("\r") for line in files.read(given, files.lines)] if isinstance(given, Path) else given
    )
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
