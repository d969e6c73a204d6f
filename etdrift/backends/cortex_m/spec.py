"""Cortex-M, which has no delegate: passes replace operators with CMSIS-NN's."""

import re
from typing import Annotated

from pydantic import BeforeValidator, Field

from etdrift.backends.cortex_m.cores import CORES
from etdrift.case import Quantization, Target
from etdrift.registry.backends import BackendSpec, Feature
from etdrift.suite.fields import Section, one_of


def _release(value: object) -> str:
    if not (found := re.fullmatch(r"v?([0-9]{1,3}\.[0-9]{1,3}\.[0-9]{1,3})", str(value))):
        raise ValueError("must be a release of three numbers, such as 8.0.0")
    return found[1]


class Keys(Section):
    core: Annotated[str, one_of(CORES), Field(json_schema_extra={"enum": [*CORES]})] | None = None
    """Cortex-M: the core that the program is lowered for and checked against. By default, `cortex-m55`."""
    cmsis_nn: Annotated[str, BeforeValidator(_release)] | None = None
    """Cortex-M: the release of CMSIS-NN in the firmware, such as `8.0.0`. Faults that it has fixed are not
    reported."""


SPEC = BackendSpec(
    name="cortex-m",
    implementation="etdrift.backends.cortex_m.lowering",
    keys=Keys,
    outside_series=("cmsis_nn",),
    runner="cortex-m-reference",
    # Its convolutions and pools take no other layout than channels_last.
    features=(Feature.QUANTIZER, Feature.CHANNELS_LAST, Feature.CMSIS_NN),
    checks_ir_validity=False,  # as in Arm's compiler script and tutorials
    slow=True,
    doctor_target="cortex-m55",
    delegate_segments=False,  # a bare-metal runner reads the program in place
    rehearsals=(Target("int8", "cortex-m", quantization=Quantization()),),
)
