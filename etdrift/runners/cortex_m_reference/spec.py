"""The Python versions that the Cortex-M backend has of its kernels."""

from etdrift.registry.runners import Capability, RunnerSpec

SPEC = RunnerSpec(
    name="cortex-m-reference",
    implementation="etdrift.runners.graph:GraphRunner",
    backends=("cortex-m",),
    capabilities=(Capability.STATE, Capability.WALKS_GRAPH),
    stands_in_for="CMSIS-NN's kernels did not run: the backend's Python versions stood in for them",
    script="cortex_m_reference",
)
