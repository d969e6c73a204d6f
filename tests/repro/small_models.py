"""The least that test_script.py needs, since it builds each model twice with no shortcut."""

import torch
from torch import nn


def two_layers():
    return nn.Sequential(nn.Linear(8, 8), nn.Linear(8, 8)), (torch.randn(2, 8),)


class Total(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.ones(4))

    def forward(self, x):
        return self.total.add_(x) * 2


def total():
    return Total(), (torch.randn(4),)


def squares(graph_module):
    for node in graph_module.graph.nodes:
        if "mul" in node.name:
            node.args = (node.args[0], node.args[0])
    return torch.fx.passes.infra.pass_base.PassResult(graph_module, True)
