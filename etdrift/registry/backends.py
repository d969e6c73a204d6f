"""What a backend declares."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

from etdrift.case import Target
from etdrift.registry.discovery import Registry, Spec


class Feature(Enum):
    FLOAT = auto()  # it takes a model that is not quantized
    DELEGATES = auto()  # a program without a delegate has tested nothing of it
    QUANTIZER = auto()  # it has one of its own, so a target may say `quantization`
    HALF = auto()  # it takes float16
    PARTITIONER_KEYWORDS = auto()  # a target may say `partitioner`
    QUANTIZER_OPTIONS = auto()  # its quantizer knows `skip` and `per_channel`
    DYNAMIC_QUANTIZATION = auto()
    INT16 = auto()
    CHANNELS_LAST = auto()  # it takes images in no other layout


@dataclass(frozen=True, kw_only=True)
class BackendSpec(Spec):
    kind = "backend"

    runner: str = "host"  # the entry point of the runner that its targets use by default
    features: Collection[Feature] = (Feature.FLOAT, Feature.DELEGATES)
    # Takes a target's options, and gives the keys that must change if some layers are to have int16.
    keys_for_int16: Callable[[dict[str, Any]], dict[str, Any]] | None = None
    checks_ir_validity: bool = True  # as its documented lowering does
    slow: bool = False  # its cases start first, until history knows how long they take
    doctor_target: str | None = None  # the built-in target that `etdrift doctor` tries
    optional: bool = True  # the doctor misses it only if a suite needs it
    extra: str | None = None  # the extra of the package executorch that installs its tools

    def has(self, feature: Feature) -> bool:
        return feature in self.features


BACKENDS = Registry("etdrift.backends", BackendSpec)


def backend_of(target: Target) -> BackendSpec:
    return BACKENDS[target.backend]


def checks_ir_validity(target: Target) -> bool:
    stated = target.check_ir_validity
    return backend_of(target).checks_ir_validity if stated is None else stated
