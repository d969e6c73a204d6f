"""Backends by name. Each is imported on first use, since Arm's take seconds."""

import pkgutil

from etdrift.vocabulary import Backend
from etdrift.worker.builder.backend import PortableBackend

_CLASSES = {
    Backend.PORTABLE: "worker.builder.backend:PortableBackend",
    Backend.XNNPACK: "backends.xnnpack.lowering:XnnpackBackend",
    Backend.TOSA: "backends.tosa.lowering:TosaBackend",
    Backend.ETHOS_U: "backends.tosa.lowering:EthosUBackend",
    Backend.VGF: "backends.tosa.lowering:VgfBackend",
    Backend.CORTEX_M: "backends.cortex_m.lowering:CortexMBackend",
}


def backend_class(backend: Backend) -> type[PortableBackend]:
    found: type[PortableBackend] = pkgutil.resolve_name(f"etdrift.{_CLASSES[backend]}")
    return found
