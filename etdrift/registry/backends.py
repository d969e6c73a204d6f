"""What a backend declares."""

import copy
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import asdict, dataclass, field
from enum import Enum, auto
from pathlib import Path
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
    CMSIS_NN = auto()  # its programs call the kernels of that library


@dataclass(frozen=True, kw_only=True)
class BackendSpec(Spec):
    """Its `implementation` is a module of plain functions, in which `target` is what `lowering_keys` gives:

    - `to_edge(programs, passes, target)` takes exported programs by method, and gives an EdgeProgramManager.
    - `quantizer(target)` gives a PT2E quantizer. Only a backend with `Feature.QUANTIZER` needs it.
    """

    kind = "backend"

    runner: str = "host"  # the entry point of the runner that its targets use by default
    features: Collection[Feature] = (Feature.FLOAT, Feature.DELEGATES)
    checks_ir_validity: bool = True  # as its documented lowering does
    slow: bool = False  # its cases start first, until history knows how long they take
    doctor_target: str | None = None  # the built-in target that `etdrift doctor` tries
    optional: bool = True  # the doctor misses it only if a suite needs it
    extra: str | None = None  # the extra of the package executorch that installs its tools
    packages: tuple[str, ...] = ()  # those tools, whose versions a bug report lists

    # The rest is for built-in backends, and is no public interface.
    # Takes a target's options, and gives the keys that must change if some layers are to have int16.
    keys_for_int16: Callable[[dict[str, Any]], dict[str, Any]] | None = None
    set_precision: str | None = None  # module:function that tells its quantizer of `skip` and `int16`
    validate: str | None = None  # module:function that refuses keys which only the toolchain can judge
    arithmetic: str | None = None  # module:function, from a quantized graph to its `Arithmetic`
    failed_node: str | None = None  # a regular expression for the debug handle in its runtime's errors
    delegate_segments: bool = True  # `extract_delegate_segments` of `to_executorch`
    npu_compiler: str | None = None  # its name. It estimates flash and cycles
    compiler_report: str | None = None  # module:function that writes a bug report for that compiler
    path_labels: Mapping[str, str] = field(default_factory=dict)  # the names of its `paths` as causes
    rehearsals: tuple[Target, ...] = ()  # a fork server lowers a tiny model for one, to fill its caches
    shortcuts: str | None = None  # a module of speed-ups, like those of `worker.process.shortcuts`

    def has(self, feature: Feature) -> bool:
        return feature in self.features


BACKENDS = Registry("etdrift.backends", BackendSpec)


def backend_of(target: Target) -> BackendSpec:
    return BACKENDS[target.backend]


def checks_ir_validity(target: Target) -> bool:
    stated = target.check_ir_validity
    return backend_of(target).checks_ir_validity if stated is None else stated


def lowering_keys(target: Target) -> dict[str, Any]:
    """What a backend's functions get as `target`: its keys as a suite has them, with their defaults."""
    backend = backend_of(target)
    keys = {key: copy.deepcopy(value) for key, value in target.options.items() if key in backend.key_names}
    if backend.has(Feature.QUANTIZER):
        keys["quantization"] = None
        if options := target.quantization:
            keys["quantization"] = asdict(options) | {"skip": [*options.skip], "int16": [*options.int16]}
    if backend.has(Feature.PARTITIONER_KEYWORDS):
        keys["partitioner"] = dict(target.partitioner)
    return keys | {"check_ir_validity": checks_ir_validity(target)}


def named_files(spec: Spec, target: Target) -> Iterator[tuple[str, Path]]:
    """The files that a target names under the spec's keys, each with its key as `key` or `section.key`."""
    for dotted in spec.paths:
        section, _, key = dotted.rpartition(".")
        value = (target.options.get(section, {}) if section else target.options).get(key)
        if value and Path(value).is_absolute() and Path(value).is_file():
            yield dotted, Path(value)
