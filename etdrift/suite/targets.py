"""Turns a suite's target into what a worker lowers for."""

import copy
import json
import os
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from etdrift.case import Quantization, Target
from etdrift.registry.backends import BACKENDS
from etdrift.registry.runners import NATIVE, RUNNERS
from etdrift.suite import references
from etdrift.suite.fields import EntryError
from etdrift.suite.inheritance import CONFIGS, Lineage, lineages, merged_options
from etdrift.suite.references import TOOLCHAIN_PLACEHOLDER
from etdrift.suite.rules import conflicts, runner_of_entry
from etdrift.suite.schema import TargetEntry
from etdrift.suite.spec_keys import values_of
from etdrift.support.cores import THIS_CPU
from etdrift.support.digests import digest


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
        if isinstance(value, dict):
            return {key: filled(item) for key, item in value.items()}
        if isinstance(value, list):
            return list(map(filled, value))
        return value.replace(TOOLCHAIN_PLACEHOLDER, toolchain) if isinstance(value, str) else value

    return replace(target, options=filled(target.options))


def _identity(lineage: Lineage, written: dict[str, Any], folder: Path, cpu: str | None) -> str:
    """History depends on this: a change to it starts a new series for every user."""

    def spelled(text: str) -> str:
        return "none" if text.lower() == "none" else os.path.normpath(text).removeprefix(f"{folder}/")

    written, specs = copy.deepcopy(written), [*BACKENDS, *RUNNERS]
    no_other_program = [
        "runner",
        "check_ir_validity",
        *(key for each in specs for key in each.outside_series),
    ]
    for section, key in _present(written, no_other_program):
        del section[key]
    for section, key in _present(
        written, ["quantize", "lower", *(key for each in specs for key in each.paths)]
    ):
        section[key] = spelled(section[key])
    written["cpu"] = [cpu] if cpu else []  # adding a core must not reset the history of the others
    written["passes"] = [spelled(text) for text in written.get("passes", ())]
    options = {key: value for key, value in written.items() if value not in ([], {}) or key == "quantization"}
    return digest(lineage.built_in[-1].name if lineage.built_in else "", json.dumps(options, sort_keys=True))


def _present(written: dict[str, Any], keys: Iterable[str]) -> Iterator[tuple[dict[str, Any], str]]:
    """Takes keys as `key` or `section.key`. Gives those that are set, each with the mapping that holds it."""
    for dotted in dict.fromkeys(keys):
        name, _, key = dotted.rpartition(".")
        if key in (section := written.get(name, {}) if name else written):
            yield section, key
