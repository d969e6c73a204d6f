"""Models that show what their cases share."""

import os
import random
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch
from torch import nn


def _layers():
    return nn.Sequential(nn.Conv2d(2, 4, 3), nn.ReLU(), nn.Conv2d(4, 2, 1)), (torch.randn(1, 2, 8, 8),)


def counted(log="/dev/null"):
    with Path(log).open("a") as file:
        print(os.environ["PYTHONHASHSEED"], file=file)
    return _layers()


def unseeded():
    torch.manual_seed(time.time_ns())
    module, _ = _layers()
    return module, (torch.ones(1, 2, 8, 8),)


class Pooled(nn.Linear):
    """In a fork, its pool would count on a thread that is not there."""

    def forward(self, x):
        if not torch.compiler.is_exporting():
            _POOL.submit(int).result()
        return super().forward(x)


_POOL = ThreadPoolExecutor(1)


def pooled():
    return Pooled(4, 4), (torch.randn(1, 4),)


def drawn_gain(module, calibration):
    """A recipe that draws from Python's own generator, as loading has seeded it."""
    from recipes import per_tensor

    gain = 1 + random.random()
    return per_tensor(module, [tuple(gain * each for each in batch) for batch in calibration])
