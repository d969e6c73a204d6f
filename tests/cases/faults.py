"""Faults for reproducers to show. Each is there only while the variable FAULTS_ARE_FIXED is unset."""

import ctypes
import os
import time

import passes
import recipes
import torch
from executorch.exir import ExecutorchBackendConfig, to_edge
from executorch.exir.dialects._ops import ops
from executorch.extension.pybindings import portable_lib
from executorch.runtime import Method
from torch import nn
from torch.fx.passes.infra.pass_base import PassResult


def _unless_fixed(fault):
    def apply(graph_module):
        if not os.environ.get("FAULTS_ARE_FIXED"):
            fault(graph_module)
            graph_module.recompile()
        return PassResult(graph_module, True)

    return apply


def _retarget(graph_module, old, new, path=""):
    for node in graph_module.graph.nodes:
        if node.target == old and passes._module_path(node).endswith(path):
            node.target = new


wrong_kernel = _unless_fixed(passes.wrong_kernel)
swap_outputs = _unless_fixed(passes.swap_outputs)
by_hash = _unless_fixed(passes.by_hash)


@_unless_fixed
def no_bias(graph_module):
    for node in graph_module.graph.nodes:
        if node.target == ops.edge.aten.linear.default and passes._module_path(node) == "2.0":
            node.args = node.args[:2]
    graph_module.graph.eliminate_dead_code()


@_unless_fixed
def swap_last_outputs(graph_module):
    output = graph_module.graph.output_node()
    *rest, first, second = output.args[0]
    output.args = ((*rest, second, first),)


@_unless_fixed
def wrong_in_company(graph_module):
    """The layer alone is compiled right."""
    if sum(node.target == ops.edge.aten.tanh.default for node in graph_module.graph.nodes) > 1:
        passes.wrong_kernel(graph_module)


@_unless_fixed
def wrong_in_resnet(graph_module):
    _retarget(graph_module, ops.edge.aten.relu.default, ops.edge.aten.abs.default, "layer3.1.act1")


@_unless_fixed
def raises(graph_module):
    raise KeyError("no such operator")


@_unless_fixed
def segfaults(graph_module):
    ctypes.string_at(0)


@_unless_fixed
def hangs(graph_module):
    time.sleep(3600)


def failing_recipe(module, calibration):
    if not os.environ.get("FAULTS_ARE_FIXED"):
        raise LookupError("no observer")
    return recipes.per_tensor(module, calibration)


def overlapping(program):
    if os.environ.get("FAULTS_ARE_FIXED"):
        return to_edge(program).to_executorch()
    return recipes.lower_with_overlap(program)


def planned_for_the_example(program):
    """Plans for the example's sizes in place of the bounds."""
    from executorch.exir.passes.sym_shape_eval_pass import HintBasedSymShapeEvalPass

    fault = {} if os.environ.get("FAULTS_ARE_FIXED") else {"sym_shape_eval_pass": HintBasedSymShapeEvalPass()}
    return to_edge(program).to_executorch(ExecutorchBackendConfig(**fault))


def one_small_sample():
    batch = torch.export.Dim("batch", max=8)
    return {"module": nn.Linear(4, 4), "inputs": [(torch.randn(3, 4),)], "dynamic_shapes": ({0: batch},)}


class Branches(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(2, 4))

    def forward(self, x, *, mask):
        self.total.add_(x.tanh())
        chosen = torch.cond(x.sum() > 0, lambda y: y + 1, lambda y: y * 2, (x,))
        return {"sum": self.total + chosen, "masked": x.masked_fill(mask, float("-inf")).tanh()}


def branches():
    inputs = [{"x": sign * torch.rand(2, 4), "mask": torch.rand(2, 4) > 0.5} for sign in (1, -1)]
    return {"module": Branches(), "inputs": inputs, "sequence": True}


def with_a_custom_operator():
    @torch.library.custom_op("faults::twice", mutates_args=())
    def twice(x: torch.Tensor) -> torch.Tensor:
        return x * 2

    twice.register_fake(torch.empty_like)

    class Custom(nn.Linear):
        def forward(self, x):
            return twice(super().forward(x))

    return Custom(4, 4), (torch.randn(2, 4),)


def _with_a_runtime_that_adds(error):
    execute = Method.execute

    def unsteady(method, inputs):
        return [
            value + error() * (not os.environ.get("FAULTS_ARE_FIXED")) for value in execute(method, inputs)
        ]

    Method.execute = unsteady
    return nn.Linear(4, 4), (torch.randn(2, 4),)


def moves_with_threads():
    return _with_a_runtime_that_adds(lambda: 2e-7 * (portable_lib._threadpool_get_thread_count() - 1))


def moves_with_the_process():
    return _with_a_runtime_that_adds(lambda: 1e-9 * (hash("process") % 500))
