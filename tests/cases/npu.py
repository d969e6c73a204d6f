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


def wide_feature_maps():
    """Vela caches a whole feature map of it, if it is told that there is room."""
    layers = nn.Conv2d(3, 32, 3), nn.Conv2d(32, 32, 3), nn.Conv2d(32, 4, 1)
    return nn.Sequential(*layers), (torch.randn(1, 3, 112, 112),)


def many_weights():
    return nn.Sequential(nn.Linear(96, 96)), (torch.randn(1, 96),)


def padded_table():
    layers = nn.Conv2d(8, 8, 3), nn.Hardswish(), nn.ZeroPad2d((2, 1, 0, 2))
    return nn.Sequential(*layers), (torch.randn(1, 8, 26, 26),)


def dilated_depthwise():
    depthwise = nn.Conv2d(3, 6, 3, stride=3, padding=1, dilation=2, groups=3)
    return nn.Sequential(depthwise), (torch.randn(1, 3, 8, 11),)


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.features, self.gru, self.head = nn.Linear(8, 16), nn.GRUCell(16, 16), nn.Linear(16, 4)

    def forward(self, frame, state):
        state = self.gru(self.features(frame).relu(), state)
        return self.head(state), state


def recurrent():
    return Recurrent(), (torch.randn(1, 8), torch.randn(1, 16))
