from etdrift.plugin.spec import Options, RunnerSpec


class SimulatorOptions(Options):
    trace: bool = False
    """Writes each command into the case's log."""


SPEC = RunnerSpec(
    name="toy-sim",
    implementation="etdrift_toy.runner.runner:ToyRunner",
    options=SimulatorOptions,
    backends=["toy"],
)
