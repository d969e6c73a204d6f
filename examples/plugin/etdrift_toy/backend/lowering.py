from typing import Any

from executorch.exir import EdgeCompileConfig, EdgeProgramManager, to_edge_transform_and_lower
from torch.export import ExportedProgram

from etdrift_toy.backend.delegate import ToyPartitioner


def to_edge(
    programs: dict[str, ExportedProgram], passes: list[Any], target: dict[str, Any]
) -> EdgeProgramManager:
    return to_edge_transform_and_lower(
        programs,
        transform_passes=passes or None,
        partitioner=[ToyPartitioner(target["toy"]["fast_sigmoid"])],
        compile_config=EdgeCompileConfig(_check_ir_validity=target["check_ir_validity"]),
    )
