"""Code whose program depends on how, or when, it is built."""

import os
from pathlib import Path

import torch
from executorch.exir import to_edge_transform_and_lower
from executorch.exir.dialects._ops import ops
from executorch.exir.pass_base import PassResult


def net(log="/dev/null"):
    with Path(log).open("a") as file:
        print("patched" if _patched() else "plain", file=file)
    return torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Tanh()), (torch.randn(2, 4),)


def unseeded():
    torch.manual_seed(int.from_bytes(os.urandom(4)))
    return net()


def other_the_first_time(marker):
    torch.manual_seed(Path(marker).exists())
    Path(marker).touch()
    return net()


def wrong_when_patched(graph_module):
    return _spoiled(graph_module) if _patched() else PassResult(graph_module, False)


def wrong_when_plain(graph_module):
    return PassResult(graph_module, False) if _patched() else _spoiled(graph_module)


def wrong_in_a_fork_of_a_worker(program):
    """As if sharing an export changed it."""
    shared = os.getpid() != _IMPORTED_BY
    return to_edge_transform_and_lower(program, transform_passes=[_spoiled] if shared else None)


def forgets_to_recompile():
    """In a plain script the module still computes tanh, whatever its graph says."""
    module = torch.fx.symbolic_trace(lambda x: torch.tanh(x))
    (node,) = module.graph.find_nodes(op="call_function", target=torch.tanh)
    node.target = torch.sigmoid
    return torch.nn.Sequential(module), (torch.randn(2, 4),)


_IMPORTED_BY = os.getpid()


def _patched():
    return torch.fx.GraphModule.recompile.__module__.startswith("etdrift")


def _spoiled(graph_module):
    for node in graph_module.graph.nodes:
        if node.target == ops.edge.aten.tanh.default:
            node.target = ops.edge.aten.sigmoid.default
    return PassResult(graph_module, True)
