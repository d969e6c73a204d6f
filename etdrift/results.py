"""What one execution of a case gives. The fields of the rows are the columns of history's tables."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum
from pathlib import Path
from typing import Self

from etdrift.findings import Finding, FindingKey
from etdrift.vocabulary import BuildStage, LayerStatus, Outcome, Severity, Stage, Status


@dataclass(frozen=True)
class CheckRow:
    name: str  # a `CheckName`, or a plug-in's
    outcome: Outcome
    reason: str | None = None  # why it did not run, or what it left out
    requested: bool = True  # false when the suite switched it off

    @property
    def ran(self) -> bool:
        return self.outcome is not Outcome.NOT_RUN


@dataclass(frozen=True)
class OutputRow:
    method: str
    sample: int
    output: str
    dtype: str
    digest: str
    sqnr_db: float | None = None
    float_sqnr_db: float | None = None
    quantization_sqnr_db: float | None = None  # the reference against eager
    max_abs_err: float | None = None
    top1_agreement: float | None = None
    top5_agreement: float | None = None
    sample_name: str | None = None  # of its file


@dataclass(frozen=True)
class PredictionRow:
    """One labelled row of a classifier's scores. A class goes by its name, or else its index."""

    sample: int
    sample_name: str | None
    row_in_sample: int
    label: str
    eager: str | None
    quantized: str | None
    runtime: str | None


@dataclass(frozen=True)
class GenerationRow:
    """One prompt. The figures are means over its steps, with both sides fed eager's tokens."""

    prompt: int
    prompt_text: str
    tokens: int
    first_departure: int | None
    kl: float  # of the runtime from eager
    backend_kl: float  # of the runtime from the reference
    quantization_kl: float | None  # of the reference from eager
    top1_agreement: float
    perplexity: float  # the runtime's, of eager's text
    eager_perplexity: float
    eager_text: str
    runtime_text: str


@dataclass(frozen=True)
class LayerRow:
    """A tap, with the figures of its worst sample."""

    position: int
    layer: str
    op: str
    status: LayerStatus
    method: str = "forward"
    occurrence: int = 0  # tells apart the taps of one method, layer and op
    dtype: str | None = None
    shape: str | None = None
    digest: str | None = None  # of the runtime's values, over all samples
    sqnr_db: float | None = None
    local_sqnr_db: float | None = None
    float_sqnr_db: float | None = None
    local_steps: float | None = None  # quantized taps only
    limit_db: float | None = None
    limit_steps: float | None = None
    reason: str | None = None
    differing_share: float | None = None  # quantized taps only, over all samples
    bias_steps: float | None = None
    modules: tuple[str, ...] = ()  # every layer that it computes, its own last
    added_noise: float | None = None  # against eager: its relative noise power, less that of what feeds it


@dataclass(frozen=True)
class BuildRow:
    attempt: int  # from 1
    hash_seed: int
    stage: BuildStage
    digest: str
    detail: str | None = None  # short text to show side by side, such as the order of partitions


@dataclass(frozen=True)
class StoredBuild:
    """What a case's last run built, for this run to compare its one build with."""

    hash_seed: int  # for this run's build
    setup_digest: str
    stage_digests: tuple[str, ...]
    output_digest: str | None
    layers_matched: int


@dataclass(frozen=True)
class OperatorRow:
    op: str
    delegated: int
    cpu: int


@dataclass(frozen=True)
class FallbackRow:
    """An operator of one layer that the backend left on the CPU."""

    method: str
    layer: str
    op: str
    reason: str
    remedy: str
    calls: int


@dataclass(frozen=True)
class TensorRow:
    """A tensor in one of the program's planned arenas."""

    method: str
    layer: str  # that writes it
    shape: str  # with its dtype
    bytes: int
    arena: int
    offset_bytes: int
    first_instruction: int
    last_instruction: int
    at_peak: bool = False  # it is live when the most bytes are


@dataclass(frozen=True)
class PassRow:
    """One of the target's own passes."""

    name: str
    changed: bool  # the operators of the graph, or their arguments


@dataclass(frozen=True)
class NpuLayerRow:
    """Vela's estimate for the operators of one module."""

    layer: str
    op: str
    npu_cycles_estimated: int
    sram_bytes: int | None = None
    macs: int | None = None
    mac_use: float | None = None  # the share of the NPU's multiply-adds that its cycles use


@dataclass(frozen=True)
class IoRow:
    """An input or output that the program has quantized."""

    method: str
    direction: str  # input or output
    name: str
    dtype: str
    scale: float
    zero_point: int


@dataclass(frozen=True)
class Identity:
    """The digests of the model that go into a series' identity."""

    weights_digest: str
    inputs_digest: str
    calibration_digest: str
    code_digest: str


class Shortcuts(StrEnum):
    """How a case was built. A plain build has nothing of torch or ExecuTorch patched, and shares nothing."""

    ON = "on"
    CONFIRMED = "confirmed"  # on, and a plain build gave the same bytes
    OFF = "off"
    DIFFERED = "differed"  # they gave other bytes, so this is the result of a plain build


@dataclass(frozen=True)
class Figures:
    """A case's own columns. What was not measured is None."""

    runner: str | None = None  # set only once it has executed the program
    pte_digest: str | None = None
    pte_bytes: int | None = None
    output_digest: str | None = None
    layers_matched: int = 0
    partitions: int | None = None
    delegated_ops: int | None = None
    cpu_ops: int | None = None
    cpu_macs: int | None = None
    graph_cpu_ops: int | None = None  # before emitting, which is what 0.1 recorded as `cpu_ops`
    planned_bytes: int | None = None
    sram_bytes: int | None = None
    sram_constant_bytes: int | None = None  # the part of it that 0.2 left out: weights in `Sram_Only`
    flash_bytes: int | None = None
    npu_cycles: int | None = None
    npu_cycles_estimated: int | None = None
    memory_mode: str | None = None
    latency_ms: float | None = None
    metric_name: str | None = None
    metric_eager: float | None = None
    metric_quantized: float | None = None
    metric_runtime: float | None = None
    metric_samples: int | None = None  # how many rows of outputs it scored
    metric_chance: float | None = None  # what a user's metric gives for eager's outputs, shuffled
    # Each of these four is that of the prompt on which it is worst.
    kl: float | None = None
    perplexity: float | None = None
    top1_agreement: float | None = None
    first_departure: int | None = None  # the count of tokens, when none departs
    shortcuts: Shortcuts | None = None


@dataclass(frozen=True)
class ToolchainFacts:
    """What a toolchain really holds."""

    name: str
    python: Path
    python_version: str
    packages: Mapping[str, str]  # versions, by normalized name
    commit: str | None = None  # of a source checkout of ExecuTorch
    changes_digest: str | None = None  # of that checkout's uncommitted changes
    folders: tuple[Path, ...] = ()  # of the package executorch
    other_folders: tuple[Path, ...] = ()  # of the quantizer and of Vela


@dataclass(frozen=True)
class MachineFacts:
    host: str
    cpu_model: str
    cpu_flags: str


@dataclass(frozen=True)
class CaseResult:
    toolchain: ToolchainFacts | None  # None when it could not be set up
    machine: MachineFacts
    identity: Identity | None = None  # None when the model did not load
    skip_reason: str | None = None
    figures: Figures = Figures()
    findings: tuple[Finding, ...] = ()
    # The checks that got to their end, each with what it left out. `check_rows` gives their rows.
    checks_done: Mapping[str, str | None] = field(default_factory=dict)
    # Failures that a second try, in fresh processes, did not share with the first.
    flaky: frozenset[FindingKey] = frozenset()
    # The stages that ended. A known failure of any other stage was not seen to be fixed.
    stages_done: frozenset[Stage] = frozenset()
    outputs: tuple[OutputRow, ...] = ()
    predictions: tuple[PredictionRow, ...] = ()
    generations: tuple[GenerationRow, ...] = ()
    layers: tuple[LayerRow, ...] = ()
    builds: tuple[BuildRow, ...] = ()
    operators: tuple[OperatorRow, ...] = ()
    npu_layers: tuple[NpuLayerRow, ...] = ()
    npu_modes: tuple[tuple[str, str], ...] = ()  # each layer with the modes of its commands
    fallbacks: tuple[FallbackRow, ...] = ()
    memory: tuple[TensorRow, ...] = ()
    passes: tuple[PassRow, ...] = ()
    io: tuple[IoRow, ...] = ()
    counters: Mapping[str, int] = field(default_factory=dict)  # a runner's PMU and memory figures
    seconds: Mapping[str, float] = field(default_factory=dict)  # by step
    # Digests and versions that explain a change, by name: "pass passes.py:fold", "runner ELF".
    causes: Mapping[str, str] = field(default_factory=dict)
    # By file name: log.txt, program.pte, program.ptd, tensors.npz. Bytes when they crossed machines.
    artifacts: Mapping[str, Path | bytes] = field(default_factory=dict)
    fingerprint: str | None = None  # of all that could change the result; None when that is in doubt
    setup_digest: str | None = None  # of what was known of the case before it started
    unchanged: bool = False  # its fingerprint is that of its last run, so it was not run again
    # Of the program's files. Empty when the build failed, and None when it timed out or did not start.
    build_digest: str | None = None
    audited: bool = False  # it has been compared with a plain build

    def built_with(self, shortcuts: Shortcuts) -> Self:
        return replace(self, figures=replace(self.figures, shortcuts=shortcuts))

    @property
    def failures(self) -> tuple[Finding, ...]:
        return tuple(finding for finding in self.findings if finding.severity is Severity.FAILURE)

    @property
    def status(self) -> Status:
        """Before history adds its own findings."""
        if any(finding.kind.traits.unfinished for finding in self.failures):
            return Status.ERROR
        if self.failures:
            return Status.FAIL
        if self.figures.runner is None:
            return Status.SKIPPED if self.skip_reason else Status.ERROR
        return Status.PASS
