"""Arm's reference model of TOSA."""

from etdrift.registry.runners import Capability, RunnerSpec

SPEC = RunnerSpec(
    name="tosa-reference",
    implementation="etdrift.runners.tosa_reference.runner:TosaReferenceRunner",
    backends=("tosa", "ethos-u"),
    capabilities=(
        Capability.STATE,
        Capability.DELEGATES_ONLY,
        Capability.WALKS_GRAPH,
        Capability.SPECIFICATION,
    ),
    stands_in_for="Vela's command stream did not run: the TOSA reference model stood in for it",
    script="tosa_reference",
)
