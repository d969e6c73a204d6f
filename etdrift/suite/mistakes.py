"""Finds the mistakes of a suite that did not load, entry by entry, so that one reading can mend them all.

It leaves out a mistake that may only follow from another, such as a reference to an entry that is not valid.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError

from etdrift.suite import entries
from etdrift.suite.fields import EntryError, Section, listed
from etdrift.suite.schema import ExpectedEntry, ModelEntry, SuiteFile, TargetEntry, ToolchainEntry
from etdrift.suite.targets import lineage_at, positions, resolve_targets, unlisted_targets

Entry = TypeVar("Entry", bound=Section)


def entry_mistakes(data: Any, folder: Path) -> list[EntryError]:
    """`data` is the file's content, which need not fit the schema."""
    if not isinstance(data, dict):
        return []
    found: list[EntryError] = []
    # An unknown key may be a misspelt section, so then no list of names is known to be whole.
    whole = all(key in SuiteFile.model_fields or key.startswith(("x-", ".")) for key in data)
    targets = _check_targets(_section(data, "targets", TargetEntry), folder, found)
    models = _check_models(_section(data, "models", ModelEntry), targets if whole else None, folder, found)
    for at, toolchain in enumerate(_section(data, "toolchains", ToolchainEntry)):
        if toolchain:
            with _noted(found):
                entries.toolchain_spec(toolchain, [], folder, ("toolchains", at))
    for at, known in enumerate(_section(data, "expected", ExpectedEntry)):
        if known and models and whole:
            with _noted(found):
                entries.select(known.model, models, "model", ("expected", at, "model"))
    return found


def _check_targets(
    written: list[TargetEntry | None], folder: Path, found: list[EntryError]
) -> list[str] | None:
    """Returns their names, if all are known."""
    valid = [entry or TargetEntry(name="portable") for entry in written]
    index, all_valid = positions(valid), all(written)
    for at, entry in enumerate(written):
        if entry and (all_valid or not entry.extends):
            with _noted(found):
                resolve_targets(lineage_at(at, valid, index), folder, None)
    return [entry.name for entry in valid] if all_valid else None


def _check_models(
    written: list[ModelEntry | None], targets: list[str] | None, folder: Path, found: list[EntryError]
) -> list[str] | None:
    """Returns their names, if all are known."""
    names: dict[int, list[str]] = {}
    for at, entry in enumerate(written):
        if entry is None:
            continue
        with _noted(found):
            each_model = entries.expanded([entry], first_position=at)
            names[at] = [entries.model_spec(each, folder, ("models", at)).name for _, each in each_model]
        if targets is not None:
            with _noted(found):
                unlisted_targets(entry.targets or (), targets, ("models", at, "targets"))
    return [name for each in names.values() for name in each] if len(names) == len(written) else None


def _section(data: Mapping[str, Any], key: str, shape: type[Entry]) -> list[Entry | None]:
    """None stands for an entry that does not fit the schema, which is reported already."""

    def entry(value: Any) -> Entry | None:
        try:
            return shape.model_validate(value)
        except ValidationError:
            return None

    return [entry(value) for value in listed(data.get(key) or [])]


@contextmanager
def _noted(found: list[EntryError]) -> Iterator[None]:
    try:
        yield
    except EntryError as error:
        found.append(error)
