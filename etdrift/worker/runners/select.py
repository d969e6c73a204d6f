"""Which runner executes a target's programs."""

import pkgutil

from etdrift.case import Target
from etdrift.vocabulary import Backend
from etdrift.worker.runners.base import Build, Runner

_HOST = "host:HostRunner"
_TOSA_REFERENCE = "tosa_reference:TosaReferenceRunner"
_BY_BACKEND = {
    Backend.TOSA: _TOSA_REFERENCE,
    Backend.ETHOS_U: _TOSA_REFERENCE,
    Backend.VGF: "vgf:VgfRunner",
    Backend.CORTEX_M: "graph:CortexMReferenceRunner",
}


def runner_for(target: Target, build: Build | None = None) -> type[Runner]:
    name = _BY_BACKEND.get(target.backend, _HOST)
    if target.fvp:
        name = "fvp:FvpRunner"
    elif target.command:
        name = "command:CommandRunner"
    elif name == _TOSA_REFERENCE and build and not any(m.delegates for m in build.program.methods.values()):
        # With no TOSA in it, the reference runner would only compare torch with torch.
        name = _HOST
    runner: type[Runner] = pkgutil.resolve_name(f"etdrift.worker.runners.{name}")
    return runner
