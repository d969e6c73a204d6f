"""What a worker measures for the pipeline, or for several checks. The checks turn these into findings."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from etdrift.compare.limits import Score
from etdrift.findings import FINER_CHECKS, SAFE_DEFAULTS, UNITS, Details, Finding, Kind
from etdrift.results import (
    BuildRow,
    FallbackRow,
    Figures,
    GenerationRow,
    Identity,
    LayerRow,
    NpuLayerRow,
    OperatorRow,
    OutputRow,
    PassRow,
    PredictionRow,
    TensorRow,
)
from etdrift.support.digests import digest
from etdrift.vocabulary import BuildStage, Stage

# The figures of a generation, each with the sign of a change for the worse.
WORSE = {name: UNITS[name] for name in ("kl", "perplexity", "top1_agreement", "first_departure")}


@dataclass(frozen=True)
class Loaded:
    identity: Identity
    causes: Mapping[str, str]


@dataclass(frozen=True)
class Comparison:
    """One tensor against its reference."""

    name: str
    score: Score
    form: str | None = None  # a diagnosis such as "it is scaled by 2", when it is over its limit
    method: str = "forward"
    sample: int = 0
    in_sequence: bool = False  # its sample is a step, and the steps before it left their state
    recomputed: bool = False  # it was over its limit against eager, and so was judged against float64

    @property
    def details(self) -> Details:
        score = self.score
        # Earlier releases had a looser rule in float64's place, so history must not blame a change.
        new_in = SAFE_DEFAULTS if self.recomputed else None
        figures: tuple[float, float | None, str]
        if flaw := score.flaw:
            figures, new_in = (flaw.value, flaw.limit, flaw.unit), new_in or FINER_CHECKS
        elif score.limit_db is None and score.steps is not None:
            figures = score.steps, score.limit_steps, "steps"
        else:
            figures = score.sqnr_db, score.limit_db, "dB"
        return Details(None, *figures, self.method, self.sample, new_in=new_in)

    def mismatch(self, stage: Stage, message: str, code: str | None = None, **details: Any) -> Finding:
        return Finding(Kind.MISMATCH, stage, message, code=code, details=replace(self.details, **details))

    def at(self, method: str, sample: int, in_sequence: bool = False) -> "Comparison":
        return replace(self, method=method, sample=sample, in_sequence=in_sequence)


def first_wrong(comparisons: Sequence[Comparison]) -> Comparison | None:
    """The first output that is wrong, at its worst sample; in a sequence, at the first step that is."""
    wrong = [each for each in comparisons if not each.score.passed]
    if wrong and wrong[0].in_sequence:
        return wrong[0]
    same = (each for each in wrong if (each.method, each.name) == (wrong[0].method, wrong[0].name))
    return min(same, key=lambda each: each.score.sqnr_db, default=None)


@dataclass(frozen=True)
class Rewrite:
    """A quantizer or a recipe changed what the float graph computes."""

    output: Comparison
    layer: str | None  # the first that differs


@dataclass(frozen=True)
class StageDigest:
    stage: BuildStage
    digest: str
    detail: str | None = None

    def row(self, attempt: int, hash_seed: int) -> BuildRow:
        return BuildRow(attempt, hash_seed, self.stage, self.digest, self.detail)


class Share(NamedTuple):
    """One part of a cost, such as a layer's share of the program's bytes."""

    name: str
    amount: float


@dataclass(frozen=True)
class Built:
    stages: tuple[StageDigest, ...]  # the last is the whole program's
    pte_bytes: int
    planned_bytes: int
    partitions: int
    operators: tuple[OperatorRow, ...]
    delegated_ops: int | None  # a shipped program does not say
    plan_faults: tuple[tuple[str, str], ...] = ()  # code and message
    misdeclared_outputs: tuple[str, ...] = ()
    sram_bytes: int | None = None
    sram_constant_bytes: int | None = None
    flash_bytes: int | None = None
    npu_cycles_estimated: int | None = None
    npu_layers: tuple[NpuLayerRow, ...] = ()
    npu_modes: tuple[tuple[str, str], ...] = ()  # each layer with the modes of its commands
    fallbacks: tuple[FallbackRow, ...] = ()
    memory: tuple[TensorRow, ...] = ()
    passes: tuple[PassRow, ...] = ()
    byte_shares: tuple[Share, ...] = ()
    sram_shares: tuple[Share, ...] = ()
    cpu_macs: int | None = None
    graph_cpu_ops: int | None = None
    dynamic: bool = False  # some input has a dynamic shape
    compiler_errors: tuple[str, ...] = ()  # printed by a compiler that ended well
    quantized: bool = True  # the graph that was lowered quantizes something

    @property
    def digest(self) -> str:
        return self.stages[-1].digest


class Slot(NamedTuple):
    """One output of one sample."""

    method: str
    sample: int
    output: str


@dataclass(frozen=True)
class Executed:
    runner: str
    passes: tuple[Mapping[Slot, str], ...]  # digests, for each time through the samples
    latency_ms: float | None = None
    counters: Mapping[str, int] = field(default_factory=dict)
    not_simulated: str | None = None  # why the TOSA ran in the simulator's place

    @property
    def output_digest(self) -> str:
        return digest(*self.passes[0].values())


@dataclass(frozen=True)
class Misplaced:
    method: str
    holds: Mapping[int, int]  # the output that each wrong position holds
    names: tuple[str, ...]


@dataclass(frozen=True)
class Metrics:
    figures: Figures  # only those of the metric are set
    predictions: tuple[PredictionRow, ...]


@dataclass(frozen=True)
class Outputs:
    rows: tuple[OutputRow, ...]
    comparisons: tuple[Comparison, ...]  # after misplaced outputs were put back
    misplaced: tuple[Misplaced, ...] = ()
    random: tuple[str, ...] = ()  # outputs that depend on random numbers, and have no reference
    lost_buffers: tuple[str, ...] = ()  # the runtime matches a reference that starts with these at zero
    frozen_buffers: tuple[str, ...] = ()  # the model writes to these, and its quantized graph does not
    strided_inputs: tuple[str, ...] = ()  # exported with a dim order that is not the contiguous one
    metrics: Metrics | None = None
    wrong_when_lowered: bool = False  # the lowered graph is wrong in torch already
    relaid_inputs: tuple[str, ...] = ()  # some sample has another dim order than the method declares
    written: tuple[Comparison, ...] = ()  # of the inputs that the model writes to
    not_finite: tuple[str, ...] = ()  # labels of the outputs whose reference has no finite value
    constant: tuple[str, ...] = ()  # and of those whose reference is one number throughout
    zero_inputs: bool = False  # every input of every sample is all zeros
    shared_buffers: tuple[str, ...] = ()  # one method writes to these, and another uses them
    has_calls: bool = False
    streams: tuple[str, ...] = ()  # the methods whose outputs are fed back
    rescaled_feedback: tuple[str, ...] = ()  # describes each quantized pair of those that has two scales
    generations: tuple[GenerationRow, ...] = ()
    wrapper_departure: Comparison | None = None  # of `generate`'s static cache, from the plain model

    @property
    def wrong(self) -> bool:
        return bool(self.misplaced or first_wrong((*self.comparisons, *self.written)))


@dataclass(frozen=True)
class TapMeasure:
    row: LayerRow
    local: Comparison | None  # None when the pair could not be compared
    fused: tuple[str, ...] = ()  # layers that the runtime computes together with this one
    upstream: tuple[int, ...] = ()  # positions of the taps that feed it
    wrong_when_lowered: bool = False
    hidden: tuple[str, ...] = ()  # layers inside it that have no tap, since one changes the outputs
    written: str | None = None  # the buffer or input that it goes into
    from_tosa: bool = False  # its tapped build ran on the reference model, in the simulator's place
    half_terms: int = 0  # how many terms it sums in float16, if that loses accuracy
    blank: bool = False  # its reference is constant, or has no finite value

    @property
    def failed(self) -> bool:
        return self.local is not None and not self.local.score.passed


def worst_figures(rows: Sequence[GenerationRow]) -> dict[str, float]:
    return {name: _figure(worst_prompt(rows, name), name) for name in WORSE}


def worst_prompt(rows: Sequence[GenerationRow], name: str) -> GenerationRow:
    return max(rows, key=lambda row: WORSE[name] * _figure(row, name))


def _figure(row: GenerationRow, name: str) -> float:
    """A text that never departs from eager's counts with all its tokens."""
    value: float | None = getattr(row, name)
    return row.tokens if value is None else value
