"""Turns a suite's target into what a worker lowers for, and rejects options that cannot work together.

It follows `extends`, and keeps what the user wrote apart from what etdrift's own targets add.
"""

import copy
import json
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

from pydantic_core import to_jsonable_python

from etdrift import configs
from etdrift.case import Quantization, Target
from etdrift.registry.backends import BACKENDS, BackendSpec, Feature
from etdrift.registry.discovery import Conflict
from etdrift.registry.runners import (
    NATIVE,
    RUNNERS,
    Capability,
    RunnerSpec,
    default_runner,
    implied_runner,
    runners_of,
)
from etdrift.suite import references
from etdrift.suite.document import Location, map_values, read_document
from etdrift.suite.fields import EntryError, matching, validate
from etdrift.suite.references import TOOLCHAIN_PLACEHOLDER
from etdrift.suite.schema import TargetEntry
from etdrift.suite.settings import Settings, values_of
from etdrift.support.cores import THIS_CPU
from etdrift.support.digests import digest
from etdrift.support.suggestions import suggestion

CONFIGS = Path(configs.__file__).resolve().parent
# Real chains have two or three links.
MAX_CHAIN = 32

_NOT_OPTIONS = {"name", "extends", *Settings.model_fields}
# A target that sets a key drops its rivals, which it may have inherited.
_RUNNER_KEYS = {"runner", *(each.key for each in RUNNERS if each.key)}
_RUNNER_SECTIONS = {each.name for each in RUNNERS if each.options}
RIVALS = {"quantization": {"quantize"}} | {
    key: (_RUNNER_KEYS | _RUNNER_SECTIONS) - {key} for key in _RUNNER_KEYS
}
_FEATURE_OF_KEY = {
    "half": Feature.HALF,
    "partitioner": Feature.PARTITIONER_KEYWORDS,
    "quantization": Feature.QUANTIZER,
}


@dataclass(frozen=True)
class Lineage:
    """A suite's target and its ancestors, the oldest first."""

    built_in: tuple[TargetEntry, ...]
    own: tuple[TargetEntry, ...]
    locations: tuple[Location, ...]  # of `own`

    @property
    def name(self) -> str:
        name = self.own[-1].name
        return built_in_targets().get(name.casefold(), self.own[-1]).name

    @property
    def entries(self) -> tuple[TargetEntry, ...]:
        return self.built_in + self.own

    def at(self, key: str) -> Location:
        """Where the value of a key comes from."""
        for entry, location in zip(self.own[::-1], self.locations[::-1], strict=True):
            if key in entry.model_fields_set:
                return (*location, key)
        return self.locations[-1]


@cache
def built_in_targets() -> Mapping[str, TargetEntry]:
    return {
        entry.name: entry for entry in validate(list[TargetEntry], read_document(CONFIGS / "targets.yaml"))
    }


def merged_options(entries: Sequence[TargetEntry]) -> dict[str, Any]:
    """Mappings merge key by key; anything else, a list too, is replaced."""
    options: dict[str, Any] = {}
    for entry in entries:
        written = entry.model_dump(exclude_unset=True, exclude=_NOT_OPTIONS)
        for key in written.keys() & RIVALS:
            for rival in RIVALS[key] - {written.get("runner")}:
                options.pop(rival, None)
        for key, value in written.items():
            options[key] = options.get(key, {}) | value if isinstance(value, dict) else value
    return options


def lineages(entries: Sequence[TargetEntry]) -> list[Lineage]:
    index = positions(entries)
    return [lineage_at(position, entries, index) for position in range(len(entries))]


def unlisted_targets(names: Sequence[str], listed: Sequence[str], at: Location) -> dict[str, Lineage]:
    """The built-in targets that only this model runs on."""
    wanted = [name for name in map(str.casefold, names) if name in built_in_targets() and name not in listed]
    for position, name in enumerate(names):
        if matching(name, [*listed, *wanted]):
            continue
        if matching(name, built_in_targets()):
            problem = f"{name!r} matches none of the suite's `targets`; write a built-in one's name in full"
        else:
            problem = f"no target matches {name!r}; {suggestion(name, [*listed, *built_in_targets()])}"
        raise EntryError((*at, position), problem)
    return {name: replace(lineages([TargetEntry(name=name)])[0], locations=(at,)) for name in wanted}


def positions(entries: Sequence[TargetEntry]) -> dict[str, int]:
    return {entry.name.casefold(): position for position, entry in enumerate(entries)}


def lineage_at(position: int, entries: Sequence[TargetEntry], index: Mapping[str, int]) -> Lineage:
    chain = [position]
    while True:
        entry = entries[chain[0]]
        parent = (entry.extends or entry.name).casefold()
        if parent == entry.name.casefold() or parent not in index:
            break
        if index[parent] in chain:
            circle = " -> ".join(entries[link].name for link in [*chain[::-1], index[parent]])
            raise EntryError(("targets", chain[0], "extends"), f"goes in a circle: {circle}")
        if len(chain) == MAX_CHAIN:
            raise EntryError(("targets", position, "extends"), f"more than {MAX_CHAIN} targets in a chain")
        chain.insert(0, index[parent])
    if parent not in built_in_targets() and (entry.extends or not entry.backend):
        others = [other.name for other in entries if other is not entry]
        hint = suggestion(parent, [*built_in_targets(), *(others if entry.extends else [])])
        if entry.extends:
            raise EntryError(
                ("targets", chain[0], "extends"), f"no target is called {entry.extends!r}; {hint}"
            )
        aside = " (a target of your own needs `extends` or `backend`)"
        raise EntryError(("targets", chain[0]), f"no built-in target is called {entry.name!r}{aside}; {hint}")
    own = tuple(entries[link] for link in chain)
    return Lineage(_built_in_chain(parent), own, tuple(("targets", link) for link in chain))


def _built_in_chain(name: str | None) -> tuple[TargetEntry, ...]:
    entry = built_in_targets().get(name or "")
    return (*_built_in_chain(entry.extends), entry) if entry else ()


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
            remedy = "move it into that function"
            yield key, f"has no effect beside `lower`, which does the whole lowering; {remedy}"
    yield from _runner_conflicts(target, backend, runner)
    yield from _quantization_conflicts(target, backend)
    for spec in (runner, backend):
        fields = spec.options.model_fields if spec.options else {}
        required = [name for name, field in fields.items() if field.is_required()]
        if required and not getattr(target, spec.name):
            yield spec.kind, f"{spec.name} needs the key `{spec.name}`, with `{'` and `'.join(required)}`"
        elif spec.rules:
            yield from spec.rules(target)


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


def _runner_conflicts(target: TargetEntry, backend: BackendSpec, runner: RunnerSpec) -> Iterator[Conflict]:
    offered, keys = runners_of(backend.name), dict(target)
    if target.runner and target.runner not in offered:
        hint = suggestion(target.runner, offered)
        yield "runner", f"{backend.name} has no runner {target.runner!r}; {hint}"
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
    for key in ("equalize", "correct_bias"):
        if quantization.group_size is not None and getattr(quantization, key):
            yield "quantization", f"`{key}` cannot go with `group_size`, which quantizes before export"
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


def resolve_targets(lineage: Lineage, folder: Path, model_quantize: str | None = None) -> list[Target]:
    """One for each of its cores. `{toolchain}` is still in their paths: see `for_toolchain`."""
    for entry, at in zip(lineage.own, lineage.locations, strict=True):
        if entry.quantize and entry.quantization:
            raise EntryError((*at, "quantize"), "takes the place of `quantization`; keep one of the two")
    override = {"quantize": model_quantize} if model_quantize else {}
    entry = TargetEntry.model_validate({"name": lineage.name, **merged_options(lineage.entries), **override})
    for key, problem in conflicts(entry):
        raise EntryError(lineage.at(key), problem)
    assert entry.backend
    quantization = None
    if (options := entry.quantization) and not entry.quantize:
        given = Quantization(**options.model_dump())
        quantization = replace(given, skip=tuple(options.skip), int16=tuple(options.int16))
    own_keys: dict[str, Any] = {}
    for spec in (BACKENDS[entry.backend], runner_of_entry(entry)):
        values = values_of(spec, entry)
        own_keys |= values | (spec.resolve(values, folder, lineage.at) if spec.resolve else {})
    # These two have columns in history, and so fields of their own.
    cores, runtime = dict(entry)["cpu"], dict(entry)["runtime"]
    target = Target(
        name=entry.name,
        backend=entry.backend,
        half=entry.half,
        quantization=quantization,
        quantize=references.recipe(folder, entry.quantize or "none", lineage.at("quantize")),
        io=entry.io,
        passes=tuple(references.code_ref(folder, text, lineage.at("passes")) for text in entry.passes),
        partitioner=entry.partitioner,
        lower=references.code_ref(folder, entry.lower, lineage.at("lower")) if entry.lower else None,
        initialize_buffers=entry.initialize_buffers,
        check_ir_validity=entry.check_ir_validity,
        options={key: value for key, value in own_keys.items() if key not in ("cpu", "runtime")},
        runner=entry.runner,
        runtime=runtime,
    )

    def on(cpu: str | None) -> Target:
        named = replace(target, name=f"{entry.name}@{cpu}", group=entry.name) if cores[1:] else target
        identity = _identity(lineage, merged_options(lineage.own) | override, folder, cpu)
        if cpu == THIS_CPU:
            return replace(named, runner=NATIVE, identity=identity)
        return replace(named, cpu=cpu, identity=identity)

    return list(map(on, cores)) or [on(None)]


def built_in_target(name: str, backend: str | None = None) -> Target:
    """With `backend`, it is a target of that backend's defaults."""
    entry = TargetEntry(name=name, backend=backend) if backend else TargetEntry(name=name)
    return resolve_targets(lineages([entry])[0], CONFIGS)[0]


def for_toolchain(target: Target, toolchain: str) -> Target:
    def filled(value: Any) -> Any:
        return value.replace(TOOLCHAIN_PLACEHOLDER, toolchain) if isinstance(value, str) else value

    return replace(target, options=map_values(filled, target.options))


def _identity(lineage: Lineage, written: dict[str, Any], folder: Path, cpu: str | None) -> str:
    """History depends on this: a change to it starts a new series for every user."""

    def spelled(text: str) -> str:
        return "none" if text.lower() == "none" else os.path.normpath(text).removeprefix(f"{folder}/")

    outside_series, paths = ["runner", "check_ir_validity"], ["quantize", "lower"]
    for spec in (*BACKENDS, *RUNNERS):
        outside_series += spec.outside_series
        paths += spec.paths
    written = copy.deepcopy(written)
    for section, key in _present(written, outside_series):
        del section[key]
    for section, key in _present(written, paths):
        section[key] = spelled(section[key])
    written["cpu"] = [cpu] if cpu else []  # adding a core must not reset the history of the others
    written["passes"] = [spelled(text) for text in written.get("passes", ())]
    options = {key: value for key, value in written.items() if value not in ([], {}) or key == "quantization"}
    parent = lineage.built_in[-1].name if lineage.built_in else ""
    return digest(parent, json.dumps(options, sort_keys=True, default=to_jsonable_python))


def _present(written: dict[str, Any], keys: Iterable[str]) -> Iterator[tuple[dict[str, Any], str]]:
    """Takes keys as `key` or `section.key`. Gives those that are set, each with the mapping that holds it."""
    for dotted in dict.fromkeys(keys):
        name, _, key = dotted.rpartition(".")
        if key in (section := written.get(name, {}) if name else written):
            yield section, key
