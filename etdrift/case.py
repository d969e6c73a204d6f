"""A case, fully resolved: everything that a worker needs to know, with absolute paths.

History stores cases as JSON, so a field that is added later needs a default.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, Final, Literal, NamedTuple, Self

from etdrift.findings import UNITS, FindingKey, Kind
from etdrift.vocabulary import Check, Stage

# The module through which workers reach what a caller of the library holds in memory.
IN_MEMORY = "etdrift_in_memory"
# A limit that follows from the metric and the number of samples: see `compare.limits.allowed_fall`.
Auto = Literal["auto"]
AUTO: Final = "auto"


@dataclass(frozen=True)
class CodeRef:
    """A name in a Python file or in an importable module."""

    location: str  # an absolute path that ends in .py, or a dotted module name
    name: str

    @property
    def is_file(self) -> bool:
        return self.location.endswith(".py")

    def __str__(self) -> str:
        return f"{Path(self.location).name}:{self.name}" if self.name else Path(self.location).name


@dataclass(frozen=True)
class Source:
    kind: str  # the name of a `SourceSpec`
    location: str  # as in CodeRef; a .pt2 file's path; or the model's name in the zoo or the hub
    name: str = ""  # for code: the factory or class; empty for a file with `ModelUnderTest`


@dataclass(frozen=True)
class Generate:
    prompts: tuple[str, ...] | Path = ()  # or a file with one on each line
    tokens: int = 32


@dataclass(frozen=True)
class ModelSpec:
    name: str
    source: Source
    options: Mapping[str, Any] = field(default_factory=dict)  # keyword arguments of the source
    inputs: Path | None = None
    calibration: Path | None = None
    preprocess: CodeRef | None = None
    labels: Path | None = None
    metric: CodeRef | None = None
    program: Path | None = None
    program_data: Path | None = None  # the program's .ptd
    tags: tuple[str, ...] = ()
    classes: tuple[str, ...] | Path = ()  # names in the order of the scores, or a file of them
    strict: bool = False  # export through Dynamo
    generate: Generate | None = None
    feedback: Mapping[str, str] = field(default_factory=dict)  # by input: the output that it gets
    half: int | None = None  # for advice: which half of the samples to keep, if they can be split


@dataclass(frozen=True)
class Quantization:
    """Options of a backend's own quantizer."""

    activations: Literal["int8", "int16"] = "int8"
    dynamic: bool = False
    per_channel: bool = True
    skip: tuple[str, ...] = ()  # globs over the layers that stay in float
    int16: tuple[str, ...] = ()  # and over those with 16-bit activations
    # With a `group_size`, torchao's `quantize_` takes the quantizer's place, as in `export_llm`.
    group_size: int | None = None  # of the weights that share a scale; 0 is a whole channel
    weights: Literal["int8", "int4"] = "int8"
    embeddings: Literal["int8", "int4"] | None = None
    equalize: bool = False  # see `worker.equalizing`
    correct_bias: bool = False  # see `worker.builder.bias_correction`


@dataclass(frozen=True)
class Launch:
    """How the native runner is started on one machine."""

    command: tuple[str, ...]
    causes: Mapping[str, str]


@dataclass(frozen=True)
class Target:
    """A model's own `quantize` is already folded in: `none` leaves neither quantization nor recipe."""

    name: str
    backend: str
    half: bool = False  # cast the model and its inputs to float16
    quantization: Quantization | None = None
    quantize: CodeRef | None = None  # takes the place of `quantization`
    io: Literal["float", "int8"] = "float"
    passes: tuple[CodeRef, ...] = ()
    partitioner: Mapping[str, Any] = field(default_factory=dict)  # its keyword arguments
    lower: CodeRef | None = None
    initialize_buffers: bool = False
    check_ir_validity: bool | None = None  # unless set, as the backend's documented lowering has it
    # The keys that its backend and its runner declare, with their defaults, as JSON holds them.
    options: Mapping[str, Any] = field(default_factory=dict)
    runner: str | None = None  # as the user named it; see `registry.runners.runner_of`
    cpu: str | None = None  # one of `support.cores.CORES`
    group: str | None = None  # the suite's target, when this is one of its several cores
    runtime: str | None = None  # the release that executes the program, in the toolchain's place
    launch: Launch | None = None  # only on the way to a worker: see `Workers.equipped`
    # Digest of the options as the user wrote them, so that etdrift's own defaults start no new series.
    identity: str = ""

    @property
    def has_grouped_weights(self) -> bool:
        return self.quantization is not None and self.quantization.group_size is not None


@dataclass(frozen=True)
class ToolchainSpec:
    """`current` has neither a release nor a Python of its own."""

    name: str = "current"
    release: str | None = None
    python: Path | None = None
    requires: tuple[str, ...] = ()


@dataclass(frozen=True)
class LayerTolerances:
    pattern: str  # a glob over module paths
    local_sqnr_db: float | None = None
    local_steps: float | None = None


@dataclass(frozen=True)
class Tolerances:
    """What the user set. A limit that is unset depends on the dtype: see `compare.limits`."""

    local_sqnr_db: float | None = None
    local_steps: float | None = None
    output_sqnr_db: float | None = None
    export_sqnr_db: float | None = None
    layers: tuple[LayerTolerances, ...] = ()  # a later match overrides an earlier one


@dataclass(frozen=True)
class Limits:
    """Budgets. `float_sqnr_db` and `metric` are lower bounds, the rest upper bounds."""

    sram_bytes: int | None = None
    pte_bytes: int | None = None
    cpu_ops: int | None = None
    npu_cycles: int | None = None
    float_sqnr_db: float | None = None
    metric: float | None = None
    metric_drop: float | Auto | None = AUTO  # from the eager model to the runtime
    # Of generations, on the worst prompt. The last two are lower bounds.
    kl: float | None = None
    perplexity: float | None = None
    top1_agreement: float | None = None
    first_departure: int | None = None


@dataclass(frozen=True)
class DriftLimits:
    """How far a case may fall behind its previous run or its baseline. None never fails."""

    sqnr_db: float | None = 3.0  # twice the noise power
    cpu_ops: int | None = 0
    # Five percent is above what padding and metadata move, and below what a lost optimization costs.
    pte_bytes_percent: float | None = 5.0
    planned_bytes_percent: float | None = 5.0
    npu_cycles_percent: float | None = 5.0
    metric: float | Auto | None = AUTO
    latency_percent: float | None = None  # timings depend on the machine's load
    kl_percent: float | None = 100.0  # as 3 dB are
    perplexity_percent: float | None = None
    top1_agreement: float | None = None
    first_departure: int | None = None


@dataclass(frozen=True)
class Determinism:
    builds: int = 2
    repeats: int = 2  # executions of each sample on one loaded method


@dataclass(frozen=True)
class Bound:
    """The worst figure that a failure may have."""

    value: float
    unit: str  # as in `Details`

    def __str__(self) -> str:
        return f"{self.value:.15g} {self.unit}"

    @classmethod
    def parse(cls, text: str) -> Self:
        number, unit = text.split()
        return cls(float(number), unit)

    def holds(self, value: float | None, unit: str | None) -> bool:
        if unit != self.unit:
            # A share of values that round the wrong way is measured only within the limit in steps.
            return (unit, self.unit) == ("share", "steps")
        if value is None:
            return False
        sign = UNITS[self.unit]
        return round(math.inf if math.isnan(value) else sign * value, 12) <= round(sign * self.value, 12)


@dataclass(frozen=True)
class Expected:
    """A known failure of this case. What is unset matches any. See `analysis.expectations`."""

    kind: Kind
    reason: str
    stage: Stage | None = None
    layer: str | None = None
    code: str | None = None
    bound: Bound | None = None

    def covers(self, key: FindingKey) -> bool:
        in_stage = self.stage in (None, key.stage, key.identity.stage)
        by_glob = bool(self.layer and key.layer and fnmatchcase(key.layer, self.layer))
        in_layer = by_glob or self.layer in (None, key.layer)
        return self.kind is key.kind and in_stage and in_layer and self.code in (None, key.code)


class CaseKey(NamedTuple):
    model: str
    target: str
    toolchain: str

    def __str__(self) -> str:
        return " / ".join(self[:2] if self.toolchain == "current" else self)


@dataclass(frozen=True)
class Case:
    suite: str
    folder: Path  # of the suite file; modules in it can be imported
    model: ModelSpec
    target: Target
    toolchain: ToolchainSpec = ToolchainSpec()
    checks: frozenset[str] = frozenset(Check)
    tolerances: Tolerances = Tolerances()
    limits: Limits = Limits()
    drift: DriftLimits = DriftLimits()
    determinism: Determinism = Determinism()
    expected: tuple[Expected, ...] = ()
    timeout: float = 600  # seconds per stage
    tap_budget_bytes: int = 512 * 2**20  # of tapped tensors in one build
    shortcuts: bool = True  # see `worker.process.shortcuts`
    allow_idle_target: bool = False  # it may delegate nothing, or quantize nothing
    # The sections of plug-ins' checks, by name. They hold only the keys that the suite sets.
    check_options: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)

    @property
    def key(self) -> CaseKey:
        return CaseKey(self.model.name, self.target.name, self.toolchain.name)
