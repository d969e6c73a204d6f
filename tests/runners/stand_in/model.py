"""A suite's model file."""

import torch
from torch import nn


def convolutions():
    layers = nn.Sequential(nn.Conv2d(3, 8, 1), nn.ReLU(), nn.Conv2d(8, 4, 3))
    return layers, (torch.randn(1, 3, 8, 6),)
