"""Cortex-M, which has no delegate: passes replace operators with CMSIS-NN's."""

from dataclasses import replace
from typing import Any

import torch
from executorch.backends.cortex_m.passes.cortex_m_pass_manager import CortexMPassManager
from executorch.backends.cortex_m.quantizer.quantizer import CortexMQuantizer
from executorch.exir import EdgeCompileConfig, to_edge_transform_and_lower


def quantizer(target: dict[str, Any]) -> Any:
    return CortexMQuantizer()


def edge_config() -> Any:
    try:
        from executorch.backends.cortex_m.edge_compile_config import cortex_m_edge_compile_config
    except ImportError:  # older releases keep the list in their tests
        aten = torch.ops.aten
        kept = [aten.linear, aten.hardsigmoid, aten.hardsigmoid_, aten.hardswish, aten.hardswish_]
        return EdgeCompileConfig(preserve_ops=[op.default for op in kept])
    return cortex_m_edge_compile_config()


def core_options(core: str | None) -> dict[str, Any]:
    try:
        from executorch.backends.cortex_m.target_config import CortexMTargetConfig
    except ImportError:  # older releases lower for an M55, and take no core
        return {}
    return {"target_config": CortexMTargetConfig.from_target_string(core)} if core else {}


def to_edge(programs: dict[str, Any], passes: list[Any], target: dict[str, Any]) -> Any:
    config = replace(edge_config(), _check_ir_validity=target["check_ir_validity"])
    edge = to_edge_transform_and_lower(programs, transform_passes=passes or None, compile_config=config)
    options = core_options(target.get("core"))
    for method in programs:
        edge._edge_programs[method] = CortexMPassManager(edge.exported_program(method), **options).transform()
    return edge
