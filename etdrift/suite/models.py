"""Turns a suite's model entries into what a worker loads."""

from pathlib import Path

from etdrift.case import CodeRef, Generate, ModelSpec, SourceKind
from etdrift.suite import references
from etdrift.suite.document import Location
from etdrift.suite.fields import EntryError
from etdrift.suite.names import as_name
from etdrift.suite.schema import ModelEntry
from etdrift.support.variables import REFERENCE, texts_in


def model_spec(entry: ModelEntry, folder: Path, at: Location) -> ModelSpec:
    def path(key: str, *, or_folder: bool = False) -> Path | None:
        text = getattr(entry, key)
        return references.existing(folder, text, (*at, key), or_folder=or_folder) if text else None

    def code(key: str) -> CodeRef | None:
        text = getattr(entry, key)
        return references.code_ref(folder, text, (*at, key)) if text else None

    source = references.source(folder, entry.source, (*at, "source"))
    if source.kind is SourceKind.PT2 and entry.options:
        raise EntryError((*at, "options"), "a .pt2 file is already exported, and takes no options")
    if any("${env:" in REFERENCE.sub("", text) for text in texts_in(entry.options)):
        raise EntryError(
            (*at, "options"), "write a variable as ${env:NAME}, with a name of letters, digits and _"
        )
    program, program_data = path("program"), path("program_data")
    if program_data and not program:
        raise EntryError((*at, "program_data"), "needs the `program` that it belongs to")
    if program and not program_data and references.is_file(program.with_suffix(".ptd")):
        program_data = program.with_suffix(".ptd")
    location = Path(source.location)
    is_file = source.kind in (SourceKind.CODE, SourceKind.PT2)
    return ModelSpec(
        name=entry.name or as_name(source.name or (location.stem if is_file else location.name)),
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
        generate=_generate(entry, source.kind, folder, at),
        classes=_classes(entry.classes, folder, (*at, "classes")),
    )


def _classes(names: list[str], folder: Path, at: Location) -> tuple[str, ...] | Path:
    """No classifier has one class, so one name is a file's."""
    return references.existing(folder, names[0], at) if len(names) == 1 else tuple(names)


def _generate(entry: ModelEntry, kind: SourceKind, folder: Path, at: Location) -> Generate | None:
    if entry.generate is None:
        return None
    if kind is not SourceKind.HF:
        raise EntryError(
            (*at, "generate"), "is for an hf: decoder; a factory gives its steps as a `sequence`"
        )
    if rival := next((key for key in ("inputs", "calibration", "labels") if getattr(entry, key)), None):
        raise EntryError((*at, rival), "cannot go with `generate`, whose `prompts` make the samples")
    prompts = entry.generate.prompts
    if len(prompts) == 1 and prompts[0].lower().endswith(".txt"):
        return Generate(
            references.existing(folder, prompts[0], (*at, "generate", "prompts")), entry.generate.tokens
        )
    return Generate(tuple(prompts), entry.generate.tokens)
