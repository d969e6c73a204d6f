"""Backends by name. Each is imported on first use, since Arm's take seconds."""

import pkgutil

from etdrift.vocabulary import Backend
from etdrift.worker.builder.backends.base import PortableBackend

_CLASSES = {
    Backend.PORTABLE: "base:PortableBackend",
    Backend.XNNPACK: "xnnpack:XnnpackBackend",
    Backend.TOSA: "arm:TosaBackend",
    Backend.ETHOS_U: "arm:EthosUBackend",
    Backend.VGF: "arm:VgfBackend",
    Backend.CORTEX_M: "cortex_m:CortexMBackend",
}


def backend_class(backend: Backend) -> type[PortableBackend]:
    found: type[PortableBackend] = pkgutil.resolve_name(
        f"etdrift.worker.builder.backends.{_CLASSES[backend]}"
    )
    return found
