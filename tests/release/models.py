"""What the released store's suite runs. An edit here starts a new series, and so fails the tests.

Every value is a small multiple of a power of two, so that sums are exact on any CPU.
"""

import torch
from executorch.exir.dialects._ops import ops
from torch import nn
from torch.fx.passes.infra.pass_base import PassResult


def _pattern(*shape, stride):
    return ((torch.arange(torch.Size(shape).numel()) * stride % 13 - 6) / 8).reshape(shape)


def ladder():
    module = nn.Sequential(nn.Linear(8, 8), nn.ReLU(), nn.Linear(8, 8), nn.ReLU(), nn.Linear(8, 4))
    for position, weight in enumerate(module.parameters()):
        weight.data = _pattern(*weight.shape, stride=position + 2)
    return module, (_pattern(4, 8, stride=5),)


def wrong_activation(graph_module):
    last = graph_module.graph.find_nodes(op="call_function", target=ops.edge.aten.relu.default)[-1]
    last.target = ops.edge.aten.abs.default
    graph_module.recompile()
    return PassResult(graph_module, True)


def padding(graph_module):
    """Makes the program larger, and no number other. On the first night it added nothing."""
    graph = graph_module.graph
    output = graph.output_node()
    (result,) = output.args[0]
    with graph.inserting_before(output):
        for _ in range(8):
            meta, result = result.meta, graph.call_function(ops.edge.aten.neg.default, (result,))
            result.meta.update(meta)
    output.args = ((result,),)
    graph_module.recompile()
    return PassResult(graph_module, True)
