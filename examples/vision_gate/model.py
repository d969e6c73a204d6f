"""A digit reader. It is trained as it loads; yours would load a checkpoint."""

import torch
from sklearn.datasets import load_digits
from torch import nn


def reader():
    torch.manual_seed(0)
    digits = load_digits()
    images, labels = torch.tensor(digits.images[:, None] / 16), torch.tensor(digits.target)
    module = nn.Sequential(nn.Conv2d(1, 16, 3), nn.ReLU(), nn.Flatten(), nn.Linear(16 * 36, 10)).double()
    optimizer = torch.optim.Adam(module.parameters(), lr=0.01)
    for batch, wanted in zip(images[:1600].split(32), labels[:1600].split(32), strict=True):
        optimizer.zero_grad()
        nn.functional.cross_entropy(module(batch), wanted).backward()
        optimizer.step()
    samples = [(image,) for image in images[1600:].float().split(1)]
    return {
        "module": module.float().eval(),
        "inputs": samples[-40:],
        "labels": labels[-40:].tolist(),
        "calibration": samples[:32],
    }
