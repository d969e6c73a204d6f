"""VGF, which Arm's model converter makes from TOSA, for GPUs."""

from dataclasses import replace

from etdrift.backends.tosa import spec as tosa

SPEC = replace(
    tosa.SPEC,
    name="vgf",
    implementation="etdrift.backends.vgf.lowering",
    runner="vgf",
    doctor_target="vgf-int",
    optional=True,
    extra="vgf",
    packages=("tosa-tools", "ai-ml-sdk-model-converter", "ai-ml-emulation-layer-for-vulkan"),
)
