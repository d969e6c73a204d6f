"""Small programs for the tests of Vela and of the Arm runners. Each is built once."""

import functools
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from etdrift.backends.ethos_u.reports import VelaCompilation
from etdrift.backends.ethos_u.vela import watch_vela
from etdrift.worker import compat


class TwoConvolutions(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.small = nn.Conv2d(3, 16, 1)
        self.act = nn.ReLU()
        self.large = nn.Conv2d(16, 8, 5, padding=2)

    def forward(self, x: torch.Tensor) -> Any:
        return self.large(self.act(self.small(x)))


@dataclass(frozen=True)
class EthosUProgram:
    pte: bytes
    compilations: list[VelaCompilation]


def image(seed: int = 0) -> torch.Tensor:
    return torch.randn(1, 3, 8, 6, generator=torch.Generator().manual_seed(seed))


@functools.cache
def quantized() -> Any:
    compat.register_kernels()
    from executorch.backends.arm.ethosu import EthosUCompileSpec
    from executorch.backends.arm.quantizer import EthosUQuantizer, get_symmetric_quantization_config
    from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

    torch.manual_seed(0)
    quantizer = EthosUQuantizer(EthosUCompileSpec("ethos-u55-128"))
    quantizer.set_global(get_symmetric_quantization_config())
    exported = torch.export.export(TwoConvolutions().eval(), (image(),))
    observed = prepare_pt2e(exported.module(check_guards=False), quantizer)
    observed(image())
    return convert_pt2e(observed)


def tapped() -> Any:
    """Also returns the quantized tensor between the convolutions."""
    module = torch.export.export(quantized(), (image(),)).module(check_guards=False)
    target = torch.ops.quantized_decomposed.quantize_per_tensor.default
    _, between, _ = module.graph.find_nodes(op="call_function", target=target)
    output = module.graph.output_node()
    output.args = ((*output.all_input_nodes, between),)
    module.graph.set_codegen(torch.fx.CodeGen())
    module.recompile()
    return module


def lower_for_ethos_u(accelerator: str, module: Any = None, **options: Any) -> bytes:
    from executorch.backends.arm.ethosu import EthosUCompileSpec, EthosUPartitioner
    from executorch.exir import EdgeCompileConfig, to_edge_transform_and_lower

    edge = to_edge_transform_and_lower(
        torch.export.export(module or quantized(), (image(),)),
        partitioner=[EthosUPartitioner(EthosUCompileSpec(accelerator, **options))],
        compile_config=EdgeCompileConfig(_check_ir_validity=False),
    )
    return bytes(edge.to_executorch().buffer)


@functools.cache
def ethos_u(accelerator: str = "ethos-u55-128", memory_mode: str = "Shared_Sram") -> EthosUProgram:
    quantized()
    with watch_vela() as compilations:
        return EthosUProgram(lower_for_ethos_u(accelerator, memory_mode=memory_mode), compilations)


class Mixed(nn.Module):
    """Has a channels_last input and output, an input and an output that are no tensors, and a bool."""

    def forward(self, x: torch.Tensor, count: int, y: torch.Tensor) -> Any:
        return x + x, 7, y > 0


def mixed_inputs() -> tuple[Any, ...]:
    return image().contiguous(memory_format=torch.channels_last), 2, torch.tensor([[-1, 2, 3], [4, -5, 0]])


@functools.cache
def mixed() -> tuple[bytes, torch.export.ExportedProgram]:
    from executorch.exir import to_edge

    exported = torch.export.export(Mixed(), mixed_inputs())
    return bytes(to_edge({"forward": exported}).to_executorch().buffer), exported
