"""A pass that is wrong only where two operators meet, and a model to cut pieces from."""

import torch
from executorch.exir.dialects._ops import ops
from torch import nn
from torch.fx.passes.infra.pass_base import PassResult


def drops_relu_after_convolution(graph_module):
    for relu in graph_module.graph.find_nodes(op="call_function", target=ops.edge.aten.relu.default):
        if relu.args[0].target == ops.edge.aten.convolution.default:
            relu.replace_all_uses_with(relu.args[0])
    graph_module.graph.eliminate_dead_code()
    graph_module.recompile()
    return PassResult(graph_module, True)


def does_nothing(graph_module):
    return PassResult(graph_module, True)


def small_cnn():
    return nn.Sequential(nn.Conv2d(3, 8, 3, stride=2), nn.ReLU()), (torch.randn(1, 3, 16, 16),)


def norms_in_a_row():
    """XNNPACK's lowering raises on two batch norms in a row."""
    layers = (
        nn.Conv2d(3, 24, 3),
        nn.Tanh(),
        nn.BatchNorm2d(24),
        nn.BatchNorm2d(24),
        nn.Flatten(),
        nn.Sigmoid(),
    )
    return nn.Sequential(*layers), (torch.randn(2, 3, 12, 12),)
