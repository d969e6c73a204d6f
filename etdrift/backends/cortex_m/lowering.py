"""Cortex-M, which has no delegate: passes replace operators with CMSIS-NN's."""

from dataclasses import replace
from typing import Any

from executorch.backends.cortex_m.passes.cortex_m_pass_manager import CortexMPassManager
from executorch.backends.cortex_m.quantizer.quantizer import CortexMQuantizer
from torch.export import ExportedProgram

from etdrift.case import Quantization
from etdrift.worker import compat
from etdrift.worker.builder.backend import PortableBackend
from etdrift.worker.builder.precision import Precision


class CortexMBackend(PortableBackend):
    channels_last_inputs = True  # its convolutions and pools take nothing else
    delegate_segments = False

    def quantizer(self, options: Quantization, precision: Precision) -> Any:
        return CortexMQuantizer()

    def edge_config(self, check_ir_validity: bool) -> Any:
        return replace(compat.cortex_m_edge_config(), _check_ir_validity=check_ir_validity)

    def to_edge(
        self, programs: dict[str, ExportedProgram], passes: list[Any], check_ir_validity: bool
    ) -> Any:
        edge = super().to_edge(programs, passes, check_ir_validity)
        for method in programs:
            compat.replace_edge_program(
                edge, method, CortexMPassManager(edge.exported_program(method)).transform()
            )
        return edge
