"""Records an ETRecord and an ETDump as a user would."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.exir import to_edge_transform_and_lower
from executorch.runtime import Runtime
from torch import nn

from tests.pte.programs import Function


@dataclass(frozen=True)
class Recording:
    etrecord: Path
    etdump: Path
    debug_buffer: Path
    inputs: tuple[torch.Tensor, ...]
    partitions: list[list[str]]  # the names in each delegate's real output spec


def record(
    folder: Path,
    module: nn.Module,
    inputs: tuple[torch.Tensor, ...],
    *,
    delegate: bool = True,
    passes: Sequence[Any] | None = None,
    keep_inputs: bool = True,
    calls: int = 1,
) -> Recording:
    import executorch.kernels.quantized  # noqa: F401  (only works after executorch.runtime)

    program = to_edge_transform_and_lower(
        torch.export.export(module, inputs),
        partitioner=[XnnpackPartitioner()] if delegate else None,
        transform_passes=passes,
        generate_etrecord=True,
    ).to_executorch()
    folder.mkdir(exist_ok=True)
    etrecord = program.get_etrecord()
    if keep_inputs:
        etrecord.update_representative_inputs(list(inputs))
    etrecord.save(folder / "etrecord.bin")
    (folder / "model.pte").write_bytes(program.buffer)
    loaded = Runtime.get().load_program(folder / "model.pte", enable_etdump=True, debug_buffer_size=2**20)
    method = loaded.load_method("forward")
    for _ in range(calls):
        method.execute(inputs)
    loaded.write_etdump_result_to_file(str(folder / "etdump.etdp"), str(folder / "debug.bin"))
    graph_module = program.exported_program().graph_module
    lowered = [getattr(graph_module, node.target) for node in graph_module.graph.find_nodes(op="get_attr")]
    partitions = [
        [spec.arg.name for spec in module.original_module.graph_signature.output_specs]
        for module in lowered
        if hasattr(module, "original_module")
    ]
    return Recording(
        folder / "etrecord.bin", folder / "etdump.etdp", folder / "debug.bin", inputs, partitions
    )


def quantized(module: nn.Module, inputs: tuple[torch.Tensor, ...], dynamic: bool = False) -> nn.Module:
    from executorch.backends.xnnpack.quantizer import xnnpack_quantizer as xnnpack
    from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

    config = xnnpack.get_symmetric_quantization_config(is_per_channel=True, is_dynamic=dynamic)
    graph = torch.export.export(module, inputs).module(check_guards=False)
    prepared = prepare_pt2e(graph, xnnpack.XNNPACKQuantizer().set_global(config))
    prepared(*inputs)
    converted: nn.Module = convert_pt2e(prepared)
    return converted


class GatedFfn(nn.Module):
    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        self.gate = nn.Linear(width, hidden)
        self.up = nn.Linear(width, hidden)
        self.down = nn.Linear(hidden, width)

    def forward(self, x: torch.Tensor) -> Any:
        hidden = nn.functional.silu(self.gate(x)) * self.up(x)
        return self.down(hidden), hidden


class Mixed(nn.Module):
    """Delegates on both sides of CPU operators, one of which has several results."""

    def __init__(self) -> None:
        super().__init__()
        self.first = nn.Linear(8, 8)
        self.norm = nn.LayerNorm(8)
        self.second = nn.Linear(8, 8)

    def forward(self, x: torch.Tensor) -> Any:
        hidden = self.first(x)
        left, right = self.norm(hidden).cumsum(1).split(2)
        return self.second(torch.fmod(left, 3.0)) + right.softmax(-1), hidden.argmax(1)


def early_escape(x: torch.Tensor, y: torch.Tensor) -> Any:
    total = x + y
    return total, torch.sigmoid(total * y)


def early_escape_of_other_shape(x: torch.Tensor, y: torch.Tensor) -> Any:
    total = x + y
    return total, torch.cat([torch.sigmoid(total * y), y])


def many_partitions(x: torch.Tensor, y: torch.Tensor) -> Any:
    """In each partition, the order of the source is not that of a breadth-first walk."""
    results = []
    for _ in range(3):
        deep = ((x * y).sigmoid() + x).abs()
        shallow = x - y
        middle = (y + y).sigmoid()
        results += [shallow, middle, deep]
        x, y = torch.fmod(deep * shallow * middle, 70.0), torch.fmod(shallow + deep, 90.0)
    return *results, x, y


def _pair(function: Callable[..., Any]) -> tuple[nn.Module, tuple[torch.Tensor, ...]]:
    return Function(function), (torch.randn(4, 8), torch.randn(4, 8))


def _int8(module: nn.Module, x: torch.Tensor) -> tuple[nn.Module, tuple[torch.Tensor, ...]]:
    return quantized(module, (x,)), (x,)


MODELS: dict[str, Callable[[], tuple[nn.Module, tuple[torch.Tensor, ...]]]] = {
    "early_escape": lambda: _pair(early_escape),
    "early_escape_of_other_shape": lambda: _pair(early_escape_of_other_shape),
    "sum_and_product": lambda: _pair(lambda x, y: (x + y, x * y)),
    "many_partitions": lambda: _pair(many_partitions),
    "gated_ffn": lambda: (GatedFfn(32, 88), (torch.randn(1, 4, 32),)),
    "square_ffn": lambda: (GatedFfn(32, 32), (torch.randn(1, 4, 32),)),
    "mixed": lambda: (Mixed(), (torch.randn(4, 8),)),
    "int8_ffn": lambda: _int8(GatedFfn(32, 32), torch.randn(1, 4, 32)),
}
