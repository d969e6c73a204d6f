"""Builds each `factory:target` of corners.py as a user's own script would, with no etdrift."""

import sys
from pathlib import Path

import corners
import executorch.runtime  # noqa: F401 (must come before the quantized kernels)
import torch
from executorch.exir import EdgeCompileConfig, ExecutorchBackendConfig, to_edge_transform_and_lower
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

__import__("executorch.kernels.quantized")


def xnnpack(target):
    from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
    from executorch.backends.xnnpack.quantizer import xnnpack_quantizer

    config = xnnpack_quantizer.get_symmetric_quantization_config(is_per_channel=True)
    quantizer = xnnpack_quantizer.XNNPACKQuantizer().set_global(config)
    return quantizer if target.endswith("int8") else None, [XnnpackPartitioner()]


def tosa(_):
    from executorch.backends.arm.tosa.compile_spec import TosaCompileSpec
    from executorch.backends.arm.tosa.partitioner import TOSAPartitioner

    return None, [TOSAPartitioner(TosaCompileSpec("TOSA-1.0+FP"))]


def ethos(target):
    from executorch.backends.arm.ethosu import EthosUCompileSpec, EthosUPartitioner
    from executorch.backends.arm.quantizer import EthosUQuantizer, get_symmetric_quantization_config

    spec = EthosUCompileSpec(target, system_config="Ethos_U55_High_End_Embedded", memory_mode="Shared_Sram")
    quantizer = EthosUQuantizer(spec)
    quantizer.set_global(get_symmetric_quantization_config(is_per_channel=True))
    return quantizer, [EthosUPartitioner(spec)]


def build(factory, target):
    family = target.partition("-")[0]
    quantizer, partitioners = {"xnnpack": xnnpack, "tosa": tosa, "ethos": ethos}.get(
        family, lambda _: (None, None)
    )(target)
    torch.manual_seed(0)
    module, inputs = getattr(corners, factory)()
    with torch.no_grad():
        program = torch.export.export(module.eval(), inputs, strict=False)
        if quantizer:
            prepared = prepare_pt2e(program.module(check_guards=False), quantizer)
            prepared(*inputs)
            program = torch.export.export(convert_pt2e(prepared), inputs, strict=False)
    unchecked = EdgeCompileConfig(_check_ir_validity=False) if family in ("tosa", "ethos") else None
    edge = to_edge_transform_and_lower(program, partitioner=partitioners, compile_config=unchecked)
    config = ExecutorchBackendConfig(extract_delegate_segments=family not in ("tosa", "ethos"))
    return edge.to_executorch(config).buffer


if __name__ == "__main__":
    for name in sys.argv[1:]:
        Path(f"{name}.pte").write_bytes(build(*name.split(":")))
