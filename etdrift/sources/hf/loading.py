"""Loads a model of the transformers library, with samples from its tokenizer or processor."""

import inspect
import logging
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
import torch

from etdrift.case import ModelSpec
from etdrift.errors import UserError
from etdrift.sources import stock
from etdrift.sources.hf.generation import generating_model
from etdrift.worker.models.model import Model, ModelMethod, Preprocessor, Sample
from etdrift.worker.models.user_code import require

log = logging.getLogger(__name__)

_SEQUENCE_LENGTH = 32  # holds a long sentence, and leaves a short one some padding to mask
_SECONDS = 4  # of audio, for a model that takes any length
_SCORING_HEADS = ("Classification", "CausalLM", "LMHeadModel", "MaskedLM", "ForCTC")
_DOWNLOAD_OPTIONS = ("revision", "subfolder", "token", "cache_dir", "local_files_only")
_FETCH_OPTIONS = (*_DOWNLOAD_OPTIONS, "trust_remote_code")


class Wrapper(torch.nn.Module):
    """Holds `use_cache=False`, which as a keyword of the sample would become an input of the program."""

    def __init__(self, wrapped: torch.nn.Module) -> None:
        super().__init__()
        self.wrapped = wrapped
        takes_cache = "use_cache" in inspect.signature(wrapped.forward).parameters
        self.constants = {"use_cache": False} if takes_cache else {}

    def forward(self, **inputs: torch.Tensor) -> Any:
        return self.wrapped(**inputs, **self.constants)


@dataclass(frozen=True)
class _Repository:
    name: str
    fetch: Mapping[str, Any]

    def load(self, auto_class: str, file: str) -> Any:
        """A tokenizer or a processor, or None where the repository has none."""
        transformers = require("transformers", f"hf:{self.name}")
        with stock.hub_failures(f"hf:{self.name}"):
            try:
                found = getattr(transformers, auto_class).from_pretrained(self.name, **self.fetch)
            except (OSError, ValueError):
                if self._has(file):
                    raise
                found = None
            # Without its files, a tokenizer is built from its special tokens alone.
            if hasattr(found, "all_special_ids") and len(found) <= len(found.all_special_ids) + 1:
                if self._has(file):
                    raise ValueError("its tokenizer has no vocabulary")
                found = None
        if found is None:
            log.info("hf:%s has no %s, so its built-in samples are seeded noise", self.name, file)
        return found

    def _has(self, file: str) -> bool:
        """Raises when the hub cannot say: noise must not stand in because the network is down."""
        if Path(self.name).is_dir():
            return Path(self.name, self.fetch.get("subfolder", ""), file).is_file()
        hub = require("huggingface_hub", f"hf:{self.name}")
        options = {key: self.fetch[key] for key in _DOWNLOAD_OPTIONS if key in self.fetch}
        path = str(PurePosixPath(options.get("subfolder") or "", file))
        # The cache remembers that the hub had no such file, with a mark that is no path.
        if cached := hub.try_to_load_from_cache(
            self.name, path, options.get("cache_dir"), options.get("revision")
        ):
            return isinstance(cached, str)
        try:
            hub.hf_hub_download(self.name, file, **options)
        except hub.errors.RemoteEntryNotFoundError:
            return False
        return True


def load(spec: ModelSpec, /, **options: Any) -> Model:
    name = spec.source.location
    origin = f"hf:{name}"
    transformers = require("transformers", origin)
    transformers.utils.logging.disable_progress_bar()
    length, size, seconds = (
        stock.positive(options, key, origin) for key in ("sequence_length", "image_size", "seconds")
    )
    with_head = options.pop("head", True)
    options.setdefault("trust_remote_code", False)  # left unset, it asks on stdin
    repository = _Repository(name, {key: options[key] for key in _FETCH_OPTIONS if key in options})
    with stock.hub_failures(origin):
        config = transformers.AutoConfig.from_pretrained(name, **repository.fetch)
        architecture = config.architectures[0] if with_head and config.architectures else "AutoModel"
        model_class = getattr(transformers, architecture, transformers.AutoModel)
        module = model_class.from_pretrained(name, **{"dtype": torch.float32, **options})
    if spec.generate:
        tokenizer = repository.load("AutoTokenizer", "tokenizer_config.json")
        return generating_model(module, tokenizer, spec.generate, origin)
    has_scores = type(module).__name__.endswith(_SCORING_HEADS)
    if config.is_encoder_decoder and not has_scores:
        module = module.get_encoder()
    parameters = inspect.signature(module.forward).parameters
    is_paired = "input_ids" in parameters and "pixel_values" in parameters and not module.can_generate()
    match None if is_paired else getattr(module, "main_input_name", None):
        case "input_ids":
            method, preprocessor = _text(repository, module, length)
        case "pixel_values":
            method, preprocessor = _vision(repository, module, size)
        case "input_features" | "input_values":
            method, preprocessor = _speech(repository, module, seconds)
        case _:
            raise UserError(
                f"{origin} is a {type(module).__name__}, which does not take text, an image or speech alone. "
                "Load it in a factory of your own."
            )
    model = Model(Wrapper(module).eval(), (method,), wrapper_prefix="wrapped.", preprocessor=preprocessor)
    return replace(model, scores_output=0) if has_scores else model


def _sample(module: Any, features: Mapping[str, Any]) -> Sample:
    """Leaves out the features that the model does not take."""
    parameters = inspect.signature(module.forward).parameters
    tensors = {name: torch.as_tensor(value) for name, value in features.items() if name in parameters}
    tensors |= {name: each.to(module.dtype) for name, each in tensors.items() if each.is_floating_point()}
    return Sample((), {name: each.contiguous() for name, each in tensors.items()})


def _text(repository: _Repository, module: Any, length: int | None) -> tuple[ModelMethod, Preprocessor]:
    positions = getattr(module.config, "max_position_embeddings", None) or np.inf
    length = length or int(min(_SEQUENCE_LENGTH, positions))
    if length > positions:
        raise UserError(
            f"hf:{repository.name} takes at most {positions} tokens. Lower its `sequence_length`."
        )
    tokenizer = repository.load("AutoTokenizer", "tokenizer_config.json")
    if tokenizer is None:
        vocabulary = module.get_input_embeddings().num_embeddings
        ids = stock.generated(lambda stream: stream.randint(vocabulary, size=(1, length)))
        return stock.method(
            lambda row: _sample(module, {"input_ids": row, "attention_mask": np.ones_like(row)}), ids
        ), Preprocessor()
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token or tokenizer.unk_token
    tokenizer.padding_side = "right"  # on the left, a causal model has rows with nothing to attend to

    def prepare(text: str) -> Sample:
        tokens = tokenizer(
            text, padding="max_length", truncation=True, max_length=length, return_tensors="pt"
        )
        return _sample(module, tokens)

    return stock.method(prepare, stock.SENTENCES), Preprocessor(text=prepare)


def _vision(repository: _Repository, module: Any, size: int | None) -> tuple[ModelMethod, Preprocessor]:
    processor = repository.load("AutoImageProcessor", "preprocessor_config.json")
    if processor is None:
        side = size or getattr(module.config, "image_size", 224)
        shape = (1, getattr(module.config, "num_channels", 3), side, side)
        noise = stock.generated(lambda stream: stream.standard_normal(shape))
        return stock.method(lambda pixels: _sample(module, {"pixel_values": pixels}), noise), Preprocessor()
    sizes: dict[str, Any] = {}
    if size:
        square = {"height": size, "width": size}
        keeps_proportions = processor.size.get("shortest_edge") is not None
        sizes = {"size": {"shortest_edge": size} if keeps_proportions else square, "crop_size": square}

    def prepare(image: Any) -> Sample:
        return _sample(module, processor(images=image, return_tensors="pt", **sizes))

    return stock.method(prepare, stock.images()), Preprocessor(image=prepare)


def _speech(repository: _Repository, module: Any, seconds: int | None) -> tuple[ModelMethod, Preprocessor]:
    extractor = repository.load("AutoFeatureExtractor", "preprocessor_config.json")
    if extractor is None:
        raise UserError(
            f"hf:{repository.name} has no preprocessor_config.json. Save its feature extractor too."
        )
    rate = extractor.sampling_rate
    length = getattr(extractor, "n_samples", None) or (seconds or _SECONDS) * rate  # Whisper's is fixed

    def prepare(wave: Any, wave_rate: int = rate) -> Sample:
        if wave_rate != rate:
            wave = require("scipy.signal", "Resampling audio").resample_poly(wave, rate, wave_rate)
        wave = np.pad(wave[:length], (0, max(0, length - len(wave))))
        features = extractor(wave, sampling_rate=rate, return_tensors="pt")
        return _sample(module, {module.main_input_name: features[module.main_input_name]})

    return stock.method(prepare, stock.babble(rate)), Preprocessor(audio=prepare)
