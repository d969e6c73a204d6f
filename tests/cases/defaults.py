"""Models, metrics and lowerings that a lenient default would let through."""

import torch
from torch import nn


def two_layers():
    return nn.Sequential(nn.ReLU(), nn.Tanh()), (torch.randn(3, 6),)


def classifier(calibration_scale=1.0):
    """Calibration on inputs that are far too large rounds the real ones to zero."""
    module = nn.Sequential(nn.Linear(16, 10))
    inputs = torch.randn(20, 1, 16)
    return {
        "module": module,
        "inputs": list(inputs),
        "calibration": list(inputs * calibration_scale),
        "labels": module(inputs).argmax(-1).flatten().tolist(),
    }


def regressor(calibration_scale=1.0):
    model = classifier(calibration_scale)
    return model | {"labels": [model["module"](each).detach() for each in model["inputs"]]}


def negated_error(outputs, labels):
    return -(torch.cat(outputs) - torch.cat(labels)).square().mean()


def forgets_its_partitioner(program):
    from executorch.exir import to_edge

    return to_edge(program).to_executorch()
