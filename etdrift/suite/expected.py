"""Finds the cases that a suite's known failures are about."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from etdrift.case import Expected, Target
from etdrift.errors import UserError
from etdrift.suite.document import Location
from etdrift.suite.fields import EntryError
from etdrift.suite.inheritance import built_in_targets
from etdrift.suite.names import matching
from etdrift.suite.schema import ExpectedEntry
from etdrift.suite.toolchains import CURRENT
from etdrift.support.suggestions import suggestion
from etdrift.toolchains.releases import known_releases, looks_like_release, parse_release


@dataclass(frozen=True)
class KnownFailure:
    models: frozenset[str]
    targets: frozenset[str]
    toolchains: tuple[str, ...]  # globs: `--toolchain` can bring one that the suite does not list
    failures: tuple[Expected, ...]

    def applies(self, model: str, target: Target, toolchain: str) -> bool:
        named = model in self.models and not self.targets.isdisjoint((target.name, target.group))
        return named and any(matching(pattern, [toolchain]) for pattern in self.toolchains)


def select(patterns: Sequence[str] | None, names: Collection[str], noun: str, at: Location) -> list[str]:
    """The names that match, in their own order. No patterns select all, and each must match something."""
    chosen: set[str] = set()
    for position, pattern in enumerate(patterns or ["*"]):
        if not (found := matching(pattern, names)):
            problem = f"no {noun} of the suite matches {pattern!r}; {suggestion(pattern, names)}"
            raise EntryError((*at, position), problem)
        chosen.update(found)
    return [name for name in names if name in chosen]


def known_failure(
    entry: ExpectedEntry,
    models: Collection[str],
    targets: Collection[str],
    toolchains: Collection[str],
    at: Location,
) -> KnownFailure:
    """A built-in target or a release may be one that the suite does not run at present."""
    chosen_models = frozenset(select(entry.model, models, "model", (*at, "model")))
    chosen_targets = frozenset(
        select(entry.target, [*targets, *built_in_targets()], "target", (*at, "target"))
    )
    try:
        patterns = [_full_name(text, toolchains) for text in entry.toolchain or ["*"]]
    except UserError as error:
        raise EntryError((*at, "toolchain"), str(error)) from None
    possible = [*toolchains, CURRENT.name, *known_releases(), *filter(looks_like_release, patterns)]
    select(patterns, possible, "toolchain", (*at, "toolchain"))
    failures = tuple(
        Expected(kind, entry.reason, entry.stage, entry.layer, entry.code, entry.bound) for kind in entry.kind
    )
    return KnownFailure(chosen_models, chosen_targets, tuple(patterns), failures)


def _full_name(text: str, toolchains: Collection[str]) -> str:
    return parse_release(text) if looks_like_release(text) and text not in toolchains else text
