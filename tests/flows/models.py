"""Models that a test can catch in the middle of a case."""

import os
import time
from pathlib import Path

import torch


def linear():
    return torch.nn.Linear(4, 4), (torch.randn(1, 4),)


def broken():
    raise ValueError(f"the hub refused {os.environ.get('HUB_TOKEN')}")


def held(gate):
    """Says that it has started, and waits until the test opens the gate."""
    Path(f"{gate}.reached").write_text(str(os.getpid()))
    while not Path(f"{gate}.open").exists():
        time.sleep(0.1)
    return linear()
