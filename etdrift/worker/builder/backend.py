"""Calls the functions that a backend's spec names."""

import importlib
import pkgutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from executorch.exir import EdgeProgramManager
from torch.export import ExportedProgram
from torch.fx import Node

from etdrift.case import Quantization, Target
from etdrift.errors import PluginError
from etdrift.registry.backends import Feature, backend_of, lowering_keys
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


class Backend:
    def __init__(self, target: Target) -> None:
        self.target, self.spec = target, backend_of(target)
        self.channels_last_inputs = self.spec.has(Feature.CHANNELS_LAST)
        self.has_int16 = self.spec.has(Feature.INT16)
        self._lowering = importlib.import_module(self.spec.implementation)

    def quantizer(self, options: Quantization, precision: Precision) -> Any:
        keys = lowering_keys(replace(self.target, quantization=options))
        quantizer = self._function("quantizer")(keys)
        if precision and self.spec.set_precision:
            pkgutil.resolve_name(self.spec.set_precision)(quantizer, precision, keys)
        return quantizer

    def raised_to(self, options: Quantization) -> str | None:
        """The precision that equalizing's multiplications get. With None, it adds none."""
        tosa_spec = self.target.options.get("tosa_spec")  # of which int16 is an extension
        lacks_int16 = tosa_spec and "int16" not in tosa_spec.lower()
        if not self.spec.set_precision or lacks_int16 or options.dynamic:
            return None
        return "int16" if self.has_int16 else "float"

    def to_edge(self, programs: dict[str, ExportedProgram], passes: list[Any], tapped: bool = False) -> Any:
        # A tapped build ships nowhere, and counts only if it computes what the plain one does.
        keys = lowering_keys(replace(self.target, check_ir_validity=False) if tapped else self.target)
        if self.spec.validate:
            pkgutil.resolve_name(self.spec.validate)(keys)
        edge = self._function("to_edge")(programs, passes, keys)
        if not isinstance(edge, EdgeProgramManager):
            raise PluginError(
                f"{self.spec.implementation}.to_edge returned {type(edge).__name__}: "
                "return the EdgeProgramManager that `to_edge_transform_and_lower` gives"
            )
        return edge

    def arithmetic(self, program: ExportedProgram) -> Arithmetic:
        found = Arithmetic(half_sums=bool(self.target.lower))  # a user's lowering may delegate to XNNPACK
        if self.spec.arithmetic:
            found = pkgutil.resolve_name(self.spec.arithmetic)(program.graph)
        release = self.target.runtime or compat.release()
        on_cpu = found.half_sums and runner_of(self.target).has(Capability.THREADS)
        return replace(found, half_sums=on_cpu and sums_in_float16(self.target.cpu, release))

    def _function(self, name: str) -> Any:
        if not hasattr(self._lowering, name):
            raise PluginError(
                f"the backend {self.spec.name} needs a function `{name}` in {self.spec.implementation}"
            )
        return getattr(self._lowering, name)
