"""Models that misbehave as processes."""

import os
import signal
import sys
import time
from pathlib import Path

import torch
from torch import nn


def healthy():
    return nn.Sequential(nn.Linear(4, 4), nn.Tanh()), (torch.randn(2, 4),)


def raises():
    raise KeyError("no such checkpoint")


def names_a_latin_1_file():
    raise OSError("cannot open " + os.fsdecode(b"caf\xe9.pt"))


def refused(password):
    raise PermissionError(f"{password} is wrong")


def exits():
    sys.exit(0)


def segfaults():
    os.kill(os.getpid(), signal.SIGSEGV)


def hangs():
    time.sleep(3600)


def killed_for_memory():
    os.kill(os.getpid(), signal.SIGKILL)


def floods():
    for _ in range(64):
        print("x" * 2**20)
    print("the end")
    return healthy()


def reads_stdin():
    input()


def _first_time(marker):
    path = Path(marker)
    if path.exists():
        return False
    path.touch()
    return True


def kills_its_parent_once(marker):
    if _first_time(marker):
        os.kill(os.getppid(), signal.SIGKILL)
        time.sleep(3600)
    return healthy()


def raises_once(marker):
    return raises() if _first_time(marker) else healthy()


def unseeded_weights():
    torch.seed()
    return nn.Linear(4, 4), (torch.ones(2, 4),)


class Branching(nn.Module):
    def forward(self, x):
        return x + 1 if x.sum() > 0 else x - 1


def unexportable():
    return Branching(), (torch.ones(2),)


class Fan(nn.Module):
    def forward(self, x):
        functions = (torch.sin, torch.cos, torch.tanh, torch.exp, torch.abs, torch.neg, torch.erf, torch.atan)
        return sum(function(x) for function in functions)


def fan():
    """Eight operators that may run in any order."""
    return Fan(), (torch.randn(2, 4),)


def trains_after_an_export():
    module, inputs = healthy()
    torch.export.export(module, inputs)
    module(*inputs).sum().backward()
    assert torch.cuda.device_count() or len(list(Path("/proc/self/task").iterdir())) == 1
    return module, inputs
