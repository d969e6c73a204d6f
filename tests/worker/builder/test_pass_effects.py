"""Every kind of callable that ExecuTorch takes as a pass is watched."""

from functools import partial

import pytest
import torch
from executorch.exir import to_edge
from executorch.exir.dialects._ops import ops
from executorch.exir.pass_base import ExportedProgramPassBase, ExportedProgramPassResult, ExportPass
from torch import nn
from torch.fx.passes.infra.pass_base import PassResult

from etdrift.worker.builder.pass_effects import watch_passes


def replace_relu(graph_module, by):
    for node in graph_module.graph.find_nodes(op="call_function", target=ops.edge.aten.relu.default):
        node.target = by
    graph_module.recompile()
    return PassResult(graph_module, True)


class Rewriter:
    def run(self, graph_module):
        return replace_relu(graph_module, ops.edge.aten.abs.default)


class ScaleWeights(ExportedProgramPassBase):
    def __init__(self, factor):
        self.factor = factor

    def call(self, program):
        program.state_dict["0.weight"].data.mul_(self.factor)
        return ExportedProgramPassResult(program, True)


@pytest.mark.parametrize(
    ("given", "changes"),
    [
        (partial(replace_relu, by=ops.edge.aten.abs.default), True),
        (partial(replace_relu, by=ops.edge.aten.relu.default), False),
        (Rewriter().run, True),
        (ExportPass(), False),
        (ScaleWeights(2), True),
        (ScaleWeights(1), False),
    ],
)
def test_a_pass_counts_only_if_it_changes_the_graph_or_its_weights(given, changes):
    edge = to_edge(torch.export.export(nn.Sequential(nn.Linear(4, 4), nn.ReLU()), (torch.randn(2, 4),)))
    with watch_passes([given], changed := set()) as passes:
        edge.transform(passes)
    assert changed == ({0} if changes else set())
