"""A small streaming keyword spotter. It learns made-up words as it loads; yours would load a checkpoint."""

import torch
from torch import nn

FRAMES, BANDS, MEMORY = 24, 10, 16  # of a word; of a frame; and of the state
PITCH_SLOPES = torch.tensor([-1.0, 0.0, 1.0])  # three words: a falling, a level and a rising tone
FRAMES_IN_A_CALL = 8


class Spotter(nn.Module):
    """Each call hears a third of a word, and keeps what it has heard so far in `state`."""

    def __init__(self):
        super().__init__()
        self.features = nn.Sequential(
            nn.Conv2d(1, 8, 4, stride=2, padding=1),
            nn.ReLU(),
            nn.Conv2d(8, 8, 3, padding=1, groups=8),
            nn.ReLU(),
            nn.Flatten(),
            nn.Linear(8 * 4 * 5, MEMORY),
        )
        self.recurrence, self.head = nn.Linear(MEMORY, MEMORY), nn.Linear(MEMORY, len(PITCH_SLOPES))

    def forward(self, frames, state):
        state = torch.relu(self.features(frames) + self.recurrence(state))
        return self.head(state), state


def speech(count, streams=1):
    """So many words in a row: the frames of each call, and the word that they are part of."""
    words = torch.randint(len(PITCH_SLOPES), (streams, count))
    pitch = 4.5 + 3 * PITCH_SLOPES[words, None] * torch.linspace(-1, 1, FRAMES)
    energy = torch.exp(-((torch.arange(BANDS) - pitch.reshape(streams, 1, -1, 1)) ** 2))
    calls = (energy + 0.2 * torch.randn_like(energy)).split(FRAMES_IN_A_CALL, dim=2)
    return [each.contiguous() for each in calls], words.repeat_interleave(FRAMES // FRAMES_IN_A_CALL, 1).T


def spotter():
    module = Spotter()
    optimizer = torch.optim.Adam(module.parameters(), lr=0.01)
    for _ in range(60):
        state, loss = torch.zeros(16, MEMORY), 0
        for frames, words in zip(*speech(3, streams=16), strict=True):
            scores, state = module(frames, state)
            loss = loss + nn.functional.cross_entropy(scores, words)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    calls, words = speech(6)
    silence = torch.zeros(1, MEMORY)  # only the first call's state is used
    return {
        "module": module,
        "inputs": [(frames, silence) for frames in calls],
        "labels": words.flatten().tolist(),
        "calibration": [(frames, silence) for frames in speech(16)[0]],
    }
