"""Adds the keys that backends, runners and checks declare to a section of the suite."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from pydantic import create_model

from etdrift.registry.discovery import Registry, Spec
from etdrift.suite.fields import Section


def with_keys_of(
    title: str, registries: Sequence[Registry[Any]], section: Any, reserved: Iterable[str] = ()
) -> Any:
    """A subclass of `section`. A plug-in that wants a key which is taken becomes unusable."""
    taken = {*section.model_fields, *reserved, *(key for each in registries for key in _built_in_keys(each))}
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


def _built_in_keys(registry: Registry[Any]) -> list[str]:
    return [key for spec in registry if not spec.plugin for key in spec.key_names]


def _objection(spec: Spec, taken: set[str]) -> str | None:
    owner = f"the {spec.kind} {spec.name} of {spec.plugin.name if spec.plugin else 'etdrift'}"
    if spec.options and not (isinstance(spec.options, type) and issubclass(spec.options, Section)):
        return f"{owner} has `options` that are no subclass of etdrift.plugin.spec.Options"
    if clash := taken.intersection(spec.key_names):
        return f"{owner} wants the suite key `{min(clash)}`, which is taken; give it another name"
    return None
