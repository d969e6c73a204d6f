"""The combinations of target options that cannot work."""

from collections.abc import Iterator

from etdrift.registry.backends import BACKENDS, BackendSpec, Feature
from etdrift.registry.discovery import Conflict, Spec
from etdrift.registry.runners import (
    RUNNERS,
    Capability,
    RunnerSpec,
    default_runner,
    implied_runner,
    runners_of,
)
from etdrift.suite.schema import TargetEntry
from etdrift.support.suggestions import suggestion

_FEATURE_OF_KEY = {
    "half": Feature.HALF,
    "partitioner": Feature.PARTITIONER_KEYWORDS,
    "quantization": Feature.QUANTIZER,
}


def conflicts(target: TargetEntry) -> Iterator[Conflict]:
    """Takes a target with all that it inherits."""
    assert target.backend
    backend, runner = BACKENDS[target.backend], runner_of_entry(target)
    if backend.problem or runner.problem:  # its rules are unknown, and its cases will say why
        return
    for key, takers in _backends_by_key().items():
        if getattr(target, key) and backend.name not in takers:
            yield key, f"is for {' or '.join(takers)}, and the backend of {target.name} is {backend.name}"
    for key in ("partitioner", "passes", "check_ir_validity"):
        if target.lower and getattr(target, key):
            yield (
                key,
                "has no effect beside `lower`, which does the whole lowering; move it into that function",
            )
    yield from _runner_conflicts(target, backend, runner)
    yield from _quantization_conflicts(target, backend)
    for spec in (runner, backend):
        yield from _own_conflicts(target, spec)


def runner_of_entry(target: TargetEntry) -> RunnerSpec:
    assert target.backend
    named = runners_of(target.backend).get(target.runner or "")
    return implied_runner(target.backend, dict(target)) or named or default_runner(target.backend)


def _backends_by_key() -> dict[str, list[str]]:
    takers = {key: _backends_with(feature) for key, feature in _FEATURE_OF_KEY.items()}
    for backend in BACKENDS:
        for key in {key for spec in (backend, *runners_of(backend.name).values()) for key in spec.key_names}:
            takers.setdefault(key, []).append(backend.name)
    return takers


def _backends_with(feature: Feature) -> list[str]:
    return [each.name for each in BACKENDS if each.has(feature)]


def _own_conflicts(target: TargetEntry, spec: Spec) -> Iterator[Conflict]:
    fields = spec.options.model_fields if spec.options else {}
    required = [name for name, field in fields.items() if field.is_required()]
    if required and not getattr(target, spec.name):
        yield spec.kind, f"{spec.name} needs the key `{spec.name}`, with `{'` and `'.join(required)}`"
    elif spec.rules:
        yield from spec.rules(target)


def _runner_conflicts(target: TargetEntry, backend: BackendSpec, runner: RunnerSpec) -> Iterator[Conflict]:
    offered, keys = runners_of(backend.name), dict(target)
    if target.runner and target.runner not in offered:
        yield (
            "runner",
            f"{backend.name} has no runner {target.runner!r}; {suggestion(target.runner, offered)}",
        )
    for other in (each for each in RUNNERS if each.name != runner.name):
        if other.key and keys[other.key]:
            yield other.key, f"cannot go with `{runner.key}`: a target has one runner, so make it two targets"
        elif other.options and keys[other.name]:
            yield other.name, f"is for the runner {other.name}; add `runner: {other.name}`"
    chosen = runner.key or target.runner
    if keys["runtime"] and chosen and not runner.has(Capability.GUARDED_MEMORY):
        yield "runtime", f"the {runner.name} runner brings its own; use `runner: native`, or `cpu`"
    named = offered.get(target.runner or "", runner)
    if named.key and not keys[named.key]:
        yield "runner", f"{named.name} needs the key `{named.key}`"
    elif named is not runner:
        yield "runner", f"`{runner.key}` already chooses the runner {runner.name}; keep one of the two"


def _quantization_conflicts(target: TargetEntry, backend: BackendSpec) -> Iterator[Conflict]:
    if target.quantize:
        return
    if not (quantization := target.quantization):
        if target.io == "int8":
            yield "io", f"int8 needs a quantized model, and {target.name} has no `quantization` or `quantize`"
        if not backend.has(Feature.FLOAT):
            yield "backend", f"{backend.name} computes in integers; add `quantization: {{}}` or `quantize`"
        return
    if quantization.group_size is None and (quantization.weights != "int8" or quantization.embeddings):
        yield "quantization", "`weights` and `embeddings` need a `group_size`; extend xnnpack-8da4w"
    if quantization.group_size is not None and not quantization.dynamic:
        yield "quantization", "`group_size` is for dynamic activations; extend xnnpack-8da4w"
    if target.half:
        yield "half", "a model is either cast to float16 or quantized"
    if quantization.dynamic and not backend.has(Feature.DYNAMIC_QUANTIZATION):
        able = " or ".join(_backends_with(Feature.DYNAMIC_QUANTIZATION))
        yield "quantization", f"only {able} quantizes dynamically, not {backend.name}"
    if quantization.has_int16 and not backend.has(Feature.INT16):
        able = " or ".join(_backends_with(Feature.INT16))
        yield "quantization", f"int16 activations are for {able}, not {backend.name}"
    if (quantization.skip or not quantization.per_channel) and not backend.has(Feature.QUANTIZER_OPTIONS):
        yield "quantization", f"the quantizer of {backend.name} has no options; use a `quantize` recipe"
    if target.io == "int8" and (quantization.dynamic or quantization.activations != "int8"):
        yield "io", "int8 needs static quantization with int8 activations"
