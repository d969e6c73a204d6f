"""XNNPACK, for CPUs."""

from etdrift.registry.backends import BackendSpec, Feature

SPEC = BackendSpec(
    name="xnnpack",
    implementation="etdrift.backends.xnnpack.lowering:XnnpackBackend",
    features=frozenset(Feature) - {Feature.INT16, Feature.CHANNELS_LAST},
    doctor_target="xnnpack-int8",
    optional=False,
)
