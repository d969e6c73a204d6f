"""The keys that judge a case. A model's override its target's, which override the suite's.

`with_keys_of` adds the keys that backends, runners, sources and checks declare to a section.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import is_dataclass, replace
from functools import partial
from typing import Annotated, Any

from pydantic import ConfigDict, Field, PlainValidator, TypeAdapter, ValidationError, create_model

from etdrift import case
from etdrift.findings import UNITS
from etdrift.registry.checks import CHECKS
from etdrift.registry.discovery import Registry, Spec
from etdrift.registry.plugins import all_specs
from etdrift.suite.fields import (
    MAX_SECONDS,
    WORDS,
    Amount,
    Bytes,
    Count,
    EntryError,
    Many,
    PositiveBytes,
    Section,
    one_of,
)
from etdrift.support.suggestions import suggestion

# A check's section stands beside these keys of a suite, a model and a target, so it cannot have their names.
ENTRY_KEYS = (
    *("name", "models", "targets", "toolchains", "requires", "expected", "schedule", "retention_days"),
    *("hunt", "feedback"),
    *("source", "options", "tags", "inputs", "calibration", "preprocess", "labels", "classes", "metric"),
    *("strict", "program", "program_data", "extends", "backend", "half", "quantization", "quantize", "io"),
    *("passes", "partitioner", "lower", "initialize_buffers", "check_ir_validity", "runner", "notify"),
)
_SPEC_KEYS = [key for each in all_specs() if not each.plugin for key in each.key_names]
_CHOICES = [each.name for each in CHECKS if each.default or not each.always]
_CheckName = Annotated[str, one_of(_CHOICES), Field(json_schema_extra={"enum": [*_CHOICES]})]


def with_keys_of(
    title: str, registries: Sequence[Registry[Any]], section: Any, reserved: Iterable[str] = ()
) -> Any:
    """Decorates a section's class. A plug-in that wants a key which is taken becomes unusable."""
    built_in = [spec for registry in registries for spec in registry if not spec.plugin]
    taken = {*section.model_fields, *reserved, *(key for spec in built_in for key in spec.key_names)}
    fields: dict[str, Any] = {}
    for registry in registries:
        for name, spec in list(registry.specs.items()):
            if spec.plugin and (problem := _objection(spec, taken)):
                spec = replace(registry.unusable(name, problem), plugin=spec.plugin)
                registry.specs = {**registry.specs, name: spec}
            if spec.keys:
                fields |= {key: (each.annotation, each) for key, each in spec.keys.model_fields.items()}
            if spec.options:
                fields[spec.name] = spec.options | None, None
            elif spec.problem and spec.name not in taken:
                fields.setdefault(spec.name, (Any, None))  # a mistake in it must not stop the other cases
            taken.update(spec.key_names)
    return create_model(title, __base__=section, __doc__=section.__doc__, **fields)


def values_of(spec: Spec, entry: Section) -> dict[str, Any]:
    """What the entry says under the spec's keys, with the defaults, as JSON would hold it."""
    values = entry.model_dump(mode="json", include=set(spec.key_names))
    if spec.options and values[spec.name] is None:
        values[spec.name] = spec.options.model_construct().model_dump(mode="json")
    return values


def _objection(spec: Spec, taken: set[str]) -> str | None:
    owner = f"the {spec.kind} {spec.name} of {spec.plugin.name if spec.plugin else 'etdrift'}"
    if spec.options and not (isinstance(spec.options, type) and issubclass(spec.options, Section)):
        return f"{owner} has `options` that are no subclass of etdrift.plugin.spec.Options"
    if spec.options and not spec.options.__pydantic_complete__:
        return f"{owner} has `options` with a type that is not defined"
    for name, field in spec.options.model_fields.items() if spec.options else ():
        if field.validation_alias or "Secret" in str(field.annotation):
            return f"{owner} gives its option `{name}` an alias or a secret type; options are plain data"
    if clash := taken.intersection(spec.key_names):
        return f"{owner} wants the suite key `{min(clash)}`, which is taken; give it another name"
    return None


def _fall(value: Any) -> float | case.Auto:
    if value == case.AUTO:
        return case.AUTO
    return TypeAdapter[float](Amount, config=ConfigDict(allow_inf_nan=False)).validate_python(value)


# A plain union would report a mistake once for each of its members.
Fall = Annotated[float | case.Auto, PlainValidator(_fall, json_schema_input_type=Amount | case.Auto)]


class LayerTolerances(Section):
    nullable = True

    local_sqnr_db: float | None = None
    """The least SQNR that one float layer may have, given the runtime's own inputs to it."""
    local_steps: Amount | None = None
    """The most steps by which one quantized layer may be off, given the runtime's own inputs to it."""


class Tolerances(LayerTolerances):
    """How far a runtime may be from the reference. The defaults depend on the dtype."""

    output_sqnr_db: float | None = None
    """The least SQNR of an output. It applies only where layers cannot be matched."""
    export_sqnr_db: float | None = None
    """The least SQNR of the exported graph against eager. It also applies to the quantizer's float graph,
    against the exported one."""
    layers: dict[str, LayerTolerances] | None = None
    """Other limits for some layers, as in `{"blocks.*.act": {local_sqnr_db: 70}}`. A glob also covers the
    layers inside a module, and the last match wins."""


class Limits(Section):
    """Budgets. A case that is over one fails."""

    nullable = True

    sram_bytes: Bytes | None = None
    """The most SRAM that the program may need."""
    pte_bytes: Bytes | None = None
    """The largest size of the program's file."""
    cpu_ops: Count | None = None
    """The most operators that may stay outside the delegates."""
    npu_cycles: Count | None = None
    """The most cycles of the NPU: a device's count, or else Vela's estimate."""
    float_sqnr_db: float | None = None
    """The least SQNR of an output against eager."""
    metric: float | None = None
    """The least value of the model's metric on the runtime."""
    metric_drop: Fall | None = case.Limits.metric_drop
    """The most that the metric may fall from eager to the runtime. `auto` goes by the number of samples."""
    kl: Amount | None = None
    """With `generate`: the most mean KL divergence from eager, on any prompt."""
    perplexity: Amount | None = None
    """With `generate`: the highest perplexity that the runtime may give eager's text."""
    top1_agreement: Amount | None = None
    """With `generate`: the least share of steps at which the best token is eager's."""
    first_departure: Count | None = None
    """With `generate`: how many tokens must be eager's before one differs."""


class Drift(Section):
    """How far a case may fall behind its previous run or its baseline. null never fails."""

    nullable = True

    sqnr_db: Amount | None = case.DriftLimits.sqnr_db
    """The most dB that an SQNR may fall."""
    cpu_ops: Count | None = case.DriftLimits.cpu_ops
    """The most operators that may move to the CPU."""
    pte_bytes_percent: Amount | None = case.DriftLimits.pte_bytes_percent
    """The most that the program's file may grow."""
    planned_bytes_percent: Amount | None = case.DriftLimits.planned_bytes_percent
    """The most that its planned memory may grow."""
    npu_cycles_percent: Amount | None = case.DriftLimits.npu_cycles_percent
    """The most that the NPU's cycles may grow."""
    metric: Fall | None = case.DriftLimits.metric
    """The most that the metric may fall. `auto` goes by the number of samples."""
    latency_percent: Amount | None = case.DriftLimits.latency_percent
    """The most that latency may grow."""
    kl_percent: Amount | None = case.DriftLimits.kl_percent
    """With `generate`: the most that the KL divergence may grow."""
    perplexity_percent: Amount | None = None
    """With `generate`: the most that perplexity may grow."""
    top1_agreement: Amount | None = None
    """With `generate`: the most that the share of agreeing tokens may fall."""
    first_departure: Count | None = None
    """With `generate`: by how many tokens the text may depart sooner."""


@partial(with_keys_of, "Settings", [CHECKS], reserved=(*ENTRY_KEYS, *_SPEC_KEYS, *vars(case.Case)))
class Settings(Section):
    checks: Annotated[Many[_CheckName], WORDS] | None = None
    """Any of `outputs`, `layers`, `determinism` and `bounds`, and plug-ins' checks. By default, those four.
    Outputs are always checked."""
    tolerances: Tolerances = Tolerances()
    """How far the runtime may be from the reference."""
    limits: Limits = Limits()
    """Budgets for memory, size, cycles and accuracy."""
    drift: Drift = Drift()
    """How far a case may fall behind its earlier results."""
    timeout: Annotated[float, Field(gt=0, le=MAX_SECONDS)] = case.Case.timeout
    """Seconds for each stage of a case. With `generate` the default is 3600. Time in an emulator does not
    count, and has a limit of its own, ten times this one."""
    tap_budget_bytes: PositiveBytes = case.Case.tap_budget_bytes
    """The most bytes of intermediate tensors that one build returns. More are split over several builds."""
    shortcuts: bool = case.Case.shortcuts
    """`false` builds each case alone and with torch and ExecuTorch untouched, which is slower."""
    allow_idle_target: bool = case.Case.allow_idle_target
    """A case fails if its target delegated nothing or quantized nothing, since it then did not test that
    target. `true` makes that a notice."""


Settings.shared_keys = frozenset(Settings.model_fields)
CHECK_SECTIONS = tuple(Settings.__annotations__)  # the keys that `with_keys_of` added
Settings.nullable = CHECK_SECTIONS  # so that one may be left empty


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
        parts = filter(
            None, (getattr(level, section) for level in levels if section in level.model_fields_set)
        )
        written = (part.model_dump(mode="json", exclude_unset=True) for part in parts)
        return {key: value for part in written for key, value in part.items()}

    settings: dict[str, Any] = {}
    for key in Settings.model_fields.keys() & vars(case.Case):
        if is_dataclass(default := vars(case.Case)[key]):
            settings[key] = replace(default, **merged(key))  # type: ignore[type-var]
        elif setters := [level for level in levels if key in level.model_fields_set]:
            settings[key] = getattr(setters[-1], key)
    layers = tuple(
        case.LayerTolerances(pattern, entry.local_sqnr_db, entry.local_steps)
        for level in levels
        for pattern, entry in (level.tolerances.layers or {}).items()
    )
    named = settings.get("checks", [each.name for each in CHECKS if each.default])
    checks = frozenset({*named, *(each.name for each in CHECKS if each.default and each.always)})
    # A built-in check's section is a field of the case. A plug-in's is kept as it was written.
    options = {name: merged(name) for name in sorted(checks - settings.keys()) if CHECKS[name].options}
    for name, values in options.items():
        _require_complete(name, values)
    return settings | {
        "checks": checks,
        "tolerances": replace(settings["tolerances"], layers=layers),
        "check_options": {name: values for name, values in options.items() if values},
    }


def _require_complete(check: str, values: dict[str, Any]) -> None:
    """Each level's section is valid by now, but there may be none, or they may not fit together."""
    try:
        CHECKS[check].options.model_validate(values)
    except ValidationError as error:
        problems = (": ".join((*map(str, each["loc"]), each["msg"])) for each in error.errors())
        raise EntryError(
            ("checks",), f"the check needs a section `{check}` ({'; '.join(problems)})"
        ) from None
