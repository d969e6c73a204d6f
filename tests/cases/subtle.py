"""Faults that fit a whole tensor's limit, and checks that have nothing to look at."""

import copy
import signal
from pathlib import Path

import torch
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.exir import ExecutorchBackendConfig, to_edge_transform_and_lower
from executorch.exir.dialects._ops import ops
from executorch.exir.passes import MemoryPlanningPass
from executorch.exir.passes.sym_shape_eval_pass import HintBasedSymShapeEvalPass
from torch import nn
from torch.fx.passes.infra.pass_base import PassResult
from torch.nn import functional


def convs():
    sizes = [(3, 12, 3), (12, 12, 3), (12, 6, 1)]
    first, second, third = (nn.Conv2d(*each) for each in sizes)
    return nn.Sequential(first, nn.Sigmoid(), second, nn.Sigmoid(), third), (torch.randn(1, 3, 14, 14),)


def wide():
    return nn.Sequential(nn.Conv2d(4, 16, 1), nn.ReLU(), nn.Conv2d(16, 2049, 1)), (torch.randn(1, 4, 4, 4),)


def _on_xnnpack(program, layer=None, added=0.0):
    if layer is not None:
        program, name = copy.deepcopy(program), f"{layer}.bias"
        program.state_dict[name] = nn.Parameter(
            program.state_dict[name].detach().clone().add_(added), requires_grad=False
        )
    return to_edge_transform_and_lower(program, partitioner=[XnnpackPartitioner()]).to_executorch()


def _second_convolution(program):
    """The node that quantizes its result."""
    calls = [node for node in program.graph.nodes if "aten.conv" in str(node.target)]
    return next(iter(calls[1].users))


def _shifted(program, steps):
    return _on_xnnpack(program, 2, steps * _second_convolution(program).args[1])


def one_step_high(program):
    return _shifted(program, 0.95)


def rounds_down(program):
    return _shifted(program, -0.5)


def last_channel(program):
    return _on_xnnpack(program, 2, 0.02 * (torch.arange(2049) == 2048))


def nudges_a_bias(program):
    return _on_xnnpack(program, "fc", 0.06)


def hides_from_taps(program):
    return _shifted(program, 0 if len(program.graph_signature.user_outputs) > 1 else 40)


def hides_from_one_tap(program):
    tapped = _second_convolution(program).name in program.graph_signature.user_outputs
    return _shifted(program, 0 if tapped else 20)


def two_wrong_layers(program):
    program = copy.deepcopy(program)
    program.state_dict["0.bias"] = nn.Parameter(program.state_dict["0.bias"] + 0.3, requires_grad=False)
    return _on_xnnpack(program, 4, 0.3)


class Remembers(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("previous", torch.zeros(1, 2, 8, 8))

    def forward(self, frame):
        result = self.previous + frame.mean()
        self.previous.copy_(functional.interpolate(frame, scale_factor=1.7, mode="bilinear"))
        return result


def stores_wrong(sequence=False):
    return {"module": Remembers(), "inputs": list(torch.randn(3, 1, 2, 5, 5)), "sequence": sequence}


class Accumulates(nn.Module):
    def forward(self, value, total):
        total.add_(value)
        return -value


def writes_input():
    return Accumulates(), tuple(torch.randn(3, 4) for _ in range(2))


def adds_twice(graph_module):
    for node in graph_module.graph.find_nodes(op="call_function", target=ops.edge.aten.add.Tensor):
        node.update_kwarg("alpha", 2)
    graph_module.recompile()
    return PassResult(graph_module, True)


class Register(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("held", torch.zeros(4))

    def load(self, x):
        return self.held.add_(x) * 1

    def peek(self, x):
        return self.held * x


def shared_state(calls=False):
    if calls:
        return {"module": Register(), "calls": [(name, (torch.randn(4),)) for name in ("load", "peek")]}
    return {"module": Register(), "methods": ["load", "peek"], "inputs": [(torch.randn(4),)]}


def shares_buffers(programs):
    planning = MemoryPlanningPass(share_mutable_buffers=True)
    config = ExecutorchBackendConfig(memory_planning_pass=planning, emit_mutable_buffer_names=True)
    return to_edge_transform_and_lower(programs).to_executorch(config)


class ClampedBranch(nn.Module):
    def __init__(self):
        super().__init__()
        self.mix = nn.Conv2d(3, 3, 1, bias=False)

    def forward(self, x):
        return torch.cat([x, functional.hardtanh(self.mix(x), 0.0, 6.0)], -1)


def clipped_branch(zeros=False):
    return ClampedBranch(), (torch.randn(1, 3, 3, 2) * (not zeros),)


def nan_weight():
    module = nn.Sequential(nn.Linear(6, 6), nn.Tanh(), nn.Linear(6, 6))
    module[0].weight.data[2, 1] = torch.nan
    return module, (torch.randn(3, 6),)


def lone_sigmoid():
    return nn.Sigmoid(), (torch.randn(3, 6),)


def derived_batch(factor=2, offset=0):
    rows = factor * torch.export.Dim("n", min=1, max=4) + offset
    example = torch.randn(2 * factor + offset, 6)
    return {"module": nn.Sequential(nn.Linear(6, 6)), "inputs": [example], "dynamic_shapes": [{0: rows}]}


def mixed_layouts():
    first, second = torch.randn(2, 1, 3, 4, 5)
    return {
        "module": nn.Sequential(nn.Linear(5, 5)),
        "inputs": [first, second.to(memory_format=torch.channels_last)],
    }


def raises_in_forward():
    return nn.Sequential(nn.Linear(6, 6), Raises()), (torch.randn(3, 6),)


class Raises(nn.Module):
    def forward(self, x):
        return functional.layer_norm(x, (5,))


def plans_for_the_example(program):
    config = ExecutorchBackendConfig(sym_shape_eval_pass=HintBasedSymShapeEvalPass())
    return to_edge_transform_and_lower(program).to_executorch(config)


def crashes_when_tapped(program):
    if program.graph_signature.user_outputs[1:]:
        signal.raise_signal(signal.SIGSEGV)
    return to_edge_transform_and_lower(program).to_executorch()


def crashes_in_two_ways(graph_module):
    mark = Path(__file__).with_name("crashed-once")
    number = signal.SIGABRT if mark.exists() else signal.SIGSEGV
    mark.touch()
    signal.raise_signal(number)
