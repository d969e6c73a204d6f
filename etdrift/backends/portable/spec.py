"""ExecuTorch's portable kernels, with no delegate."""

from etdrift.case import Target
from etdrift.registry.backends import BackendSpec, Feature

SPEC = BackendSpec(
    name="portable",
    implementation="etdrift.backends.portable.lowering",
    features=(Feature.FLOAT, Feature.HALF),
    doctor_target="portable",
    optional=False,
    rehearsals=(Target("float", "portable"),),
)
