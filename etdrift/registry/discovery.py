"""Loads the specs of one group of entry points."""

import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from enum import Enum
from functools import cached_property
from importlib.metadata import EntryPoint, entry_points
from importlib.util import find_spec
from pathlib import Path
from typing import Any, ClassVar, Generic, TypeVar

from etdrift.errors import UserError

Conflict = tuple[str, str]  # the key to blame, and the problem
Locate = Callable[[str], tuple[str | int, ...]]  # gives the place in the suite file where a key is set


@dataclass(frozen=True)
class Plugin:
    """The installed distribution that a spec came from."""

    name: str
    version: str
    package: str  # its top-level import name
    folder: str | None  # in which that package lies


@dataclass(frozen=True, kw_only=True)
class Spec:
    """What etdrift must know of a backend, runner, check or source without importing torch.

    A field that says `module:name` is imported only when it is needed.
    """

    kind: ClassVar[str]

    name: str
    implementation: str  # its code that runs in a toolchain
    options: Any = None  # a pydantic model of the suite's section that has this spec's name
    keys: Any = None  # a pydantic model of the keys that stand outside such a section
    rules: Callable[[Any], Iterable[Conflict]] | None = None  # takes the suite's entry
    # Takes the values of its keys, the suite's folder and a `Locate`. Gives the values to change.
    resolve: Callable[[dict[str, Any], Path, Locate], dict[str, Any]] | None = None
    paths: tuple[str, ...] = ()  # the keys that name a file, as `key` or `section.key`
    outside_series: tuple[str, ...] = ()  # and those whose change starts no new series

    plugin: Plugin | None = field(default=None, repr=False)  # None for a built-in one
    problem: str | None = None  # why it cannot be used. The other fields then have their defaults

    @cached_property
    def key_names(self) -> list[str]:
        return [*(self.keys.model_fields if self.keys else ()), *([self.name] if self.options else ())]


AnySpec = TypeVar("AnySpec", bound=Spec)


class Registry(Generic[AnySpec]):
    """A spec that is broken or missing becomes one that has a `problem`, so only its own cases fail."""

    def __init__(self, group: str, spec_class: type[AnySpec]) -> None:
        self.group, self._spec_class = group, spec_class
        self._specs: Mapping[str, AnySpec] | None = None
        self._loading = threading.RLock()

    @property
    def specs(self) -> Mapping[str, AnySpec]:
        """By the names of their entry points, the built-in ones first."""
        with self._loading:
            if self._specs is None:
                self._specs = self._load_all()
            return self._specs

    @specs.setter
    def specs(self, specs: Mapping[str, AnySpec]) -> None:
        self._specs = specs

    def __iter__(self) -> Iterator[AnySpec]:
        return iter(self.specs.values())

    def __getitem__(self, name: str) -> AnySpec:
        missing = f"no installed package offers the {self._spec_class.kind} {name}; install its plug-in"
        return self.specs.get(name) or self.unusable(name, missing)

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(spec.name for spec in self))

    def _load_all(self) -> dict[str, AnySpec]:
        found = sorted(entry_points(group=self.group), key=lambda each: (not _is_built_in(each), each.name))
        if not any(map(_is_built_in, found)):
            raise UserError(
                f"etdrift's own {self._spec_class.kind}s are not registered; install etdrift again, "
                "with `make install` in a checkout"
            )
        specs: dict[str, AnySpec] = {}
        for entry in found:
            if (rival := specs.get(entry.name)) is None:
                specs[entry.name] = self._load(entry)
                continue
            plugin, owner = _plugin(entry), rival.plugin.name if rival.plugin else "etdrift"
            problem = f"both {owner} and {plugin.name} offer a {rival.kind} called {entry.name}; rename one"
            # A built-in one goes on working, and the doctor shows the clash. Two plug-ins leave a doubt.
            name = entry.name if rival.plugin else f"{entry.name}@{plugin.name}"
            specs[name] = replace(self.unusable(name, problem), plugin=plugin)
        return specs

    def _load(self, entry: EntryPoint) -> AnySpec:
        if _is_built_in(entry):
            built_in: AnySpec = entry.load()
            return built_in
        plugin = _plugin(entry)
        try:
            spec = entry.load()
            if not isinstance(spec, self._spec_class):
                raise TypeError(f"{entry.value} must be a {self._spec_class.__name__}")
            for name in ("features", "capabilities", "backends"):
                if isinstance(getattr(spec, name, None), str | Enum):
                    raise TypeError(f"its `{name}` must be a list")
            if spec.name != entry.name:
                raise ValueError(f"its spec is called {spec.name!r}, and must have its entry point's name")
        except (Exception, SystemExit) as error:
            problem = (
                f"the {self._spec_class.kind} {entry.name} of {plugin.name} {plugin.version} could not be "
                f"loaded ({type(error).__name__}: {error}); repair or upgrade that package"
            )
            spec = self.unusable(entry.name, problem)
        loaded: AnySpec = replace(spec, plugin=plugin)
        return loaded

    def unusable(self, name: str, problem: str) -> AnySpec:
        return self._spec_class(name=name, implementation="", problem=problem)


def _is_built_in(entry: EntryPoint) -> bool:
    return entry.dist is not None and entry.dist.name == "etdrift"


def _plugin(entry: EntryPoint) -> Plugin:
    from packaging.utils import canonicalize_name

    assert entry.dist
    package = entry.module.partition(".")[0]
    module = find_spec(package)
    places = (module.submodule_search_locations or [module.origin or ""]) if module else []
    folder = next((str(Path(place).parent) for place in places if place), None)
    return Plugin(canonicalize_name(entry.dist.name), entry.dist.version, package, folder)
