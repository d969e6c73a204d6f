"""Follows `extends`, and keeps what the user wrote apart from what etdrift's own targets add."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from etdrift import configs
from etdrift.registry.runners import RUNNERS
from etdrift.suite.document import Location, read_document
from etdrift.suite.fields import EntryError, validate
from etdrift.suite.schema import TargetEntry
from etdrift.suite.settings import Settings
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


def lineages(entries: Sequence[TargetEntry]) -> list[Lineage]:
    index = {entry.name.casefold(): position for position, entry in enumerate(entries)}
    return [_lineage(position, entries, index) for position in range(len(entries))]


def merged_options(entries: Sequence[TargetEntry]) -> dict[str, Any]:
    """Mappings merge key by key; anything else, a list too, is replaced."""
    options: dict[str, Any] = {}
    for entry in entries:
        written = {key: value for key, value in entry.written().items() if key not in _NOT_OPTIONS}
        for key in written.keys() & RIVALS:
            for rival in RIVALS[key] - {written.get("runner")}:
                options.pop(rival, None)
        for key, value in written.items():
            options[key] = options.get(key, {}) | value if isinstance(value, dict) else value
    return options


def _lineage(position: int, entries: Sequence[TargetEntry], index: Mapping[str, int]) -> Lineage:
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
        own = " (a target of your own needs `extends` or `backend`)"
        raise EntryError(("targets", chain[0]), f"no built-in target is called {entry.name!r}{own}; {hint}")
    return Lineage(
        built_in=_built_in_chain(parent) if parent in built_in_targets() else (),
        own=tuple(entries[link] for link in chain),
        locations=tuple(("targets", link) for link in chain),
    )


def _built_in_chain(name: str) -> tuple[TargetEntry, ...]:
    entry = built_in_targets()[name]
    return (*_built_in_chain(entry.extends), entry) if entry.extends else (entry,)
