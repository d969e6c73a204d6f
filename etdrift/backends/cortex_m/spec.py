"""Cortex-M, which has no delegate: passes replace operators with CMSIS-NN's."""

from etdrift.registry.backends import BackendSpec, Feature

SPEC = BackendSpec(
    name="cortex-m",
    implementation="etdrift.backends.cortex_m.lowering:CortexMBackend",
    runner="cortex-m-reference",
    features=(Feature.QUANTIZER, Feature.CHANNELS_LAST),
    checks_ir_validity=False,  # as in Arm's compiler script and tutorials
    slow=True,
    doctor_target="cortex-m55",
)
