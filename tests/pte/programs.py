"""Small programs that between them use every kind of alias that ExecuTorch plans."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.exir import ExecutorchBackendConfig, to_edge_transform_and_lower
from executorch.exir._serialize._program import deserialize_pte_binary, serialize_pte_binary
from executorch.exir.dialects._ops import ops
from executorch.exir.passes import MemoryPlanningPass
from executorch.exir.passes.init_mutable_pass import InitializedMutableBufferPass
from torch import nn
from torch._higher_order_ops.map import map as map_rows
from torch._higher_order_ops.scan import scan
from torch.export import Dim


class Function(nn.Module):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__()
        self.function = function

    def forward(self, x: torch.Tensor, y: torch.Tensor) -> Any:
        return self.function(x, y)


class Cache(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("rows", torch.ones(4, 8))
        self.register_buffer("total", torch.zeros(4, 8))

    def forward(self, x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        self.get_buffer("rows")[torch.tensor([1])] = (x * y).sum(0, keepdim=True)
        self.get_buffer("total").add_(y.sin())
        return (self.get_buffer("rows").view(8, 4) @ self.get_buffer("total")).cos()


def lower(
    model: Callable[..., Any],
    *,
    dynamic: bool = False,
    delegate: bool = False,
    methods: tuple[str, ...] = ("forward",),
    **config: Any,
) -> Any:
    """Every model takes two tensors of shape (4, 8)."""
    module = model if isinstance(model, nn.Module) else Function(model)
    shapes = ({0: Dim("rows", min=2, max=16)},) * 2 if dynamic else None
    inputs = (torch.randn(4, 8), torch.randn(4, 8))
    exported = {name: torch.export.export(module, inputs, dynamic_shapes=shapes) for name in methods}
    edge = to_edge_transform_and_lower(
        exported, partitioner=[XnnpackPartitioner()] if delegate else None, constant_methods={"width": 8}
    )
    return edge.to_executorch(ExecutorchBackendConfig(**config))


def views(x: torch.Tensor, y: torch.Tensor) -> Any:
    total = x + y
    wide = total.view(-1, 2, 4)
    other = (total * y).sin().view(-1, 2, 4).cos()
    return torch.fmod(wide * other, 0.7).view(-1, 8) * total, x.view(-1).exp(), total, total, x


def lists(x: torch.Tensor, y: torch.Tensor) -> Any:
    left, right = torch.split(x * y, 4, dim=1)
    best, _ = torch.max(torch.cat([right, x[:, :0], left.exp(), y], dim=1), dim=1)
    return best, nn.functional.layer_norm(x, (8,)) @ y.T, x[:, :0] + 1


def mutates_input(x: torch.Tensor, y: torch.Tensor) -> Any:
    x.add_(y.sin())
    return (x * y).relu().sigmoid()


def branches(x: torch.Tensor, y: torch.Tensor) -> Any:
    first, second = torch.cond(
        x.sum() > 0, lambda a, b: (a.sin() + b, a * b), lambda a, b: (a - b, a.cos().exp() * b), (x, y)
    )
    return first.exp() * second + x


def loop(x: torch.Tensor, y: torch.Tensor) -> Any:
    return map_rows(lambda row, other: (row + other).sin().sum(0), x * 2, y.exp()) + x


def running_sum(x: torch.Tensor, y: torch.Tensor) -> Any:
    last, rows = scan(lambda carry, row: (carry + row.sin(), carry * row), y[0].exp(), x * 2)
    return rows + last


def _lower_with_results_over_operands() -> Any:
    extra = frozenset({ops.edge.aten.sin.default, ops.edge.aten.mul.Tensor, ops.edge.aten.cos.default})
    return lower(views, run_reinplace_pass=True, reinplace_extra_ops=extra)


HEALTHY: dict[str, Callable[[], Any]] = {
    "views": lambda: lower(views),
    "dynamic_views": lambda: lower(views, dynamic=True),
    "delegated_views": lambda: lower(views, delegate=True),
    "unplanned_io": lambda: lower(
        views, memory_planning_pass=MemoryPlanningPass(alloc_graph_input=False, alloc_graph_output=False)
    ),
    "lists": lambda: lower(lists),
    "mutated_input": lambda: lower(mutates_input, run_reinplace_pass=True),
    "results_over_operands": _lower_with_results_over_operands,
    "cache": lambda: lower(Cache(), passes=[InitializedMutableBufferPass(["rows"])]),
    "cache_in_place": lambda: lower(Cache(), run_reinplace_pass=True, delegate=True),
    "shared_cache": lambda: lower(
        Cache(),
        methods=("forward", "again"),
        memory_planning_pass=MemoryPlanningPass(share_mutable_buffers=True),
        emit_mutable_buffer_names=True,
    ),
    "cond": lambda: lower(branches),
    "map": lambda: lower(loop),
    "scan": lambda: lower(running_sum),
}


@functools.cache
def healthy(name: str) -> Any:
    return HEALTHY[name]()


def edited(name: str, edit: Callable[[Any], object]) -> bytes:
    """The program's bytes after an edit to its first method, in ExecuTorch's own schema."""
    file = deserialize_pte_binary(healthy(name).buffer)
    edit(file.program.execution_plan[0])
    return bytes(serialize_pte_binary(file))
