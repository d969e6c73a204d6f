"""The parts of a transformer."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from etdrift.zoo.draws import Draws, untrained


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


def gated_ffn() -> dict[str, Any]:
    return untrained(GatedFfn(64, 176), 1, 4, 64)


def attention() -> dict[str, Any]:
    return untrained(Attention(32), 1, 8, 32)


def encoder_layer() -> dict[str, Any]:
    return untrained(EncoderLayer(32, heads=4), 1, 12, 32)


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
