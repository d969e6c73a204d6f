"""TOSA, the operator set from which Arm's other backends compile."""

import re
from collections.abc import Iterator
from typing import Any

from etdrift.case import Quantization, Target
from etdrift.registry.backends import BackendSpec, Feature
from etdrift.registry.discovery import Conflict
from etdrift.suite.fields import Section, Text

_TOSA_SPEC = re.compile(r"TOSA-\d+\.\d+(\.\d+)?(\+\w+)+")


class Keys(Section):
    tosa_spec: Text | None = None
    """TOSA and VGF: the profile and its extensions, such as `TOSA-1.0+INT+int16`."""


def _rules(target: Any) -> Iterator[Conflict]:
    spec = target.tosa_spec or ""
    parts = spec.lower().split("+")
    if not _TOSA_SPEC.fullmatch(spec) or not {"int", "fp"} & set(parts):
        yield "tosa_spec", f"{target.name} needs a tosa_spec such as TOSA-1.0+FP or TOSA-1.0+INT"
    elif target.quantize:
        return
    elif not target.quantization:
        if "fp" not in parts:
            yield "tosa_spec", f"{spec} has no floats; add +FP, or `quantization: {{}}`"
    elif "int" not in parts:
        yield "quantization", f"{spec} has no integers; extend {target.backend}-int"
    elif target.quantization.has_int16 and "int16" not in parts:
        yield "quantization", f"int16 activations need `tosa_spec: {spec}+int16`"


def with_int16(options: dict[str, Any]) -> dict[str, Any]:
    spec = options["tosa_spec"]
    return {"tosa_spec": spec if "int16" in spec.lower() else f"{spec}+int16"}


SPEC = BackendSpec(
    name="tosa",
    implementation="etdrift.backends.tosa.lowering",
    keys=Keys,
    rules=_rules,
    runner="tosa-reference",
    features=(
        Feature.FLOAT,
        Feature.HALF,
        Feature.DELEGATES,
        Feature.PARTITIONER_KEYWORDS,
        Feature.QUANTIZER,
        Feature.QUANTIZER_OPTIONS,
        Feature.INT16,
    ),
    keys_for_int16=with_int16,
    checks_ir_validity=False,  # as in Arm's compiler script and tutorials
    slow=True,
    doctor_target="tosa-int",
    optional=False,
    extra="ethos-u",
    packages=("tosa-tools",),
    set_precision="etdrift.backends.tosa.lowering:set_precision",
    arithmetic="etdrift.backends.tosa.arithmetic:arm_arithmetic",
    delegate_segments=False,  # as in Arm's compiler script: a bare-metal runner reads the program in place
    # For Ethos-U and VGF too, since Vela and the VGF converter keep no caches that are worth their time.
    rehearsals=(
        Target("float", "tosa", options={"tosa_spec": "TOSA-1.0+FP"}),
        Target("int8", "tosa", options={"tosa_spec": "TOSA-1.0+INT"}, quantization=Quantization()),
    ),
)
