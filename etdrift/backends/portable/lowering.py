"""ExecuTorch's portable kernels, with no delegate."""

from typing import Any

from executorch.exir import EdgeCompileConfig, to_edge_transform_and_lower


def to_edge(programs: dict[str, Any], passes: list[Any], target: dict[str, Any]) -> Any:
    config = EdgeCompileConfig(_check_ir_validity=target["check_ir_validity"])
    return to_edge_transform_and_lower(programs, transform_passes=passes or None, compile_config=config)
