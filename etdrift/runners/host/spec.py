"""ExecuTorch's own runtime on this machine, through its Python bindings."""

from etdrift.registry.runners import HOST, Capability, RunnerSpec

SPEC = RunnerSpec(
    name=HOST,
    implementation="etdrift.runners.host.runner:HostRunner",
    backends=("portable", "xnnpack"),
    capabilities=(Capability.DYNAMIC_SHAPES, Capability.STATE, Capability.THREADS, Capability.LATENCY),
    script="host",
)
