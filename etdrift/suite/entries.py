"""Turns a suite's models, toolchains and known failures into the parts of a case."""

import glob
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from pkgutil import resolve_name

from etdrift.case import CodeRef, Expected, ModelSpec, Target, ToolchainSpec
from etdrift.errors import UserError
from etdrift.registry.sources import SOURCES
from etdrift.suite import references
from etdrift.suite.document import Location
from etdrift.suite.fields import EntryError, as_name, check_name, matching
from etdrift.suite.schema import ExpectedEntry, ModelEntry, ToolchainEntry
from etdrift.suite.settings import values_of
from etdrift.suite.targets import built_in_targets
from etdrift.support.digests import digest
from etdrift.support.suggestions import suggestion
from etdrift.support.variables import REFERENCE, texts_in
from etdrift.toolchains.releases import known_releases, looks_like_release, parse_release

CURRENT = ToolchainSpec()


def expanded(written: Sequence[ModelEntry], first_position: int = 0) -> list[tuple[int, ModelEntry]]:
    """An entry for each model, with its position in the file. `zoo:conv*` and `zoo:tag:pooling` give several.

    They leave out a model that has an entry of its own, or that an earlier glob or tag took.
    """
    taken, found = {entry.source.casefold() for entry in written}, []
    for position, entry in enumerate(written, first_position):
        kind, _, pattern = entry.source.partition(":")
        catalog = SOURCES[kind.lower()].catalog
        by_tag, tag = pattern.lower().startswith("tag:"), pattern[4:]
        if not (catalog and (by_tag or glob.has_magic(pattern))):
            found.append((position, entry))
            continue
        at, models = ("models", position), resolve_name(catalog)()
        if entry.name:
            raise EntryError(
                (*at, "name"), f"{entry.source} names several models, so each keeps its own name"
            )
        every_tag = sorted({each for tags in models.values() for each in tags})
        chosen = {*select([tag], every_tag, "tag", (*at, "source"), f"of the {kind}")} if by_tag else set()
        names = [name for name in models if chosen & {*models[name]}] or select(
            [pattern], [*models], "model", (*at, "source"), f"of the {kind}"
        )
        for name in names:
            if (source := f"{kind.lower()}:{name}") not in taken:
                taken.add(source)
                tags = list(dict.fromkeys([*models[name], *entry.tags]))
                found.append((position, entry.model_copy(update={"source": source, "tags": tags})))
    return found


def model_spec(entry: ModelEntry, folder: Path, at: Location) -> ModelSpec:
    def path(key: str, *, or_folder: bool = False) -> Path | None:
        text = getattr(entry, key)
        return references.existing(folder, text, (*at, key), or_folder=or_folder) if text else None

    def code(key: str) -> CodeRef | None:
        text = getattr(entry, key)
        return references.code_ref(folder, text, (*at, key)) if text else None

    source = references.source(folder, entry.source, (*at, "source"))
    spec = SOURCES[source.kind]
    for each in SOURCES:  # another source's rules say why its key is out of place here
        if each.rules and (each is spec or any(getattr(entry, key) for key in each.key_names)):
            for key, problem in each.rules(entry):
                raise EntryError((*at, key), problem)
    if any("${env:" in REFERENCE.sub("", text) for text in texts_in(entry.options)):
        raise EntryError(
            (*at, "options"), "write a variable as ${env:NAME}, with a name of letters, digits and _"
        )
    program, program_data = path("program"), path("program_data")
    if program_data and not program:
        raise EntryError((*at, "program_data"), "needs the `program` that it belongs to")
    if program and not program_data and references.is_file(program.with_suffix(".ptd")):
        program_data = program.with_suffix(".ptd")
    location, names = Path(source.location), tuple(entry.classes)
    own_keys = spec.resolve(values_of(spec, entry), folder, lambda key: (*at, key)) if spec.resolve else {}
    return ModelSpec(
        name=entry.name or as_name(source.name or (location.stem if spec.suffix else location.name)),
        source=source,
        options=entry.options,
        inputs=path("inputs", or_folder=True),
        calibration=path("calibration", or_folder=True),
        preprocess=code("preprocess"),
        labels=path("labels", or_folder=True),
        metric=code("metric"),
        program=program,
        program_data=program_data,
        tags=tuple(entry.tags),
        strict=entry.strict,
        feedback=entry.feedback,
        # A classifier has at least two classes, so a single entry is the name of a file of classes.
        classes=references.existing(folder, names[0], (*at, "classes")) if len(names) == 1 else names,
        **own_keys,
    )


def find_toolchain(
    text: str, defined: Sequence[ToolchainSpec] = (), requires: Sequence[str] = (), folder: Path | None = None
) -> ToolchainSpec:
    """One of `defined`, `current`, a release, or the path of a Python (from `folder`, else from here)."""
    # A suite may call a Python of its own `1.2`, and that is then no short form of a release.
    is_defined = any(spec.name.casefold() == text.casefold() for spec in defined)
    name = parse_release(text) if looks_like_release(text) and not is_defined else text
    for spec in (*defined, CURRENT):
        if spec.name.casefold() == name.casefold():
            return spec
    if looks_like_release(name):
        return ToolchainSpec(name, release=name, requires=tuple(requires))
    path = references.absolute(folder or Path.cwd(), text)
    if "/" in text or references.is_file(path / "bin/python"):
        found = _of_python(path)
        return next((spec for spec in defined if spec.python == found.python), found)
    hint = suggestion(text, [*(spec.name for spec in defined), CURRENT.name, *known_releases()])
    raise UserError(f"{text!r} is no toolchain of the suite, release, or path to a Python; {hint}")


def toolchain_spec(
    entry: ToolchainEntry, requires: Sequence[str], folder: Path, at: Location
) -> ToolchainSpec:
    try:
        spec = _spec(entry, [*requires, *entry.requires], folder)
    except (UserError, ValueError) as error:
        raise EntryError(at, str(error)) from None
    if entry.requires and not spec.release:
        raise EntryError((*at, "requires"), f"is for releases: etdrift installs nothing into {spec.name}")
    return spec


def _spec(entry: ToolchainEntry, requires: Sequence[str], folder: Path) -> ToolchainSpec:
    if entry.release and entry.python:
        raise ValueError("a toolchain has either `release` or `python`")
    if entry.release:
        release = parse_release(entry.release)
        spec = ToolchainSpec(release, release=release, requires=tuple(requires))
    elif entry.python:
        spec = _of_python(references.absolute(folder, entry.python))
    elif entry.name:
        return find_toolchain(entry.name, requires=requires, folder=folder)
    else:
        raise ValueError("a toolchain needs `release` or `python`")
    if not entry.name:
        return spec
    if entry.name.casefold() == CURRENT.name:
        raise ValueError("`current` is the Python that runs etdrift; give this toolchain another name")
    return ToolchainSpec(check_name(entry.name), spec.release, spec.python, spec.requires)


def check_present(spec: ToolchainSpec) -> None:
    """Only for the toolchains that a run uses: a shared suite may name one that this machine lacks."""
    if spec.python and not references.is_file(spec.python):
        raise UserError(
            f"toolchain {spec.name}: there is no Python at {spec.python}; "
            "mend the path, or choose the toolchains with --toolchain"
        )


def _of_python(path: Path) -> ToolchainSpec:
    """An environment's or a project's folder stands for its Python."""
    python = next(filter(references.is_file, (path / "bin/python", path / ".venv/bin/python")), path)
    folders = (folder.name for folder in python.parents if folder.name not in ("bin", ".venv", "venv", ""))
    # History is kept by name, so two Pythons must not share one.
    name = f"{as_name(next(folders, 'python')[:20])}-{digest(str(python.parent))[:6]}"
    return ToolchainSpec(name, python=python)


@dataclass(frozen=True)
class KnownFailure:
    models: frozenset[str]
    targets: frozenset[str]
    toolchains: tuple[str, ...]  # globs: `--toolchain` can bring one that the suite does not list
    failures: tuple[Expected, ...]

    def applies(self, model: str, target: Target, toolchain: str) -> bool:
        named = model in self.models and not self.targets.isdisjoint((target.name, target.group))
        return named and any(matching(pattern, [toolchain]) for pattern in self.toolchains)


def select(
    patterns: Sequence[str] | None,
    names: Collection[str],
    noun: str,
    at: Location,
    within: str = "of the suite",
) -> list[str]:
    """The names that match, in their own order. No patterns select all, and each must match something."""
    chosen: set[str] = set()
    for position, pattern in enumerate(patterns or ["*"]):
        if not (found := matching(pattern, names)):
            problem = f"no {noun} {within} matches {pattern!r}; {suggestion(pattern, names)}"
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
