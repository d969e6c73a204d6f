"""The cores of ExecuTorch's `CortexMTargetConfig`, each with its variant of CMSIS-NN's kernels."""

from enum import StrEnum


class Isa(StrEnum):  # named as in `cmsis_nn.Backend`
    SCALAR = "SCALAR"
    DSP = "DSP"
    MVE = "MVE"


CORES = {
    **dict.fromkeys(("cortex-m0", "cortex-m0plus", "cortex-m3", "cortex-m23"), Isa.SCALAR),
    **dict.fromkeys(("cortex-m4", "cortex-m7", "cortex-m33", "cortex-m35p"), Isa.DSP),
    **dict.fromkeys(("cortex-m55", "cortex-m85"), Isa.MVE),
}
DEFAULT_CORE = "cortex-m55"  # the backend's own default
