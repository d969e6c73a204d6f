"""Gives each sample its label: from a list, a table or its folder, with class names made indices."""

import json
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from etdrift.case import ModelSpec
from etdrift.errors import AmbiguousDataError, UserError
from etdrift.support.suggestions import suggestion_sentence
from etdrift.worker.models.files import entries, read_text
from etdrift.worker.models.label_tables import read_label_table


@dataclass(frozen=True)
class Labels:
    values: Any  # as a user's metric gets them
    classes: tuple[str, ...] = ()
    by_file: bool = False  # each is for all the rows of its sample
    file: Path | None = None
    lines: tuple[int, ...] = ()  # of each value, in a text file
    counts_folders: bool = False  # a class's index is only its folder's place among the others

    def place(self, position: int | None = None) -> str:
        """The file and line of a label, as the start of a message."""
        if self.file and self.lines and position is not None:
            return f"{self.file}, line {self.lines[position]}: "
        return f"{self.file}: " if self.file else ""


def suite_labels(spec: ModelSpec, own: Any, files: Sequence[str]) -> Labels:
    """`own` are the factory's labels. `files` has each sample's file, relative to `inputs`."""
    classes = _read_classes(spec.classes) if isinstance(spec.classes, Path) else spec.classes
    if spec.labels is None:
        labels = Labels(None if spec.inputs else own)  # a factory's belong to its own inputs
    elif spec.labels.is_dir():
        labels = _from_folders(spec.labels, spec.inputs, files, classes)
    else:
        labels = read_labels(spec.labels, files)
        _require_one_order(labels, files)
    return _with_classes(labels, classes or labels.classes)


def read_labels(path: Path, files: Sequence[str] = ()) -> Labels:
    try:
        match path.suffix.lower():
            case ".npy":
                return Labels(np.load(path, allow_pickle=False), file=path)
            case ".json":
                return Labels(json.loads(read_text(path)), file=path)
            case ".txt" | ".csv" | ".tsv":
                cells, by_file = read_label_table(path, files)
                values = [_number_or_text(text) for text, _ in cells]
                return Labels(values, (), by_file, path, tuple(line for _, line in cells))
    except (OSError, ValueError, EOFError) as error:
        raise UserError(f"Cannot read the labels in {path}: {error}") from None
    raise UserError(f"{path}: labels come from a .csv, .tsv, .txt, .npy or .json file, or from folders.")


def _from_folders(folder: Path, inputs: Path | None, files: Sequence[str], classes: Sequence[str]) -> Labels:
    if not (inputs and inputs.is_dir() and inputs.is_relative_to(folder)):
        raise UserError(f"`labels` is the folder {folder}, so `inputs` must be that folder too.")
    paths = [(inputs / file).relative_to(folder) for file in files]
    if loose := next((path for path in paths if len(path.parts) < 2), None):
        raise UserError(f"{folder / loose} lies in no class's folder. Move it into one.")
    names = sorted(each.name for each in entries(folder) if each.is_dir())
    # Unless they are indices, they count in the order that torchvision's ImageFolder gives them.
    implied = () if classes or all(map(str.isdecimal, names)) else tuple(names)
    return Labels(
        [_number_or_text(path.parts[0]) for path in paths],
        implied,
        True,
        folder,
        counts_folders=bool(implied),
    )


def _require_one_order(labels: Labels, files: Sequence[str]) -> None:
    """A list of labels may be in the order 1, 2, 10, as file managers show names, or in ours: 1, 10, 2."""
    values = labels.values.tolist() if isinstance(labels.values, np.ndarray) else labels.values
    if labels.by_file or not isinstance(values, list):
        return
    by_number = sorted(range(len(files)), key=lambda at: _with_numbers(files[at]))
    moved = [(at, other) for at, other in enumerate(by_number) if at != other]
    if not moved or (len(values) == len(files) and all(values[at] == values[other] for at, other in moved)):
        return
    early, late = (files[at] for at in moved[0])
    raise AmbiguousDataError(
        f"{labels.place()}These labels go by position, and the order of the files is ambiguous: {early} "
        f"comes before {late} as text, and after it by number. Write each file's name beside its label, "
        "in a .csv file, or pad the numbers in the names with zeros."
    )


def _with_numbers(file: str) -> list[list[tuple[str, int]]]:
    """A key that sorts as paths do, except that one number is compared with another by value."""
    return [
        [(other or "0", int(digits or 0)) for digits, other in re.findall(r"(\d+)|(\D)", part)]
        for part in file.split("/")
    ]


def _with_classes(labels: Labels, classes: tuple[str, ...]) -> Labels:
    if not classes or labels.values is None:
        return labels
    indices: dict[object, list[int]] = {}
    for index, name in enumerate(classes):
        indices.setdefault(_key(name), []).append(index)

    def index_of(position: int, label: Any) -> Any:
        if not isinstance(label, str | int | float):
            return label
        found = [classes.index(label)] if classes.count(label) == 1 else indices.get(_key(label), [])
        if found[1:]:
            raise UserError(f"{labels.place(position)}two `classes` are called {label!r}. Write the index.")
        if not found and isinstance(label, str):
            hint = suggestion_sentence(label, classes)
            raise UserError(f"{labels.place(position)}{label!r} is not one of the `classes`.{hint}")
        return found[0] if found else label

    values = labels.values
    if isinstance(values, np.ndarray) and values.dtype.kind == "U":
        values = values.tolist()
    if isinstance(values, list | tuple):
        values = [index_of(*pair) for pair in enumerate(values)]
    return replace(labels, values=values, classes=classes)


def _read_classes(path: Path) -> tuple[str, ...]:
    try:
        names = tuple(filter(None, map(str.strip, read_text(path).splitlines())))
    except OSError as error:
        raise UserError(f"Cannot read the classes in {path}: {error.strerror}") from None
    if not names:
        raise AmbiguousDataError(f"{path} holds no classes. Write a name on each line, in the model's order.")
    return names


def _key(label: str | float) -> object:
    value = _number_or_text(label) if isinstance(label, str) else label
    return unicodedata.normalize("NFC", value).casefold() if isinstance(value, str) else value


def _number_or_text(text: str) -> int | float | str:
    for number in (int, float):
        try:
            return number(text)
        except ValueError:
            continue
    return text
