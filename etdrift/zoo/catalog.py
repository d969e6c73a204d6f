"""Every model that `zoo:` can name: small architectures, which are defined here, and the operators."""

from collections import OrderedDict
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from etdrift.zoo import operators
from etdrift.zoo.data import Draws, untrained
from etdrift.zoo.digits import depthwise_cnn
from etdrift.zoo.hunted import hunted
from etdrift.zoo.rows import Factory


class GatedFfn(nn.Module):
    """SwiGLU. Its outputs are returned in the opposite order to their computation."""

    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        self.gate = nn.Linear(width, hidden)
        self.act = nn.SiLU()
        self.up = nn.Linear(width, hidden)
        self.down = nn.Linear(hidden, width)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        hidden = self.act(self.gate(x)) * self.up(x)
        return self.down(hidden), hidden


class Attention(nn.Module):
    """One head of self-attention with its residual connection."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.query = nn.Linear(width, width)
        self.key = nn.Linear(width, width)
        self.value = nn.Linear(width, width)
        self.softmax = nn.Softmax(-1)
        self.out = nn.Linear(width, width)
        self.scale = width**-0.5

    def forward(self, x: Tensor) -> Tensor:
        weights = self.softmax(self.query(x) @ self.key(x).transpose(1, 2) * self.scale)
        mixed: Tensor = self.out(weights @ self.value(x))
        return x + mixed


class EncoderLayer(nn.Module):
    """Pre-norm, with several heads and a GELU."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.attention_norm = nn.LayerNorm(width)
        self.qkv = nn.Linear(width, 3 * width)
        self.out = nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 2 * width), nn.GELU(), nn.Linear(2 * width, width)
        )

    def forward(self, x: Tensor) -> Tensor:
        parts = self.qkv(self.attention_norm(x)).chunk(3, -1)
        query, key, value = (part.unflatten(-1, (self.heads, -1)).transpose(1, 2) for part in parts)
        x = x + self.out(
            functional.scaled_dot_product_attention(query, key, value).transpose(1, 2).flatten(2)
        )
        result: Tensor = x + self.mlp(x)
        return result


class CachedDecoder(nn.Module):
    """Takes one token a call, and keeps the earlier ones' keys and values in buffers."""

    keys: Tensor
    values: Tensor
    causal_mask: Tensor

    def __init__(self, vocabulary: int, width: int, context: int) -> None:
        super().__init__()
        self.tokens = nn.Embedding(vocabulary, width)
        self.positions = nn.Embedding(context, width)
        self.qkv = nn.Linear(width, 3 * width)
        self.softmax = nn.Softmax(-1)
        self.head = nn.Linear(width, vocabulary)
        self.register_buffer("keys", torch.zeros(1, context, width), persistent=False)
        self.register_buffer("values", torch.zeros(1, context, width), persistent=False)
        # Low enough to mask, and high enough to leave int8 some steps for the scores.
        self.register_buffer("causal_mask", torch.full((context, context), -20.0).triu(1), persistent=False)
        self.width = width

    def forward(self, token: Tensor, position: Tensor) -> Tensor:
        x = (self.tokens(token) + self.positions(position)) * self.width**0.5
        query, key, value = self.qkv(x).chunk(3, -1)
        self.keys[:, position] = key
        self.values[:, position] = value
        scores = query @ self.keys.transpose(1, 2) * self.width**-0.5 + self.causal_mask[position]
        logits: Tensor = self.head(x + self.softmax(scores) @ self.values)
        return logits


def kv_decoder() -> dict[str, Any]:
    vocabulary, context = 64, 8
    draws = Draws()

    def calls(count: int) -> list[tuple[Tensor, Tensor]]:
        return [(draws.integers(vocabulary, 1, 1), torch.tensor([i % context])) for i in range(count)]

    return {
        "module": draws.weights(CachedDecoder(vocabulary, 32, context)),
        "inputs": calls(6),
        "calibration": calls(2 * context),
        "sequence": True,
        "scores_output": 0,
    }


def _unit(convolution: nn.Conv2d, *activation: nn.Module) -> nn.Sequential:
    return nn.Sequential(convolution, nn.BatchNorm2d(convolution.out_channels), *activation)


def _depthwise(channels: int) -> nn.Conv2d:
    return nn.Conv2d(channels, channels, 3, padding=1, groups=channels, bias=False)


class InvertedResidual(nn.Module):
    """MobileNetV2's block."""

    def __init__(self, channels: int, expanded: int) -> None:
        super().__init__()
        self.expand = _unit(nn.Conv2d(channels, expanded, 1, bias=False), nn.ReLU6())
        self.depthwise = _unit(_depthwise(expanded), nn.ReLU6())
        self.project = _unit(nn.Conv2d(expanded, channels, 1, bias=False))

    def forward(self, x: Tensor) -> Tensor:
        update: Tensor = self.project(self.depthwise(self.expand(x)))
        return x + update


class LstmClassifier(nn.Module):
    def __init__(self, features: int, hidden: int, classes: int) -> None:
        super().__init__()
        self.lstm = nn.LSTM(features, hidden, batch_first=True)
        self.classifier = nn.Linear(hidden, classes)

    def forward(self, frames: Tensor) -> dict[str, Tensor]:
        states, (_, cell) = self.lstm(frames)
        return {"logits": self.classifier(states[:, -1]), "cell": cell}


def keyword_spotter() -> dict[str, Any]:
    """A DS-CNN over 49 frames of 10 cepstral coefficients, with 12 classes."""
    width = 32
    layers: OrderedDict[str, nn.Module] = OrderedDict(
        stem=_unit(nn.Conv2d(1, width, (10, 4), stride=2, padding=(5, 1)), nn.ReLU())
    )
    for block in (1, 2):
        layers[f"depthwise{block}"] = _unit(_depthwise(width), nn.ReLU())
        layers[f"pointwise{block}"] = _unit(nn.Conv2d(width, width, 1, bias=False), nn.ReLU())
    layers.update(pool=nn.AdaptiveAvgPool2d(1), flatten=nn.Flatten(), classifier=nn.Linear(width, 12))
    return untrained(nn.Sequential(layers), 1, 1, 49, 10) | {"scores_output": 0}


ARCHITECTURES: Mapping[str, Factory] = {
    "gated_ffn": lambda: untrained(GatedFfn(64, 176), 1, 4, 64),
    "depthwise_cnn": depthwise_cnn,
    "attention": lambda: untrained(Attention(32), 1, 8, 32),
    "encoder_layer": lambda: untrained(EncoderLayer(32, heads=4), 1, 12, 32),
    "kv_decoder": kv_decoder,
    "keyword_spotter": keyword_spotter,
    "inverted_residual": lambda: untrained(InvertedResidual(16, 96), 1, 16, 14, 14),
    "lstm_classifier": lambda: untrained(LstmClassifier(10, 16, 6), 1, 4, 10) | {"scores_output": 0},
}
# Each function of `operators` gives a family's table.
OPERATOR_FAMILIES = [
    each for each in vars(operators).values() if getattr(each, "__module__", None) == operators.__name__
] + [hunted]


def find(name: str) -> Factory | None:
    if name in ARCHITECTURES:
        return ARCHITECTURES[name]
    return next(filter(None, (family().get(name) for family in OPERATOR_FAMILIES)), None)


def names() -> list[str]:
    return [*ARCHITECTURES, *(name for family in OPERATOR_FAMILIES for name in family())]
