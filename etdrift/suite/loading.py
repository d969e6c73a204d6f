"""Loads a suite, and expands it into cases. Every mistake in the file is found while loading."""

import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import count
from pathlib import Path

from pydantic import ValidationError

from etdrift.case import Case, ModelSpec, Source, ToolchainSpec
from etdrift.errors import UserError
from etdrift.suite import entries, references
from etdrift.suite.document import Document, read_document
from etdrift.suite.fields import EntryError, as_name, matching, report, schema_problems
from etdrift.suite.mistakes import entry_mistakes
from etdrift.suite.schema import Destination, HuntEntry, Schedule, SuiteFile
from etdrift.suite.settings import case_settings
from etdrift.suite.targets import (
    CONFIGS,
    built_in_targets,
    for_toolchain,
    lineages,
    resolve_targets,
    unlisted_targets,
)
from etdrift.support.suggestions import suggestion

BUILT_IN_SUITES = ("smoke", "nightly", "operators")
GENERATED = "generated"  # the source of a hunt's models
# At two seconds each, these fill more than a night.
MAX_CASES = 50_000
# Each entry is matched against every model.
MAX_EXPECTED = 2_000
# ExecuTorch takes minutes to lower a decoder of 30 layers with dynamic shapes.
_GENERATION_SECONDS = 3600
_CASES_NAMED = 4
_YAML = (".yaml", ".yml")


@dataclass(frozen=True)
class Suite:
    name: str
    path: Path
    schedule: Schedule | None
    retention_days: int | None
    notify: tuple[Destination, ...]
    model_names: tuple[str, ...]
    target_names: tuple[str, ...]
    toolchains: tuple[ToolchainSpec, ...]
    requires: tuple[str, ...]
    pairs: tuple[Case, ...] = field(repr=False)  # each model on each of its targets, in no toolchain yet
    known_failures: tuple[entries.KnownFailure, ...] = field(repr=False)
    unused_targets: tuple[str, ...] = ()
    lone_source: bool = False  # it has no file, and offers every built-in target
    hunt: HuntEntry = field(default_factory=HuntEntry)
    hunts_nightly: bool = False
    # For a hunt: a case for each of its targets and each built-in one, with the settings of no model.
    blank_cases: Callable[[], list[Case]] = field(default=list, repr=False, compare=False)

    @property
    def folder(self) -> Path:
        return self.path.parent

    @property
    def toolchain_names(self) -> tuple[str, ...]:
        return tuple(spec.name for spec in self.toolchains)

    def toolchain(self, text: str) -> ToolchainSpec:
        """A name from the suite, `current`, a release, or the path of a Python."""
        return entries.find_toolchain(text, self.toolchains, self.requires)

    def cases(
        self,
        models: Sequence[str] = (),
        targets: Sequence[str] = (),
        toolchains: Sequence[str] = (),
        tags: Sequence[str] = (),
    ) -> list[Case]:
        """`models`, `targets` and `tags` filter, by glob. `toolchains` replaces the suite's."""
        if self.lone_source and not targets:
            raise UserError("a model with no suite needs --target, such as xnnpack-fp32 or ethos-u55-128")
        pairs = self._filtered(models, targets, tags)
        specs = list(dict.fromkeys(map(self.toolchain, toolchains))) or self.toolchains
        for spec in specs:
            entries.check_present(spec)
        return [self._in_toolchain(pair, spec) for spec in specs for pair in pairs]

    def one_case(self, model: str | None, target: str | None, toolchain: str | None, what: str) -> Case:
        """`what` needs it, such as "advice"."""
        cases = self.cases(*([name] if name else [] for name in (model, target, toolchain)))
        if cases[1:]:
            named = ", ".join(str(case.key) for case in cases[:_CASES_NAMED])
            named += ", ..." if cases[_CASES_NAMED:] else ""
            raise UserError(
                f"{what} is for one case, not {len(cases)} ({named}): choose with --model and --target"
            )
        return cases[0]

    def hunted_cases(self, targets: Sequence[str], toolchains: Sequence[str]) -> list[Case]:
        """A glob chooses among the suite's own targets, if any of them fits."""
        if not (wanted := targets or self.hunt.targets or (() if self.lone_source else self.target_names)):
            raise UserError("a hunt with no suite needs --target, such as xnnpack-fp32 or ethos-u55-128")
        blanks = self.blank_cases()
        groups = sorted({case.target.group for case in blanks if case.target.group})
        everything = [*(case.target.name for case in blanks), *groups]
        own = [name for name in everything if name in self.target_names or name in groups]
        try:
            chosen = [
                name
                for pattern in wanted
                for name in matching(pattern, own)
                or entries.select([pattern], everything, "target", (), "that is built in or of the suite")
            ]
        except EntryError as error:
            raise UserError(str(error)) from None
        spec = self.toolchain(toolchains[0]) if toolchains else self.toolchains[0]
        entries.check_present(spec)
        return [
            self._in_toolchain(case, spec)
            for case in blanks
            if {case.target.name, case.target.group} & {*chosen}
        ]

    def cases_in(self, spec: ToolchainSpec) -> list[Case]:
        """Whether or not this machine has the toolchain."""
        return [self._in_toolchain(pair, spec) for pair in self.pairs]

    def _filtered(self, models: Sequence[str], targets: Sequence[str], tags: Sequence[str]) -> list[Case]:
        all_tags = sorted({tag for pair in self.pairs for tag in pair.model.tags})
        groups = sorted({pair.target.group for pair in self.pairs if pair.target.group})
        try:
            model_names = set(entries.select(models, self.model_names, "model", ()))
            target_names = set(entries.select(targets, [*self.target_names, *groups], "target", ()))
            tag_names = set(entries.select(tags, all_tags, "tag", ())) if tags else set()
        except EntryError as error:
            raise UserError(f"{self.path}: {error}") from None
        pairs = [pair for pair in self.pairs if pair.model.name in model_names]
        pairs = [pair for pair in pairs if not tags or tag_names.intersection(pair.model.tags)]
        if not pairs:
            raise UserError(
                f"{self.path}: no model is both {' or '.join(models)} and tagged {' or '.join(tags)}"
            )
        if chosen := [pair for pair in pairs if target_names & {pair.target.name, pair.target.group}]:
            return chosen
        theirs = ", ".join(dict.fromkeys(pair.target.name for pair in pairs))
        raise UserError(
            f"{self.path}: the chosen models do not run on {' or '.join(targets)}, only on {theirs}"
        )

    def _in_toolchain(self, pair: Case, spec: ToolchainSpec) -> Case:
        known = [k for k in self.known_failures if k.applies(pair.model.name, pair.target, spec.name)]
        return replace(
            pair,
            toolchain=spec,
            target=for_toolchain(pair.target, spec.name),
            expected=tuple(failure for entry in known for failure in entry.failures),
        )


def load_suite(suite: str | Path) -> Suite:
    """Takes a file's path, a folder that holds suite.yaml, a built-in suite's name, or one model's source."""
    text = str(suite)
    path = references.absolute(Path.cwd(), text)
    names_a_file = references.is_file(path) or references.is_folder(path) or path.suffix in _YAML
    if (":" in text and not names_a_file) or text.endswith((".pt2", ".py", ".pte")):
        return _of_source(text)
    return suite_of(read_document(_find(text, path)))


def built_in_suite() -> Suite:
    """For a hunt with no suite."""
    return replace(_of_source(f"{GENERATED}:hunt"), name="hunt")


def suite_of(document: Document) -> Suite:
    try:
        return _resolve(SuiteFile.model_validate(document.data), document.path)
    except ValidationError as error:
        problems = schema_problems(document, error)
    except EntryError as error:
        problems = [document.describe(error.location, str(error))]
    others = entry_mistakes(document.data, document.path.parent)
    problems += [document.describe(each.location, str(each)) for each in others]
    raise UserError(report(problems))


def _of_source(text: str) -> Suite:
    written = SuiteFile.model_validate({"models": [text], "targets": list(built_in_targets())})
    try:
        [(_, first), *others] = entries.expanded(written.models)
        name = text.partition(":")[0].lower() if others else entries.model_spec(first, Path.cwd(), ()).name
        return replace(_resolve(written, Path.cwd() / f"{name}.yaml"), lone_source=True)
    except EntryError as error:
        raise UserError(f"{text}: {error}") from None


def _find(text: str, path: Path) -> Path:
    if not references.is_file(path) and text.lower() in BUILT_IN_SUITES:
        return CONFIGS / f"{text.lower()}.yaml"
    for candidate in (path, path / "suite.yaml"):
        if references.is_file(candidate):
            return Path(os.path.realpath(candidate.parent)) / candidate.name
    nearby = sorted(path.parent.glob("*.y*ml")) if references.is_folder(path.parent) else []
    choices = [*BUILT_IN_SUITES, *(str(Path(text).parent / other.name) for other in nearby)]
    raise UserError(f"{text!r} is neither a suite file nor a built-in suite; {suggestion(text, choices)}")


def _resolve(written: SuiteFile, path: Path) -> Suite:
    name, folder = written.name or as_name(path.stem), path.parent
    toolchains = [
        entries.toolchain_spec(entry, written.requires, folder, ("toolchains", position))
        for position, entry in enumerate(written.toolchains)
    ] or [entries.CURRENT]
    toolchain_names = [spec.name for spec in toolchains]
    _check_unique("toolchains", toolchain_names)
    pairs = _pairs(written, name, folder, MAX_CASES // len(toolchains))
    model_names = tuple(dict.fromkeys(pair.model.name for pair in pairs))
    target_names = tuple(dict.fromkeys(pair.target.name for pair in pairs))
    defined = [*target_names, *(entry.name for entry in written.targets)]
    used = {(pair.target.group or pair.target.name).casefold() for pair in pairs}
    used |= {entry.extends.casefold() for entry in written.targets if entry.extends}
    if len(written.expected) > MAX_EXPECTED:
        raise EntryError(("expected",), f"more than {MAX_EXPECTED:,} entries; merge them with lists or globs")
    known_failures = tuple(
        entries.known_failure(entry, model_names, defined, toolchain_names, ("expected", position))
        for position, entry in enumerate(written.expected)
    )
    return Suite(
        name=name,
        path=path,
        schedule=written.schedule,
        retention_days=written.retention_days,
        notify=tuple(written.notify),
        model_names=model_names,
        target_names=target_names,
        toolchains=tuple(toolchains),
        requires=tuple(written.requires),
        pairs=tuple(pairs),
        known_failures=known_failures,
        unused_targets=tuple(entry.name for entry in written.targets if entry.name.casefold() not in used),
        hunt=written.hunt or HuntEntry(),
        hunts_nightly=written.hunt is not None,
        blank_cases=partial(_blank_cases, written, name, folder),
    )


def _blank_cases(written: SuiteFile, suite: str, folder: Path) -> list[Case]:
    listed = {lineage.name: lineage for lineage in lineages(written.targets)}
    every = listed | unlisted_targets(list(built_in_targets()), list(listed), ())
    model = ModelSpec(GENERATED, Source(GENERATED, "model"))
    return [
        Case(suite, folder, model, target, **case_settings(written, *lineage.entries))
        for lineage in every.values()
        for target in resolve_targets(lineage, folder, None)
    ]


def _pairs(written: SuiteFile, suite: str, folder: Path, most: int) -> list[Case]:
    _check_unique("targets", [entry.name for entry in written.targets])
    by_name = {lineage.name: lineage for lineage in lineages(written.targets)}
    listed = list(by_name)
    positions, listed_models = zip(*entries.expanded(written.models), strict=True)
    models = [
        entries.model_spec(entry, folder, ("models", at))
        for at, entry in zip(positions, listed_models, strict=True)
    ]
    _check_unique("models", [model.name for model in models], positions)
    chosen: list[tuple[int, str]] = []
    for index, (position, entry) in enumerate(zip(positions, listed_models, strict=True)):
        if entry.quantize:
            references.recipe(folder, entry.quantize, ("models", position, "quantize"))
        at = ("models", position, "targets")
        if not (entry.targets or listed):
            problem = f"{models[index].name} has no targets; give `targets` to it or to the suite"
            raise EntryError(at, f"{problem}, such as [xnnpack-fp32]")
        unlisted = unlisted_targets(entry.targets or (), listed, at)
        by_name |= unlisted
        names = entries.select(entry.targets, [*listed, *unlisted], "target", at)
        chosen += [(index, name) for name in names]
        if len(chosen) > most:
            raise EntryError(("models",), f"the suite has more than {MAX_CASES:,} cases; split it")
    # A model's own recipe makes another target of each of the suite's.
    variants = dict.fromkeys((name, listed_models[index].quantize) for index, name in chosen)
    variants |= dict.fromkeys((name, None) for name in by_name.keys() - {name for name, _ in variants})
    targets = {(name, recipe): resolve_targets(by_name[name], folder, recipe) for name, recipe in variants}
    pairs = []
    for index, name in chosen:
        entry, model = listed_models[index], models[index]
        settings = case_settings(written, *by_name[name].entries, entry)
        if model.generate:
            settings.setdefault("timeout", _GENERATION_SECONDS)
        pairs += [Case(suite, folder, model, target, **settings) for target in targets[name, entry.quantize]]
    return pairs


def _check_unique(section: str, names: Sequence[str], positions: Iterable[int] | None = None) -> None:
    seen: set[str] = set()
    for position, name in zip(positions or count(), names, strict=False):
        if name.casefold() in seen:
            raise EntryError((section, position), f"two are called {name!r}; give each its own `name`")
        seen.add(name.casefold())
