"""Lowers to TOSA."""

from typing import Any

from executorch.backends.arm.quantizer import TOSAQuantizer
from executorch.backends.arm.tosa.compile_spec import TosaCompileSpec
from executorch.backends.arm.tosa.partitioner import TOSAPartitioner
from executorch.exir import EdgeCompileConfig, to_edge_transform_and_lower

from etdrift.backends.tosa.quantization import quantization_config


def compile_spec(target: dict[str, Any]) -> Any:
    return TosaCompileSpec(target["tosa_spec"])


def quantizer(target: dict[str, Any]) -> Any:
    return TOSAQuantizer(compile_spec(target)).set_global(quantization_config(target))


def to_edge(programs: dict[str, Any], passes: list[Any], target: dict[str, Any]) -> Any:
    partitioner = TOSAPartitioner(compile_spec(target), **target["partitioner"])
    config = EdgeCompileConfig(_check_ir_validity=target["check_ir_validity"])
    return to_edge_transform_and_lower(programs, passes or None, [partitioner], compile_config=config)
