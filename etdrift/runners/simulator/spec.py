"""Our own simulation of Ethos-U command streams."""

from etdrift.registry.runners import Capability, RunnerSpec

SPEC = RunnerSpec(
    name="ethos-u-sim",
    implementation="etdrift.runners.simulator.runner:SimulatorRunner",
    backends=("ethos-u",),
    capabilities=(Capability.STATE, Capability.DELEGATES_ONLY, Capability.SIMULATION),
    headline="Ethos-U in simulation",
)
