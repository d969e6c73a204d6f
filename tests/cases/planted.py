"""Models whose kernel, planted_kernel.cpp, mistreats memory."""

import torch
from executorch.exir import ExecutorchBackendConfig, to_edge
from executorch.exir.passes import MemoryPlanningPass

FAULTS = ("write_past", "read_past", "write_input", "skip_last", "hang_on_poison", "abort", "spin")

library = torch.library.Library("planted", "DEF")
library.define("poke(Tensor x, int fault, int offset) -> Tensor")
library.define("poke.out(Tensor x, int fault, int offset, *, Tensor(a!) out) -> Tensor(a!)")
library.impl("poke", lambda x, fault, offset: x + 1, "CompositeExplicitAutograd")


class Poking(torch.nn.Module):
    def __init__(self, fault, offset, alone):
        super().__init__()
        self.fault, self.offset, self.alone = FAULTS.index(fault), offset, alone

    def forward(self, x):
        if self.alone:
            return torch.ops.planted.poke(x, self.fault, self.offset)
        # The result takes part of the place of a larger tensor that is dead, so an overflow spoils no output.
        total = x.repeat(1, 4).sum()
        return torch.ops.planted.poke(x, self.fault, self.offset) * total


def poking(fault, offset=0, alone=True):
    return Poking(fault, offset, alone), (torch.randn(4, 16),)


def lower_with_callers_buffers(program):
    planning = MemoryPlanningPass(alloc_graph_input=False, alloc_graph_output=False)
    return to_edge(program).to_executorch(ExecutorchBackendConfig(memory_planning_pass=planning))
