"""Healthy models on which a plain limit, or a careless tap, raises a false alarm."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import nn
from torch.export import Dim


class Function(nn.Module):
    def __init__(self, function, **layers):
        super().__init__()
        self.function = function
        for name, layer in layers.items():
            self.add_module(name, layer)

    def forward(self, x, y=None):
        return self.function(self, x) if y is None else self.function(self, x, y)


def cancelling_linear():
    layer = nn.Linear(768, 1, bias=False)
    direction = F.normalize(layer.weight.detach())
    drawn = [torch.randn(1, 768) for _ in range(4)]
    nearly_orthogonal = [x - 0.999 * (x @ direction.T) * direction for x in drawn]
    return {"module": nn.Sequential(layer), "inputs": [(x,) for x in (*nearly_orthogonal, *drawn)]}


def gelu_tail():
    return nn.Sequential(nn.GELU(), nn.Linear(32, 4)), (-5 + 0.1 * torch.randn(4, 32),)


def long_group_norm():
    return nn.Sequential(nn.GroupNorm(1, 32)), (torch.randn(1, 32, 224, 224),)


def _masked(fill):
    def attend(block, x):
        scores = block.query(x) @ x.transpose(1, 2)
        causal = torch.ones(6, 6, dtype=torch.bool).tril()
        return scores.masked_fill(~causal, fill(x.dtype)).softmax(-1) @ x

    return Function(attend, query=nn.Linear(8, 8)), (torch.randn(1, 6, 8),)


def infinite_mask():
    return _masked(lambda _: float("-inf"))


def minimum_mask():
    return _masked(lambda dtype: torch.finfo(dtype).min)


def outlier_input():
    layers = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 8))
    outlier = torch.randn(4, 16)
    outlier[0, 0] = 300
    return {"module": layers, "inputs": [(outlier,), (torch.randn(4, 16),)]}


def unfolded_norm():
    """The norm follows no convolution, and reads a value that has a second reader."""
    layers = {"first": nn.Conv2d(4, 4, 3), "norm": nn.BatchNorm2d(4), "second": nn.Conv2d(4, 4, 1)}

    def forward(block, x):
        shared = block.first(x).relu()
        return block.second(block.norm(shared)) + shared

    return Function(forward, **layers), (torch.randn(1, 4, 6, 6),)


def in_place_residual():
    def residual(block, x):
        result = block.second(block.norm(block.first(x)).relu_())
        result += x
        return result.relu_()

    layers = {"first": nn.Conv2d(4, 4, 3, padding=1), "norm": nn.BatchNorm2d(4), "second": nn.Conv2d(4, 4, 1)}
    return Function(residual, **layers), (torch.randn(1, 4, 8, 8),)


def repeated_value():
    def twice(block, x):
        hidden = block.layer(x)
        return F.dropout(hidden.clone(), training=False).sigmoid(), hidden

    return Function(twice, layer=nn.Linear(8, 8)), (torch.randn(2, 8),)


@dataclass
class Verdict:
    best: torch.Tensor
    details: dict


class Keywords(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(10, 8)

    def forward(self, *, ids, keep):
        scores = self.table(ids).sum(-1) * keep
        return Verdict(scores.argmax(-1), {"positive": scores > 0, "log": scores.log()})


def keywords():
    """Integers and booleans in and out, and NaN and infinity in an output."""
    sample = {"ids": torch.arange(8).reshape(2, 4), "keep": torch.arange(8).reshape(2, 4) % 3 > 0}
    return {"module": Keywords(), "inputs": [sample]}


def channels_last_input():
    image = torch.randn(1, 3, 6, 5).contiguous(memory_format=torch.channels_last)
    return nn.Sequential(nn.Conv2d(3, 4, 3), nn.Sigmoid()), (image,)


def dynamic_batch():
    return {
        "module": nn.Sequential(nn.Linear(8, 8), nn.Sigmoid(), nn.Linear(8, 2)),
        "inputs": [(torch.randn(rows, 8),) for rows in (3, 5)],
        "dynamic_shapes": ({0: Dim("rows", max=8)},),
    }


class Counter(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(2, 4))

    def forward(self, x):
        self.total.add_(x.tanh())
        return self.total * 2


def state_between_samples():
    return {"module": Counter(), "inputs": [(torch.randn(2, 4),) for _ in range(3)]}


def state_in_sequence():
    return {**state_between_samples(), "sequence": True}


class Codec(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder = nn.Sequential(nn.Linear(8, 4), nn.Sigmoid())
        self.decoder = nn.Sequential(nn.Linear(4, 8), nn.Sigmoid())

    def encode(self, x):
        return self.encoder(x)

    def decode(self, x):
        return self.decoder(x)


def two_methods():
    return {
        "module": Codec(),
        "methods": {"encode": [(torch.randn(2, 8),)], "decode": [(torch.randn(2, 4),)]},
    }


def late_operator():
    """A composite operator that is registered after the parent has listed them all."""
    library = late_operator.library = torch.library.Library("corners", "DEF")
    library.define("swish(Tensor x) -> Tensor")
    library.impl("swish", lambda x: x * x.sigmoid(), "CompositeImplicitAutograd")
    return Function(lambda _, x: torch.ops.corners.swish(x)), (torch.randn(2, 8),)


def branches():
    def choose(block, x):
        hidden = block.layer(x)
        return torch.cond(hidden.sum() > 0, torch.sin, torch.cos, (hidden,)) + 1

    sample = torch.randn(2, 8)
    return {"module": Function(choose, layer=nn.Linear(8, 8, bias=False)), "inputs": [(sample,), (-sample,)]}


def long_sums():
    module = nn.Sequential(nn.Linear(2048, 256), nn.ReLU(), nn.Linear(256, 64))
    return module, (torch.randn(8, 2048),)


def sums_that_swell():
    """An outlier comes first and is cancelled last, so each term between is rounded at the outlier's size."""

    class Swelling(nn.Module):
        def __init__(self):
            super().__init__()
            self.fc, self.conv = nn.Linear(256, 32), nn.Conv1d(256, 32, 3, padding=1)
            self.fc.weight.data[:, [0, -1]] = 1
            self.conv.weight.data[:, [0, -1]] = 1

        def forward(self, x):
            return self.fc(x), self.conv(x.transpose(1, 2)).relu()

    x = torch.randn(1, 8, 256)
    x[..., 0], x[..., -1] = 60, -60
    return Swelling(), (x,)


def every_dtype():
    class Moving(nn.Module):
        def forward(self, tensors, count, factor, flag):
            return [each.flip(0) for each in tensors], tensors[0].sum() * factor, count, flag

    names = "float32 float64 float16 bfloat16 int8 uint8 int16 int32 int64 bool"
    tensors = [(torch.rand(6, 3) * 4).floor().to(getattr(torch, name)) for name in names.split()]
    return Moving(), (tensors, 3, 0.5, True)


def sums_of_one_sign():
    """Each output is one long sum, whose terms a float16 accumulator swallows."""

    class Summing(nn.Module):
        def __init__(self):
            super().__init__()
            self.fc, self.conv, self.pool = nn.Linear(4096, 8), nn.Conv2d(4, 4, 32), nn.AvgPool2d(32)
            for layer in (self.fc, self.conv):
                nn.init.uniform_(layer.weight, 0, 0.01)

        def forward(self, x):
            rows = x.flatten(1)
            spread = rows - 0.5
            gram = torch.bmm(spread[None], spread.T[None])
            reduced = x.mean((2, 3), keepdim=True), rows.sum(1), rows.softmax(1)
            return self.fc(rows), self.conv(x), self.pool(x), gram, *reduced

    return Summing(), (torch.rand(4, 4, 32, 32),)
