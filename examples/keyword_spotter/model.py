"""A small keyword spotter. It learns made-up words as it loads; yours would load a checkpoint."""

import torch
from torch import nn

FRAMES, BANDS = 24, 10
PITCH_SLOPES = torch.tensor([-1.0, 0.0, 1.0])  # three words: a falling, a level and a rising tone


def spectrograms(count):
    words = torch.arange(count) % len(PITCH_SLOPES)
    pitch = 4.5 + 3 * PITCH_SLOPES[words, None] * torch.linspace(-1, 1, FRAMES)
    energy = torch.exp(-((torch.arange(BANDS) - pitch[..., None]) ** 2))
    return (energy + 0.3 * torch.randn_like(energy))[:, None], words


def spotter():
    module = nn.Sequential(
        nn.Conv2d(1, 8, 4, stride=2, padding=1),
        nn.ReLU(),
        nn.Conv2d(8, 8, 3, padding=1, groups=8),
        nn.ReLU(),
        nn.Flatten(),
        nn.Linear(8 * 12 * 5, len(PITCH_SLOPES)),
    )
    optimizer = torch.optim.Adam(module.parameters(), lr=0.01)
    for _ in range(40):
        clips, words = spectrograms(24)
        optimizer.zero_grad()
        nn.functional.cross_entropy(module(clips), words).backward()
        optimizer.step()
    clips, words = spectrograms(12)
    return {
        "module": module,
        "inputs": list(clips.split(1)),
        "labels": words.tolist(),
        "calibration": list(spectrograms(24)[0].split(1)),
    }
