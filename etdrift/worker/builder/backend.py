"""What a backend offers. The defaults are those of ExecuTorch's portable kernels."""

import pkgutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar

from executorch.exir import EdgeCompileConfig, to_edge_transform_and_lower
from torch.export import ExportedProgram
from torch.fx import Node

from etdrift.case import Quantization, Target
from etdrift.errors import UserError
from etdrift.registry.backends import BACKENDS
from etdrift.registry.runners import Capability, runner_of
from etdrift.support.cores import sums_in_float16
from etdrift.worker import compat
from etdrift.worker.builder.precision import Precision
from etdrift.worker.reference.interpreter import Override, Values


@dataclass(frozen=True)
class Arithmetic:
    """Where a backend, by design, computes something else than the quantized graph says."""

    overrides: Mapping[Node, Override] = field(default_factory=dict)
    slack: Mapping[Node, Callable[[Values], float]] = field(default_factory=dict)  # see `Conditioning`
    half_sums: bool = False  # float16 terms are added up in float16


class PortableBackend:
    channels_last_inputs: ClassVar[bool] = False
    delegate_segments: ClassVar[bool] = True

    def __init__(self, target: Target) -> None:
        self.target = target

    def quantizer(self, options: Quantization, precision: Precision) -> Any:
        raise UserError(
            f"the {self.target.backend} backend has no quantizer: give the target a `quantize:` recipe"
        )

    def partitioners(self) -> list[Any]:
        return []

    def edge_config(self, check_ir_validity: bool) -> Any:
        return None if check_ir_validity else EdgeCompileConfig(_check_ir_validity=False)

    def to_edge(
        self, programs: dict[str, ExportedProgram], passes: list[Any], check_ir_validity: bool
    ) -> Any:
        return to_edge_transform_and_lower(
            programs,
            transform_passes=passes or None,
            partitioner=self.partitioners() or None,
            compile_config=self.edge_config(check_ir_validity),
        )

    def arithmetic(self, program: ExportedProgram) -> Arithmetic:
        # A user's own lowering may delegate to XNNPACK.
        return Arithmetic(half_sums=bool(self.target.lower) and self._sums_in_float16)

    @property
    def _sums_in_float16(self) -> bool:
        release = self.target.runtime or compat.release()
        return runner_of(self.target).has(Capability.THREADS) and sums_in_float16(self.target.cpu, release)


def backend_class(backend: str) -> type[PortableBackend]:
    found: type[PortableBackend] = pkgutil.resolve_name(BACKENDS[backend].implementation)
    return found
