"""XNNPACK, for CPUs."""

from etdrift.case import Quantization, Target
from etdrift.registry.backends import BackendSpec, Feature

SPEC = BackendSpec(
    name="xnnpack",
    implementation="etdrift.backends.xnnpack.lowering",
    features=(
        Feature.FLOAT,
        Feature.HALF,
        Feature.DELEGATES,
        Feature.PARTITIONER_KEYWORDS,
        Feature.QUANTIZER,
        Feature.QUANTIZER_OPTIONS,
        Feature.DYNAMIC_QUANTIZATION,
    ),
    doctor_target="xnnpack-int8",
    optional=False,
    set_precision="etdrift.backends.xnnpack.lowering:set_precision",
    validate="etdrift.backends.xnnpack.lowering:validate",
    arithmetic="etdrift.backends.xnnpack.arithmetic:xnnpack_arithmetic",
    failed_node=r"Failed to create [\w ]+ node (\d+)",
    shortcuts="etdrift.backends.xnnpack.shortcuts",
    rehearsals=(Target("float", "xnnpack"), Target("int8", "xnnpack", quantization=Quantization())),
)
