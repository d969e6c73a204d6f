"""Gives each sample its label: from a list, a table or its folder, with class names made indices."""

import csv
import io
import json
import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import numpy as np
import torch

from etdrift.case import ModelSpec
from etdrift.errors import AmbiguousDataError, UserError
from etdrift.support.suggestions import suggestion_sentence
from etdrift.worker.models.files import entries, read_text

_SEPARATORS = "\t;,|"
_LABEL_HEADING = re.compile(
    r"((true|class) )?(labels?|class(es)?|targets?|category|y|ground truth|truth|answer)"
    r"( ?(id|idx|index|name))?"
)
_FILE_HEADING = re.compile(r"(file|path|image|img|audio|wav|sample)s?( ?(name|path|file|id))?|f?name")
_FILE_NAME = re.compile(r".+\.[a-z][a-z0-9]{1,11}", re.IGNORECASE)
_NUMBER = re.compile(r"[-+]?[\d.]*(e[-+]?\d+)?", re.IGNORECASE)


@dataclass(frozen=True)
class Labels:
    values: Any  # as a user's metric gets them
    classes: tuple[str, ...] = ()
    by_file: bool = False  # each is for all the rows of its sample
    file: Path | None = None
    lines: tuple[int, ...] = ()  # of each value, in a text file
    counts_folders: bool = False  # a class's index is only its folder's place among the others

    @property
    def is_list(self) -> bool:
        is_array = isinstance(self.values, np.ndarray | torch.Tensor) and self.values.ndim > 0
        return is_array or isinstance(self.values, list | tuple)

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
                cells, by_file = _read_table(path, files)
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
    values = [_number_or_text(path.parts[0]) for path in paths]
    return Labels(values, implied, by_file=True, file=folder, counts_folders=bool(implied))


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
        with suppress(ValueError):
            return number(text)
    return text


class _Row(NamedTuple):
    line: int
    cells: list[str]

    def at(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""

    @property
    def has_several(self) -> bool:
        return sum(map(bool, self.cells)) > 1


def _read_table(path: Path, files: Sequence[str]) -> tuple[list[tuple[str, int]], bool]:
    """Each label with its line, and whether they were matched to `files`, which has each sample's file."""
    text, finder, is_list = read_text(path), _FileFinder(files), path.suffix.lower() == ".txt"
    lines = [_Row(at, [line.strip()]) for at, line in enumerate(text.splitlines(), 1) if line.strip()]
    tables = [_read_csv(path, text, separator) for separator in _SEPARATORS]
    spaced = [_Row(row.line, row.cells[0].rsplit(maxsplit=1)) for row in lines]
    rows = max([*tables, spaced], key=lambda rows: finder.best_column(rows)[1])
    file_column, named = finder.best_column(rows)
    # Lines of a transcript may begin with a file's name by chance.
    if named and (not is_list or 2 * named >= min(len(rows), len(set(files)))):
        return _by_file(path, rows, file_column, finder, files), True
    rows = lines if is_list else max(tables, key=lambda rows: sum(len(row.cells) > 1 for row in rows))
    header, rows = _split_header(rows)
    if rows and rows[0].cells[1:] and (name := next(filter(_FILE_NAME.fullmatch, rows[0].cells), None)):
        inputs = f"are such as {files[0]}" if files else "are not files"
        problem = f"is not among the `inputs`, which {inputs}" if rows[0].has_several else "has no label"
        raise UserError(f"{path}, line {rows[0].line}: {name!r} {problem}.")
    return _labels(path, header, rows, None), False


def _read_csv(path: Path, text: str, separator: str) -> list[_Row]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
    try:
        rows = [_Row(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
    except csv.Error as error:
        raise UserError(f"{path}, line {reader.line_num}: {error}. Look for an unclosed quote.") from None
    return [row for row in rows if any(row.cells) and not row.cells[0].startswith("sep=")]


class _FileFinder:
    """Finds a sample's file by its path, by any end of that, and with or without its suffix."""

    def __init__(self, files: Sequence[str]) -> None:
        self._files: defaultdict[str, set[str]] = defaultdict(set)
        for file in files:
            for ending in _endings(file):
                stem = ending.removesuffix(PurePosixPath(ending).suffix)
                # A spreadsheet turns 007 into 7.
                for spelling in (ending, stem, stem.lstrip("0") or "0" if stem.isdecimal() else stem):
                    self._files[spelling].add(file)

    def find(self, text: str) -> set[str]:
        found = next((self._files[each] for each in _endings(text) if each in self._files), set())
        return {text} if text in found else found

    def best_column(self, rows: Sequence[_Row]) -> tuple[int, int]:
        """The column that names the most files, and how many it names."""
        wide = [row for row in rows if row.has_several]
        header = next((row for row in wide if any(map(_is_label_heading, row.cells))), _Row(0, []))

        def rank(column: int) -> tuple[int, bool]:
            heading, names = _folded(header.at(column)), [row.at(column) for row in wide]
            named = set() if _is_label_heading(heading) else set().union(*map(self.find, names))
            # Row numbers and class indices match files such as 1.png by chance, so they lose a tie.
            only_numbers = all(map(str.isdecimal, filter(self.find, names)))
            return len(named), bool(_FILE_HEADING.fullmatch(heading)) or not only_numbers

        column = max(range(max((len(row.cells) for row in wide), default=1)), key=rank)
        return column, rank(column)[0]


def _by_file(
    path: Path, rows: list[_Row], column: int, finder: _FileFinder, files: Sequence[str]
) -> list[tuple[str, int]]:
    start = next(at for at, row in enumerate(rows) if finder.find(row.at(column)))
    while start and rows[start - 1].has_several and _FILE_NAME.fullmatch(rows[start - 1].at(column)):
        start -= 1  # the row above is no header, but names a file that is missing
    header, rows = rows[start - 1] if start else None, rows[start:]
    found: dict[str, tuple[str, int]] = {}
    for row, (label, line) in zip(rows, _labels(path, header, rows, column), strict=True):
        where, name = f"{path}, line {line}", row.at(column)
        if not (matches := sorted(finder.find(name))):
            raise UserError(f"{where}: {name!r} is not among the `inputs`. Add the file, or remove the row.")
        if matches[1:]:
            raise UserError(f"{where}: {name!r} may be {matches[0]} or {matches[1]}. Write its folder too.")
        earlier, earlier_line = found.setdefault(matches[0], (label, line))
        if earlier != label:
            raise UserError(f"{where}: {name} is {label!r}, but {earlier!r} on line {earlier_line}.")
    if missing := [file for file in dict.fromkeys(files) if file not in found]:
        raise UserError(
            f"{path} labels {len(found)} of the {len(set(files))} files in `inputs`. "
            f"Add a row for {missing[0]}{f' and {len(missing) - 1} more' if missing[1:] else ''}."
        )
    return [found[file] for file in files]


def _split_header(rows: list[_Row]) -> tuple[_Row | None, list[_Row]]:
    """A header has a heading such as `label`, or is the only row that is not numbers. Titles may precede."""
    for at, row in enumerate(rows):
        if any(map(_is_label_heading, row.cells)):
            return row, rows[at + 1 :]
        if row.has_several or not any(" " in cell for cell in row.cells):  # it is no title
            break
    is_numeric = [all(map(_NUMBER.fullmatch, row.cells)) for row in rows]
    return (rows[0], rows[1:]) if rows[1:] and not is_numeric[0] and all(is_numeric[1:]) else (None, rows)


def _labels(path: Path, header: _Row | None, rows: list[_Row], files: int | None) -> list[tuple[str, int]]:
    """From the column that is headed so, or else the only one beside the column `files`."""
    if not rows:
        raise UserError(f"{path} holds no labels. Write one for each sample.")
    headings = {at: _folded(text) for at, text in enumerate(header.cells if header else ()) if at != files}
    filled = {at for row in rows for at, cell in enumerate(row.cells) if cell and at != files}
    headed = [at for at, text in headings.items() if _is_label_heading(text)]
    columns = (
        [at for at, text in headings.items() if text == "label"]
        or [at for at in headed if at in filled]
        or headed
        or [at for at in filled if headings.get(at) or len(filled) == 1]  # pandas gives its index no heading
    )
    if len(columns) != 1:
        where = f"{path}, line {(header or rows[0]).line}"
        raise UserError(f"{where}: it is not clear which column has the labels. Head that one `label`.")
    if empty := next((row for row in rows if not row.at(columns[0])), None):
        name = "it" if files is None else empty.at(files)
        raise UserError(f"{path}, line {empty.line}: {name} has no label. Give it one.")
    return [(row.at(columns[0]), row.line) for row in rows]


def _endings(name: str) -> list[str]:
    """`a/b.png` and `b.png` for `a/b.png`, in one spelling."""
    parts = unicodedata.normalize("NFC", name).casefold().replace("\\", "/").split("/")
    return ["/".join(parts[start:]) for start in range(len(parts)) if parts[-1]]


def _folded(heading: str) -> str:
    return " ".join(heading.casefold().replace("_", " ").split())


def _is_label_heading(text: str) -> bool:
    return bool(_LABEL_HEADING.fullmatch(_folded(text)))
