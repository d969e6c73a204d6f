"""A decoder of the transformers library on a static KV cache, and the check that this changes nothing."""

import copy
import inspect
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from etdrift.case import Generate
from etdrift.compare.limits import OUTPUT_SQNR_DB, Score
from etdrift.compare.measurements import Comparison
from etdrift.errors import UserError
from etdrift.sources import stock
from etdrift.worker.comparison import sqnr_between
from etdrift.worker.models import files
from etdrift.worker.models.model import Generation, Model, ModelMethod, Prompt, Sample, greedy
from etdrift.worker.reference.eager import preserved_buffers

_LIMIT_DB = OUTPUT_SQNR_DB["float32"]
# Every layer rounds, so a right result may be this much noisier than one rounding of the embeddings makes it.
_ROUNDING_MARGIN_DB = 30.0
_OWN_FACTORY = "Wrap it in a factory of your own, or leave out `generate`"
_PROMPTS = ("The capital of France is", "Once upon a time, there was a")
_SEEDED_TOKENS = 8
_ATTENTION = {"full_attention", "sliding_attention", "chunked_attention"}  # kinds of layer


class Decoder(torch.nn.Module):
    """Takes tokens and the position of the first, and gives the scores of the token after the last."""

    def __init__(self, wrapped: Any, length: int) -> None:
        super().__init__()
        self.wrapped, self.length = wrapped, length
        takes = inspect.signature(wrapped.forward).parameters
        self.cache_keyword = "cache" if "cache" in takes else "past_key_values"
        self.only_last = self.keeping_last(wrapped, 1)
        # Heads and their sizes go by many names in a configuration, so a first call shows them.
        cache = self._cache()
        with torch.no_grad():
            wrapped(
                input_ids=torch.zeros(1, 1, dtype=torch.long), use_cache=True, **{self.cache_keyword: cache}
            )
        if any(layer.keys is None for layer in cache.layers):
            raise ValueError("not every layer writes keys and values to the cache that it is given")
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

    @staticmethod
    def keeping_last(module: Any, count: int) -> dict[str, int]:
        """Keywords that save computing the other scores. A reproducer copies this class and nothing else."""
        takes = inspect.signature(module.forward).parameters
        return {"logits_to_keep": count} if "logits_to_keep" in takes else {}

    def _cache(self) -> Any:
        from transformers.cache_utils import StaticCache, StaticLayer

        cache = StaticCache(config=self.wrapped.config, max_cache_len=self.length)
        cache.layers = [StaticLayer(self.length) for _ in cache.layers]
        return cache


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
    departure = _first_departure(decoder, samples, generated, scores)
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
            f"{_OWN_FACTORY}."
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


@torch.no_grad()
def _first_departure(
    decoder: Decoder, samples: Sequence[Sample], prompts: Sequence[Prompt], scores: Sequence[torch.Tensor]
) -> Comparison | None:
    """The first step whose `scores` are not those that the model gives the same text with no cache."""
    if any(each.dtype in (torch.float16, torch.bfloat16) for each in decoder.parameters()):
        decoder = copy.deepcopy(decoder).float()  # in 16 bits, rounding noise is as large as a fault
        scores = [decoder(*sample.args) for sample in samples]
    module = decoder.wrapped
    with preserved_buffers(decoder):
        for number, prompt in enumerate(prompts):
            text = torch.cat([sample.args[0] for sample in samples[prompt.steps]], dim=1)
            count = len(prompt.tokens)
            at_once = _plain(module, text, count).split(1)
            for step, (ours, theirs) in enumerate(zip(scores[prompt.steps], at_once, strict=True)):
                if _sqnr(ours, theirs) >= _LIMIT_DB:
                    continue
                # One pass over the whole text is a shortcut, so the text up to this step decides.
                so_far = text[:, : text.shape[1] - count + step + 1]
                score = Score(_sqnr(ours, _plain(module, so_far)), _limit(module, so_far))
                if not score.passed:
                    cause = _cause(decoder, so_far)
                    name, sample = f"step {step} of prompt {number}", prompt.steps.start + step
                    return Comparison(name, score, cause, sample=sample, in_sequence=True)
    return None


def _cause(decoder: Decoder, text: torch.Tensor) -> str:
    """Names only what an experiment on the model confirms."""
    module, limit = decoder.wrapped, _limit(decoder.wrapped, text)
    plain, positions = _plain(module, text), torch.arange(text.shape[1])[None]
    if _sqnr(_plain(module, text, position_ids=positions), plain) < limit:
        return f"`generate` counts positions from 0, and the model counts them another way. {_OWN_FACTORY}"
    first = text[:, :1]
    if _sqnr(_plain(module, text, text.shape[1])[:1], _plain(module, first)) < limit:
        return "its tokens attend to later ones, which no cache allows. Load it with `is_decoder: true`"
    for key, size in module.config.get_text_config().to_dict().items():
        if "window" in key and type(size) is int and 0 < size < decoder.length:
            within = text[:, :size]
            if _sqnr(Decoder(module, size)(within, positions[0, :1]), _plain(module, within)) >= limit:
                return (
                    f"its `{key}` is {size}, and it is wrong with a cache that is longer ({decoder.length}). "
                    f"Keep the longest prompt and `tokens` within {size} together"
                )
    return f"the cause is in how {type(module).__name__} uses a cache, and not in ExecuTorch. {_OWN_FACTORY}"


def _limit(module: Any, text: torch.Tensor) -> float:
    """The least SQNR that passes. It is lower for a model that amplifies its own rounding errors."""
    stream = torch.Generator().manual_seed(0)

    def rounded(_module: Any, _inputs: Any, value: torch.Tensor) -> torch.Tensor:
        return value * (1 + torch.finfo(value.dtype).eps * torch.randn(value.shape, generator=stream))

    with module.get_input_embeddings().register_forward_hook(rounded):
        shaken = _plain(module, text)
    return min(_LIMIT_DB, _sqnr(shaken, _plain(module, text)) - _ROUNDING_MARGIN_DB)


def _plain(module: Any, text: torch.Tensor, count: int = 1, **options: Any) -> Any:
    """The scores after each of the last `count` tokens."""
    options |= Decoder.keeping_last(module, count)
    return module(input_ids=text, use_cache=False, **options).logits[0, -count:]


def _sqnr(actual: torch.Tensor, expected: torch.Tensor) -> float:
    sqnr = sqnr_between(actual, expected)
    return -torch.inf if sqnr is None else sqnr
