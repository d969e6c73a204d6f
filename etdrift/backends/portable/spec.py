"""ExecuTorch's portable kernels, with no delegate."""

from etdrift.registry.backends import BackendSpec, Feature

SPEC = BackendSpec(
    name="portable",
    implementation="etdrift.worker.builder.backend:PortableBackend",
    features=(Feature.FLOAT, Feature.HALF),
    doctor_target="portable",
    optional=False,
)
