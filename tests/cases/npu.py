"""Models for an Ethos-U: some with operators on the CPU, and some that Vela gets wrong."""

import torch
from torch import nn


class Interrupted(nn.Module):
    """Two partitions, with a kernel, a view and a constant of the CPU's between them."""

    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Conv2d(3, 4, 3), nn.Linear(36, 5)
        self.register_buffer("divisors", torch.linspace(0.5, 2, 36))

    def forward(self, image):
        return self.second(self.first(image).flatten(2).fmod(self.divisors)), 7


def interrupted():
    return {"module": Interrupted(), "inputs": list(torch.randn(2, 1, 3, 8, 8))}


def table_after_transpose():
    return nn.Sequential(nn.Conv2d(8, 8, 1), nn.Sigmoid()), (torch.randn(1, 8, 12, 10),)


class Cropped(nn.Module):
    def forward(self, values):
        return values[:, 2:, 2:6].amax(-1)


def maximum_of_a_slice():
    return Cropped(), (torch.randn(4, 6, 8),)


class Branching(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc = nn.Linear(8, 8)

    def forward(self, rows, count):
        return self.fc(rows), count.cumsum(0)


def dynamic_on_the_cpu():
    shapes = (None, {0: torch.export.Dim("n", min=2, max=6)})
    return {"module": Branching(), "inputs": [(torch.randn(2, 8), torch.arange(4))], "dynamic_shapes": shapes}
