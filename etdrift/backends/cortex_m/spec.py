"""Cortex-M, which has no delegate: passes replace operators with CMSIS-NN's."""

from etdrift.case import Quantization, Target
from etdrift.registry.backends import BackendSpec, Feature

SPEC = BackendSpec(
    name="cortex-m",
    implementation="etdrift.backends.cortex_m.lowering",
    runner="cortex-m-reference",
    features=(Feature.QUANTIZER, Feature.CHANNELS_LAST),  # its convolutions and pools take no other layout
    checks_ir_validity=False,  # as in Arm's compiler script and tutorials
    slow=True,
    doctor_target="cortex-m55",
    delegate_segments=False,  # a bare-metal runner reads the program in place
    rehearsals=(Target("int8", "cortex-m", quantization=Quantization()),),
)
