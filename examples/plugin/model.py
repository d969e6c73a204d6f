from collections import OrderedDict

import torch
from torch import nn


def detector():
    layers = OrderedDict(
        hidden=nn.Linear(16, 32),
        act=nn.ReLU(),
        norm=nn.LayerNorm(32),  # the accelerator lacks this one, so it stays on the CPU
        head=nn.Linear(32, 4),
        gate=nn.Sigmoid(),
    )
    return nn.Sequential(layers), (torch.randn(8, 16),)
