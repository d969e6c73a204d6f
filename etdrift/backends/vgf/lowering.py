"""Lowers to VGF, through TOSA and Arm's model converter."""

from typing import Any

from executorch.backends.arm.quantizer import VgfQuantizer
from executorch.backends.arm.vgf import VgfCompileSpec, VgfPartitioner
from executorch.exir import EdgeCompileConfig, to_edge_transform_and_lower

from etdrift.backends.tosa.lowering import quantization_config


def compile_spec(target: dict[str, Any]) -> Any:
    return VgfCompileSpec(target["tosa_spec"])


def quantizer(target: dict[str, Any]) -> Any:
    return VgfQuantizer(compile_spec(target)).set_global(quantization_config(target))


def to_edge(programs: dict[str, Any], passes: list[Any], target: dict[str, Any]) -> Any:
    partitioner = VgfPartitioner(compile_spec(target), **target["partitioner"])
    config = EdgeCompileConfig(_check_ir_validity=target["check_ir_validity"])
    return to_edge_transform_and_lower(programs, passes or None, [partitioner], compile_config=config)
