"""The four registries as a whole: what a case uses of them, and how they reach a worker."""

import pickle
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from typing import Any

from etdrift.case import Case
from etdrift.errors import PluginError
from etdrift.registry.backends import BACKENDS, backend_of
from etdrift.registry.checks import CHECKS
from etdrift.registry.discovery import Plugin, Registry, Spec
from etdrift.registry.runners import RUNNERS, runner_of
from etdrift.registry.sources import SOURCES
from etdrift.support.digests import folder_digest

REGISTRIES: tuple[Registry[Any], ...] = (BACKENDS, RUNNERS, CHECKS, SOURCES)
SOURCE_SUFFIX = "'s source"  # of the cause that has a digest of a package's files


def all_specs() -> Iterator[Spec]:
    return (spec for registry in REGISTRIES for spec in registry)


def used_by(case: Case) -> list[Spec]:
    checks = (CHECKS[name] for name in sorted(case.checks))
    return [backend_of(case.target), runner_of(case.target), SOURCES[case.model.source.kind], *checks]


def require_usable(case: Case) -> None:
    for spec in used_by(case):
        if spec.problem:
            raise PluginError(spec.problem)


def plugin_causes(case: Case) -> dict[str, str]:
    causes: dict[str, str] = {}
    for plugin in filter(None, (spec.plugin for spec in used_by(case))):
        causes |= {plugin.name: plugin.version, plugin.name + SOURCE_SUFFIX: _source_digest(plugin)}
    return causes


@cache
def _source_digest(plugin: Plugin) -> str:
    """A plug-in that is being developed changes while its version stays."""
    package = Path(plugin.folder or "", plugin.package)
    return folder_digest([package, package.with_suffix(".py")] if plugin.folder else [])


def snapshot() -> bytes:
    """For a worker, whose toolchain has neither pydantic nor our entry points, and so imports no spec."""

    def plain(spec: Spec) -> Spec:
        code: dict[str, Any] = {name: None for name, value in vars(spec).items() if callable(value)}
        twin = replace(spec, **code)
        vars(twin)["key_names"] = spec.key_names  # they come from the pydantic models, which stay behind
        return twin

    return pickle.dumps([{name: plain(spec) for name, spec in each.specs.items()} for each in REGISTRIES])


def restore(data: bytes) -> None:
    """In a worker, from a `snapshot`."""
    for registry, specs in zip(REGISTRIES, pickle.loads(data), strict=True):
        registry.specs = specs
    plugins = filter(None, (spec.plugin for spec in all_specs()))
    sys.meta_path.insert(0, _PluginFinder({each.package: each.folder for each in plugins}))


class _PluginFinder:
    """Lets any toolchain import the plug-ins, and no other package of etdrift's own environment."""

    def __init__(self, folders: Mapping[str, str | None]) -> None:
        self._folders = folders

    def find_spec(self, name: str, path: Sequence[str] | None, target: Any = None) -> ModuleSpec | None:
        folder = self._folders.get(name)
        found = PathFinder.find_spec(name, [folder]) if folder else None
        return found if found and found.origin else None  # a namespace may have parts in the toolchain
