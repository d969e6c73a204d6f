"""Turns a suite's model entries into what a worker loads."""

from pathlib import Path

from etdrift.case import CodeRef, ModelSpec
from etdrift.registry.sources import SOURCES
from etdrift.suite import references
from etdrift.suite.document import Location
from etdrift.suite.fields import EntryError
from etdrift.suite.names import as_name
from etdrift.suite.schema import ModelEntry
from etdrift.suite.spec_keys import values_of
from etdrift.support.variables import REFERENCE, texts_in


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
    location = Path(source.location)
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
        classes=_classes(entry.classes, folder, (*at, "classes")),
        **own_keys,
    )


def _classes(names: list[str], folder: Path, at: Location) -> tuple[str, ...] | Path:
    """A classifier has at least two classes, so a single entry is the name of a file of classes."""
    return references.existing(folder, names[0], at) if len(names) == 1 else tuple(names)
