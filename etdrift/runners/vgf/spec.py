"""VGF in the host runtime, through Arm's emulation layer on Vulkan."""

from etdrift.registry.runners import HOST, Capability, RunnerSpec

SPEC = RunnerSpec(
    name=HOST,  # to its users, it is the host runtime
    implementation="etdrift.runners.vgf.runner:VgfRunner",
    backends=("vgf",),
    capabilities=(Capability.STATE, Capability.THREADS, Capability.LATENCY),
    script="vgf",
    environment="etdrift.runners.vgf.vulkan:vulkan_environment",
)
