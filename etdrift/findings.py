"""The kinds of finding, and what a finding carries. Other code asks for a kind's traits, not its name."""

import json
import math
from dataclasses import dataclass, fields, replace
from enum import StrEnum
from typing import Any, NamedTuple, Self

from etdrift.vocabulary import CheckName, Severity, Stage

AT_THE_BOUNDS, PAST_THE_BOUNDS = "at the bounds", "past the bounds"
VELA = "vela"
COMMAND_STREAM = "command stream"  # it differs from its TOSA, through a fault of Vela or of the simulator
GUARDS = "guarded memory"  # the code of what only the native runner can see
IN_THE_TOSA = "tosa"  # the code of a mismatch that the specification's own model shows
FEEDBACK = "feedback"  # the code of what is found about a state that is fed back
FINER_CHECKS = "0.2.0"  # the release that began to judge rounding, slices, state and empty checks
SAFE_DEFAULTS = "0.3.0"  # the release that began to judge by float64, and to fail what went unchecked
REWRITE = "rewrite"  # the code of a quantizer's or a recipe's change to the float function
STATIC_CACHE = "static cache"  # the code of a wrapper of `generate` that is not the plain model
LOST = "lost "  # begins the code of a check that ran before, and now cannot
NO_DELEGATE, NOTHING_QUANTIZED = "no delegate", "nothing quantized"
# The codes of a target that did nothing, each with its check.
IDLE_TARGET = {NO_DELEGATE: CheckName.DELEGATION, NOTHING_QUANTIZED: CheckName.QUANTIZATION}
# The units of a failure's figure, each with the sign of a change for the worse.
UNITS = {
    **dict.fromkeys(("dB", "float_sqnr_db", "metric", "top1_agreement", "first_departure"), -1),
    **dict.fromkeys(("steps", "share", "metric_drop", "kl", "perplexity", "cpu_ops", "latency_ms"), 1),
    **dict.fromkeys(("pte_bytes", "planned_bytes", "sram_bytes", "npu_cycles", "npu_cycles_estimated"), 1),
}


class Scenario(StrEnum):
    """What a reproducer does to show a failure."""

    FINISHES = "finishes"
    EXPORT = "export"  # the exported graph against eager
    REWRITE = "rewrite"  # the quantizer's graph, still in float, against eager
    OUTPUTS = "outputs"
    BOUNDS = "bounds"
    PLAN = "plan"
    REPEATS = "repeats"
    THREADS = "threads"
    PROCESSES = "processes"
    BUILDS = "builds"


@dataclass(frozen=True)
class KindTraits:
    check: CheckName | None = None  # which raises it; None where that varies
    scenario: Scenario | None = None  # None has no reproducer
    unfinished: bool = False  # it makes the case an error
    wrong_values: bool = False
    unsteady: bool = False  # it shows by chance, so one run without it does not prove it fixed
    retried: bool = True  # a new one gets a second try in fresh processes

    @property
    def from_history(self) -> bool:
        return self.check is CheckName.DRIFT


class Kind(StrEnum):
    """The kinds of finding, the gravest first."""

    traits: KindTraits

    def __new__(cls, value: str, traits: KindTraits | None = None) -> Self:
        kind = str.__new__(cls, value)
        kind._value_, kind.traits = value, traits or KindTraits()
        return kind

    CRASH = "crash", KindTraits(None, Scenario.FINISHES, unfinished=True)
    ERROR = "error", KindTraits(None, Scenario.FINISHES, unfinished=True)
    TIMEOUT = "timeout", KindTraits(None, Scenario.FINISHES, unfinished=True)
    OUTPUT_ORDER = "output_order", KindTraits(CheckName.OUTPUTS, Scenario.OUTPUTS, wrong_values=True)
    MISMATCH = "mismatch", KindTraits(CheckName.OUTPUTS, Scenario.OUTPUTS, wrong_values=True)
    BUFFER_OVERFLOW = "buffer_overflow", KindTraits(CheckName.BOUNDS, Scenario.PLAN)
    UNINITIALIZED_READ = "uninitialized_read", KindTraits(CheckName.BOUNDS)
    INPUT_WRITTEN = "input_written", KindTraits(CheckName.BOUNDS)
    NONDETERMINISTIC_RUN = (
        "nondeterministic_run",
        KindTraits(CheckName.DETERMINISM, Scenario.PROCESSES, unsteady=True),
    )
    NONDETERMINISTIC_BUILD = (
        "nondeterministic_build",
        KindTraits(CheckName.DETERMINISM, Scenario.BUILDS, unsteady=True),
    )
    CHECK_FAILED = "check_failed", KindTraits()  # a check's own rule. Its code is `check` or `check/code`
    # It gets no second try: a figure that varies between tries is for the determinism check to find.
    OVER_BUDGET = "over_budget", KindTraits(CheckName.LIMITS, retried=False)
    DRIFT = "drift", KindTraits(CheckName.DRIFT)
    DELEGATION_LOSS = "delegation_loss", KindTraits(CheckName.DRIFT)
    COST_INCREASE = "cost_increase", KindTraits(CheckName.DRIFT)
    PRECISION_LOSS = "precision_loss", KindTraits()  # only ever a notice
    UNCHECKED = "unchecked", KindTraits()


_CHECKS = frozenset(CheckName)
_STORED_AS = {"reported": "told"}  # the fields of `Details` that have another key in its JSON
# These codes have another scenario than their kind's.
_SCENARIOS = {
    AT_THE_BOUNDS: Scenario.BOUNDS,
    PAST_THE_BOUNDS: Scenario.BOUNDS,
    "repeat": Scenario.REPEATS,
    "thread count": Scenario.THREADS,
    REWRITE: Scenario.REWRITE,
    GUARDS: None,
    FEEDBACK: None,
    STATIC_CACHE: None,
    "inputs": None,
    "calls": None,
    "written input": None,
}


class FindingKey(NamedTuple):
    """A finding's identity within its case. Its text is no part of it."""

    kind: Kind
    stage: Stage | None
    layer: str | None
    code: str | None

    @property
    def identity(self) -> "FindingKey":
        """The key without the parts that may differ between two runs that have the same failure."""
        if self.kind is Kind.CRASH:  # a corrupt heap ends in one signal or another
            return self._replace(layer=None, code=None)
        if self.kind.traits.unfinished or (self.kind, self.stage) == (Kind.BUFFER_OVERFLOW, Stage.LOWER):
            # Its layer is known only at times.
            return self._replace(layer=None)
        if self.kind is Kind.UNCHECKED and (check := IDLE_TARGET.get(self.code or "", self.code)) in _CHECKS:
            return self._replace(stage=Stage.RUN, code=f"{LOST}{check}")  # whether or not it ever ran
        if (self.kind, self.code) == (Kind.MISMATCH, IN_THE_TOSA):  # only the TOSA check tells it apart
            return self._replace(stage=Stage.RUN, code=None)
        return self

    @property
    def check(self) -> str | None:
        """The check that raises it, as far as the key tells. `Details.check` overrides this."""
        if self.kind is Kind.CHECK_FAILED:
            return self.code and self.code.partition("/")[0]
        if self.code in (AT_THE_BOUNDS, PAST_THE_BOUNDS):
            return CheckName.BOUNDS
        if self.code == REWRITE:
            return CheckName.QUANTIZATION
        if self.kind is Kind.MISMATCH and self.layer is not None:
            return CheckName.LAYERS
        return CheckName.EXPORT if self.scenario is Scenario.EXPORT else self.kind.traits.check

    @property
    def scenario(self) -> Scenario | None:
        if (self.kind, self.stage) == (Kind.MISMATCH, Stage.EXPORT) and self.code not in _SCENARIOS:
            return Scenario.EXPORT
        usual = self.kind.traits.scenario
        return usual and _SCENARIOS.get(self.code or "", usual)


@dataclass(frozen=True)
class Details:
    """What a finding's message says, as data. History keeps it as JSON, in `findings.details`."""

    check: str | None = None  # which raised it
    value: float | None = None
    limit: float | None = None
    unit: str | None = None  # of `value` and `limit`: dB, steps, or a figure's name
    method: str | None = None
    sample: int | None = None
    mapping: list[list[int]] | None = None  # pairs of an output's position and the output that it holds
    shapes: list[list[list[int]]] | None = None  # of each input, for each call that probed the bounds
    hash_seed: int | None = None  # of the build that had it, when that is not the first
    other_layers: list[str] | None = None  # that are wrong too
    wrong_outputs: bool | None = None  # a wrong layer shows at the outputs
    partial: bool | None = None  # the check ran, and left this out
    new_in: str | None = None  # the release whose check first finds such a thing
    fault_of: str | None = None  # `VELA` or `COMMAND_STREAM`, when the TOSA is right
    repeated: bool | None = None  # false when a second try did not have it
    reported: float | None = None  # the value when it was last reported as new
    entry: str | None = None  # a digest of the `expected` entry that is about this failure
    held_to: str | None = None  # the bound that history keeps for that entry, if it has none of its own
    seen: int | None = None  # for one that comes and goes: in how many runs it showed
    looked: int | None = None  # and how many runs looked for it

    def to_json(self) -> str | None:
        given = {_STORED_AS.get(name, name): _finite(value) for name, value in vars(self).items()}
        given = {key: value for key, value in given.items() if value is not None}
        return json.dumps(given, separators=(",", ":")) if given else None

    @classmethod
    def from_json(cls, text: str) -> Self:
        given = json.loads(text)
        given |= {key: float(given[key]) for key in given.keys() & {"value", "limit", "told"}}
        return cls(*(given.get(_STORED_AS.get(each.name, each.name)) for each in fields(cls)))


@dataclass(frozen=True)
class Finding:
    kind: Kind
    stage: Stage | None
    message: str
    layer: str | None = None
    code: str | None = None  # an error code, a signal, an exception's type or a limit's name
    severity: Severity = Severity.FAILURE
    machine_fault: bool = False  # the disk, memory or network failed: not a regression
    details: Details = Details()

    @property
    def key(self) -> FindingKey:
        return FindingKey(self.kind, self.stage, self.layer, self.code)

    @property
    def check(self) -> str | None:
        return self.details.check or self.key.check

    def with_details(self, **details: Any) -> Self:
        return replace(self, details=replace(self.details, **details))


def unchecked(
    check: str, code: str, message: str, stage: Stage = Stage.RUN, *, partial: bool = False
) -> Finding:
    details = Details(check, partial=partial or None)
    return Finding(Kind.UNCHECKED, stage, message, code=code, severity=Severity.NOTICE, details=details)


def vacuous(
    check: str, code: str, message: str, stage: Stage = Stage.RUN, *, partial: bool = False
) -> Finding:
    """The notice that a check had nothing to look at, or only a part."""
    return unchecked(check, code, message, stage, partial=partial).with_details(new_in=FINER_CHECKS)


def failing(gap: Finding) -> Finding:
    """Makes a failure of an `unchecked` notice, where a pass without that check would mean nothing."""
    return replace(gap, severity=Severity.FAILURE).with_details(new_in=SAFE_DEFAULTS)


def _finite(value: Any) -> Any:
    """JSON can hold Infinity and NaN only as strings."""
    return json.dumps(value) if isinstance(value, float) and not math.isfinite(value) else value
