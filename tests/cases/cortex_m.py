"""Layers that CMSIS-NN's kernels get wrong, each beside its remedy."""

from unittest import mock

import torch
from torch import nn


class Cropped(nn.Module):
    def __init__(self, top=0, bottom=0, left=0, right=0):
        super().__init__()
        self.margins = top, bottom, left, right

    def forward(self, x):
        top, bottom, left, right = self.margins
        return x.contiguous()[:, :, top : x.shape[2] - bottom, left : x.shape[3] - right]


class ChannelsLast(nn.Module):
    def forward(self, x):
        return x.contiguous(memory_format=torch.channels_last)


class Sum(nn.Module):
    """Of a channels_last image and a contiguous one."""

    def __init__(self, alike):
        super().__init__()
        self.alike = alike

    def forward(self, x):
        other = x.contiguous().tanh()
        return (x.contiguous() if self.alike else x) + other


class ChannelsToTheEnd(nn.Module):
    def __init__(self, contiguous):
        super().__init__()
        self.contiguous = contiguous

    def forward(self, x):
        return (x.contiguous() if self.contiguous else x).permute(0, 2, 3, 1)


def _on(shape, *layers):
    return nn.Sequential(*layers), (torch.randn(shape).to(memory_format=torch.channels_last),)


def upsampler(channels=4, stride=2, kernel=3):
    return _on((1, channels, 6, 6), nn.ConvTranspose2d(channels, 4, kernel, stride=stride, padding=1))


def upsampler_cropped():
    return _on((1, 4, 6, 6), nn.ConvTranspose2d(4, 4, 3, stride=2), Cropped(1, 1, 1, 1))


def sparse_upsampler():
    return _on((1, 4, 6, 6), nn.ConvTranspose2d(4, 4, 1, stride=2))


def sparse_upsampler_cropped():
    return _on((1, 4, 6, 6), nn.ConvTranspose2d(4, 4, 2, stride=2), Cropped(bottom=1, right=1))


def padded_row():
    return _on((1, 4, 1, 20), nn.Conv2d(4, 8, (1, 3), stride=(1, 2), padding=(0, 1)))


def padded_row_by_hand():
    return _on((1, 4, 1, 20), nn.ZeroPad2d((1, 0, 0, 0)), nn.Conv2d(4, 8, (1, 3), stride=(1, 2)))


def odd_row():
    """The second convolution is the one at fault."""
    return _on((1, 4, 1, 21), nn.Conv2d(4, 4, 1), nn.Conv2d(4, 8, (1, 4), stride=(1, 2)))


def pooled(channels_last=False):
    layout = ChannelsLast() if channels_last else nn.Identity()
    return _on((1, 4, 6, 6), nn.Conv2d(4, 8, 3), Cropped(right=2), layout, nn.AvgPool2d(2))


def grayscale():
    return nn.Sequential(nn.Conv2d(1, 8, 3), nn.AvgPool2d(2)), (torch.randn(1, 1, 6, 6),)


def odd_row_padded():
    return _on((1, 4, 1, 21), nn.ZeroPad2d((0, 1, 0, 0)), nn.Conv2d(4, 8, (1, 4), stride=(1, 2)))


def row_padded_all_round():
    return _on((1, 4, 1, 20), nn.Conv2d(4, 8, (1, 3), padding=1))


def row_padded_all_round_by_hand():
    return _on((1, 4, 1, 20), nn.ZeroPad2d(1), nn.Conv2d(4, 8, (1, 3)))


def grouped(groups=8, bias=False):
    return _on((1, 8, 6, 6), nn.Conv2d(8, 8, 3, groups=groups, bias=bias))


def linear(bias=True):
    return nn.Sequential(nn.Linear(8, 4, bias=bias)), (torch.randn(2, 8),)


def permuted(contiguous=False):
    return _on((1, 4, 6, 6), nn.Conv2d(4, 8, 3), ChannelsToTheEnd(contiguous))


def linear_on_an_image(contiguous=False):
    layer = nn.Linear(4, 5)
    if contiguous:
        layer.register_forward_pre_hook(lambda _, inputs: inputs[0].contiguous())
    return _on((1, 4, 6, 6), nn.Conv2d(4, 8, 3), layer)


def mixed_sum(alike=False):
    return _on((1, 4, 6, 6), nn.Conv2d(4, 8, 3), Sum(alike))


def for_an_m55(program):
    from etdrift.backends.cortex_m.lowering import to_edge

    return to_edge({"forward": program}, [], {"check_ir_validity": False})


def without_zero_bias(program):
    """Lowers as ExecuTorch 1.4.1 did, which left the bias of a grouped convolution null."""
    from executorch.backends.cortex_m.passes import aten_to_cortex_m_pass as lowering

    create = lowering.create_constant_placeholder

    def all_but_the_bias(program, graph, name, *rest):
        return None if name.endswith("_zero_bias") else create(program, graph, name, *rest)

    with mock.patch.object(lowering, "create_constant_placeholder", all_but_the_bias):
        return for_an_m55(program)
