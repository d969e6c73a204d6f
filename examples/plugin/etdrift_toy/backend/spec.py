from etdrift.plugin.spec import BackendSpec, Options


class ToyOptions(Options):
    fast_sigmoid: bool = False
    """Computes the sigmoid as a straight line between 0 and 1."""


SPEC = BackendSpec(
    name="toy",
    implementation="etdrift_toy.backend.lowering",
    options=ToyOptions,
    runner="toy-sim",
)
