"""The keys that judge a case. A model's override its target's, which override the suite's."""

import math
from typing import Annotated, Any

from pydantic import ConfigDict, Field, PlainValidator, TypeAdapter

from etdrift import case
from etdrift.findings import UNITS
from etdrift.suite.fields import (
    MAX_SECONDS,
    WORDS,
    Amount,
    Bytes,
    Count,
    Many,
    PositiveBytes,
    Section,
    one_of,
)
from etdrift.support.suggestions import suggestion
from etdrift.vocabulary import Check

# A fault that shows in one build of ten is missed by this many once in 30,000 nights.
MAX_REPEATS = 100
_PLAIN_KEYS = frozenset({"checks", "timeout", "tap_budget_bytes", "shortcuts", "allow_idle_target"})


def _fall(value: Any) -> float | case.Auto:
    if value == case.AUTO:
        return case.AUTO
    return TypeAdapter[float](Amount, config=ConfigDict(allow_inf_nan=False)).validate_python(value)


# A plain union would report a mistake once for each of its members.
Fall = Annotated[float | case.Auto, PlainValidator(_fall, json_schema_input_type=Amount | case.Auto)]


class LayerTolerances(Section):
    nullable = True

    local_sqnr_db: float | None = None
    """The least SQNR of what one float layer adds."""
    local_steps: Amount | None = None
    """The most steps that one quantized layer adds."""


class Tolerances(LayerTolerances):
    """How far a runtime may be from the reference. The defaults depend on the dtype."""

    output_sqnr_db: float | None = None
    """The least SQNR of an output, where layers cannot be matched."""
    export_sqnr_db: float | None = None
    """The least SQNR of the exported graph against eager."""
    layers: dict[str, LayerTolerances] | None = None
    """Overrides, by glob over module paths."""


class Limits(Section):
    """Budgets. A case that is over one fails."""

    nullable = True

    sram_bytes: Bytes | None = None
    pte_bytes: Bytes | None = None
    cpu_ops: Count | None = None
    npu_cycles: Count | None = None
    float_sqnr_db: float | None = None
    """The least SQNR of an output against eager."""
    metric: float | None = None
    """The least value of the model's metric on the runtime."""
    metric_drop: Fall | None = case.Limits.metric_drop
    """The most that the metric may fall from eager to the runtime. auto goes by the number of samples."""
    kl: Amount | None = None
    """With `generate`: the most mean KL divergence from eager, on any prompt."""
    perplexity: Amount | None = None
    """The most perplexity of eager's text."""
    top1_agreement: Amount | None = None
    """The least share of steps at which the best token is eager's."""
    first_departure: Count | None = None
    """How many tokens must be eager's before one departs."""


class Drift(Section):
    """How far a case may fall behind its previous run or its baseline. null never fails."""

    nullable = True

    sqnr_db: Amount | None = case.DriftLimits.sqnr_db
    cpu_ops: Count | None = case.DriftLimits.cpu_ops
    pte_bytes_percent: Amount | None = case.DriftLimits.pte_bytes_percent
    planned_bytes_percent: Amount | None = case.DriftLimits.planned_bytes_percent
    npu_cycles_percent: Amount | None = case.DriftLimits.npu_cycles_percent
    metric: Fall | None = case.DriftLimits.metric
    """auto goes by the number of samples."""
    latency_percent: Amount | None = case.DriftLimits.latency_percent
    kl_percent: Amount | None = case.DriftLimits.kl_percent
    perplexity_percent: Amount | None = None
    top1_agreement: Amount | None = None
    first_departure: Count | None = None


class Determinism(Section):
    builds: Annotated[int, Field(ge=1, le=MAX_REPEATS)] = case.Determinism.builds
    """How often the program is built."""
    repeats: Annotated[int, Field(ge=1, le=MAX_REPEATS)] = case.Determinism.repeats
    """How often each sample is executed on one loaded method."""


class Settings(Section):
    checks: Annotated[Many[Annotated[Check, one_of(Check)]], WORDS] | None = None
    """What to check; by default, everything. Outputs are always checked."""
    tolerances: Tolerances = Tolerances()
    limits: Limits = Limits()
    drift: Drift = Drift()
    determinism: Determinism = Determinism()
    timeout: Annotated[float, Field(gt=0, le=MAX_SECONDS)] = case.Case.timeout
    """Seconds for each stage of a case."""
    tap_budget_bytes: PositiveBytes = case.Case.tap_budget_bytes
    """Bytes of intermediate tensors in one build; more are split over several builds."""
    shortcuts: bool = case.Case.shortcuts
    """Whether to cache what torch and ExecuTorch repeat for every build. The programs are the same."""
    allow_idle_target: bool = case.Case.allow_idle_target
    """Lets a case pass in which the target delegated nothing, or quantized nothing."""


Settings.shared_keys = frozenset(Settings.model_fields)


def _bound(text: Any) -> case.Bound:
    try:
        bound = case.Bound.parse(str(text))
    except ValueError:
        bound = None
    if bound is None or math.isnan(bound.value):
        raise ValueError("must be a number, a space and its unit, such as `77 dB` or `7 steps`")
    if bound.unit not in UNITS:
        raise ValueError(f"unknown unit {bound.unit!r}; {suggestion(bound.unit, UNITS)}")
    return bound


Bound = Annotated[case.Bound, PlainValidator(_bound, json_schema_input_type=str)]


def case_settings(*levels: Settings) -> dict[str, Any]:
    """Keyword arguments for `Case`. A later level overrides an earlier one, key by key."""

    def merged(section: str) -> dict[str, Any]:
        parts = [getattr(level, section) for level in levels]
        return {key: getattr(part, key) for part in parts for key in part.model_fields_set - {"layers"}}

    layers = tuple(
        case.LayerTolerances(pattern, entry.local_sqnr_db, entry.local_steps)
        for level in levels
        for pattern, entry in (level.tolerances.layers or {}).items()
    )
    settings: dict[str, Any] = {
        key: getattr(level, key) for level in levels for key in level.model_fields_set & _PLAIN_KEYS
    }
    return settings | {
        "checks": frozenset({Check.OUTPUTS, *settings.get("checks", Check)}),
        "tolerances": case.Tolerances(**merged("tolerances"), layers=layers),
        "limits": case.Limits(**merged("limits")),
        "drift": case.DriftLimits(**merged("drift")),
        "determinism": case.Determinism(**merged("determinism")),
    }
