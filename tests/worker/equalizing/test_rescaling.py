"""Equalizing keeps the float function, evens out the channels, and leaves alone what it cannot rescale."""

import pytest
import torch
from torch import nn
from torch.nn import functional

from etdrift.worker.equalizing.rescaling import equalize
from etdrift.zoo.rows import Block

IMAGE, TOKENS = (2, 4, 6, 6), (2, 5, 8)


def uneven(layer):
    """Its output channels differ in range by a thousand times."""
    with torch.no_grad():
        for tensor in (layer.weight, layer.bias):
            tensor.mul_(torch.logspace(-1.5, 1.5, 8).reshape(-1, *[1] * (tensor.dim() - 1)))
    return layer


def conv():
    return uneven(nn.Conv2d(4, 8, 3))


def between(function, last=None):
    def forward(block, x):
        return block.last(function(block.first(x)))

    return lambda: Block(forward, first=conv(), last=(last or (lambda: nn.Conv2d(8, 8, 3, groups=8)))())


def residual():
    def forward(block, x):
        return block.last(block.first(x) + block.second(x))

    return Block(forward, first=conv(), second=conv(), last=nn.Conv2d(8, 8, 1, groups=2))


def gated():
    def forward(block, x):
        x = block.first(x).relu()
        return block.last(x * block.gate(x.mean((2, 3), keepdim=True) * 0.02).sigmoid())

    return Block(forward, first=conv(), gate=nn.Conv2d(8, 8, 1), last=nn.Conv2d(8, 8, 3, groups=8))


def attention_inputs():
    def forward(block, x):
        x = block.first(x)
        return block.last(x) * block.other(x)

    return Block(forward, first=uneven(nn.LayerNorm(8)), last=nn.Linear(8, 3), other=nn.Linear(8, 3))


def shared_weights():
    def forward(block, x):
        return block.last(block.first(x)), block.last(x.repeat(1, 2, 1, 1))

    return Block(forward, first=conv(), last=nn.Conv2d(8, 8, 3, groups=8))


def also_an_output():
    def forward(block, x):
        return block.last(x := block.first(x)), x

    return Block(forward, first=conv(), last=nn.Conv2d(8, 8, 3, groups=8))


def head():
    return nn.Linear(8, 3)


RESCALED = {
    "relu": between(torch.relu),
    "leaky relu and pooling": between(lambda x: functional.max_pool2d(functional.leaky_relu(x), 2, 1)),
    "zero padding": between(lambda x: functional.pad(x, (1, 1, 1, 1))),
    "mean": between(lambda x: x.mean((2, 3)), head),
    "pooled and flattened": between(lambda x: functional.adaptive_avg_pool2d(x, 1).flatten(1), head),
    "channels moved last": between(lambda x: x.permute(0, 2, 3, 1), head),
    "residual": residual,
    "gate": gated,
    "norm before linears": attention_inputs,
}
LEFT_ALONE = {
    "padding with a value": between(lambda x: functional.pad(x, (1, 1), value=1.0)),
    "an added number": between(lambda x: x + 1),
    "a square": between(lambda x: x * x),
    "channels mixed by a view": between(lambda x: x.reshape(2, 4, 8, 4).transpose(1, 2)),
    "a linear over another axis": between(lambda x: x, lambda: nn.Linear(4, 3)),
    "shared weights": shared_weights,
    "also an output": also_an_output,
}


def equalized(make, raised_to=None):
    """Asserts that the function stays. Gives the spread of the first layer's channels, before and after."""
    torch.manual_seed(0)
    model = make().eval()
    x = torch.randn(TOKENS if isinstance(model.first, nn.LayerNorm) else IMAGE)
    module, expected = torch.export.export(model, (x,)).module(check_guards=False), model(x)

    def spread():
        peaks = module.first.weight.reshape(8, -1).abs().amax(1)
        return (peaks.max() / peaks.min()).item()

    before, layers = spread(), equalize(module, lambda observed: observed(x), True, raised_to)
    torch.testing.assert_close(module(x), expected, rtol=1e-4, atol=1e-4)
    return before, spread(), layers


@pytest.mark.parametrize("name", RESCALED)
def test_channels_are_evened_out_with_no_further_operator(name):
    before, after, layers = equalized(RESCALED[name])
    assert after < before / 4 and layers == []


@pytest.mark.parametrize("name", LEFT_ALONE)
def test_what_a_factor_cannot_pass_is_left_alone(name):
    before, after, layers = equalized(LEFT_ALONE[name], raised_to="int16")
    assert (after, layers) == (before, [])


@pytest.mark.parametrize("activation", [functional.hardswish, functional.relu6, functional.gelu])
def test_another_activation_gets_multiplications_only_where_the_backend_can_afford_them(activation):
    before, after, layers = equalized(between(activation), raised_to="int16")
    assert after < before / 4 and layers == ["equalized_0"]
    assert equalized(between(activation)) == (before, before, [])
