# %%
import torch
from executorch.exir.dialects._ops import ops
from torch import nn
from torch.fx.passes.infra.pass_base import PassResult

import etdrift


class Tower(nn.Sequential):
    def __init__(self):
        super().__init__(*(nn.Sequential(nn.Linear(16, 16), nn.Tanh()) for _ in range(5)))


def wrong_kernel(graph_module):
    tanhs = [node for node in graph_module.graph.nodes if node.target == ops.edge.aten.tanh.default]
    tanhs[2].target = ops.edge.aten.sigmoid.default
    graph_module.recompile()
    return PassResult(graph_module, True)


result = etdrift.verify(Tower(), (torch.randn(4, 16),), passes=[wrong_kernel], checks=["layers"])
result  # noqa: B018 (a notebook shows it)

# %%
tensors = result.tensors()
torch.testing.assert_close(tensors.expected, tensors.inputs[0].tanh())
torch.testing.assert_close(tensors.actual, tensors.inputs[0].sigmoid())
print("blamed:", [finding.layer for finding in result.cases[0].findings])
