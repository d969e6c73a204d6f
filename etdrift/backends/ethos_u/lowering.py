"""Lowers to an Ethos-U command stream, through TOSA and Vela."""

from typing import Any

from executorch.backends.arm.ethosu import EthosUCompileSpec, EthosUPartitioner
from executorch.backends.arm.quantizer import EthosUQuantizer
from executorch.exir import EdgeCompileConfig, to_edge_transform_and_lower

from etdrift.backends.tosa.lowering import quantization_config


def compile_spec(target: dict[str, Any]) -> Any:
    return EthosUCompileSpec(
        target["accelerator"],
        system_config=target["system_config"],
        memory_mode=target["memory_mode"],
        extra_flags=target["vela_flags"],
        **({"config_ini": target["vela_config"]} if target["vela_config"] else {}),
    )


def quantizer(target: dict[str, Any]) -> Any:
    return EthosUQuantizer(compile_spec(target)).set_global(quantization_config(target))


def to_edge(programs: dict[str, Any], passes: list[Any], target: dict[str, Any]) -> Any:
    partitioner = EthosUPartitioner(compile_spec(target), **target["partitioner"])
    config = EdgeCompileConfig(_check_ir_validity=target["check_ir_validity"])
    return to_edge_transform_and_lower(programs, passes or None, [partitioner], compile_config=config)
