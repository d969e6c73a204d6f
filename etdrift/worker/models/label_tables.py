"""Reads labels from lines of text: one on each, or a table that gives each file its own."""

import csv
import io
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from etdrift.errors import UserError
from etdrift.worker.models.files import read_text

_SEPARATORS = "\t;,|"
_LABEL_HEADING = re.compile(
    r"((true|class) )?(labels?|class(es)?|targets?|category|y|ground truth|truth|answer)"
    r"( ?(id|idx|index|name))?"
)
_FILE_HEADING = re.compile(r"(file|path|image|img|audio|wav|sample)s?( ?(name|path|file|id))?|f?name")
_FILE_NAME = re.compile(r".+\.[a-z][a-z0-9]{1,11}", re.IGNORECASE)


class Cell(NamedTuple):
    text: str
    line: int


class _Row(NamedTuple):
    line: int
    cells: list[str]

    def at(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""


def label_cells(path: Path, files: Sequence[str]) -> tuple[list[Cell], bool]:
    """The labels, and whether they were matched to `files`, which has each sample's."""
    text, names = read_text(path), _Names(files)
    is_table = path.suffix.lower() != ".txt"
    tables = [_rows(path, text, separator) for separator in _SEPARATORS] + [_split_at_last_space(text)]
    rows, column, matched = max(
        ((rows, *names.best_column(rows)) for rows in tables), key=lambda reading: reading[2]
    )
    # Lines of a transcript may begin with a file's name by chance.
    if matched and (is_table or 2 * matched >= min(len(rows), len(set(files)))):
        return _by_file(path, rows, column, names, files), True
    if is_table:
        rows = max(tables[:-1], key=lambda rows: sum(len(row.cells) > 1 for row in rows))
    else:
        rows = [_Row(at, [line.strip()]) for at, line in _numbered(text)]
    return _in_order(path, rows, files, is_table), False


class _Names:
    """Finds a sample's file by its path, by any end of that, and with or without its suffix."""

    def __init__(self, files: Sequence[str]) -> None:
        self._files: defaultdict[str, set[str]] = defaultdict(set)
        for file in files:
            for ending in _endings(file):
                stem = ending.removesuffix(PurePosixPath(ending).suffix)
                # A spreadsheet makes 7 of 007.
                for spelling in (ending, stem, stem.lstrip("0") or "0" if stem.isdecimal() else stem):
                    self._files[spelling].add(file)

    def find(self, text: str) -> set[str]:
        found = next((self._files[each] for each in _endings(text) if each in self._files), set())
        return {text} if text in found else found

    def best_column(self, rows: Sequence[_Row]) -> tuple[int, int]:
        """The column that names most files, and how many. A table has a label beside each."""
        wide = [row for row in rows if sum(map(bool, row.cells)) > 1]
        headings = next((row for row in wide if any(map(_is_label_heading, row.cells))), _Row(0, []))

        def rank(column: int) -> tuple[int, bool, int]:
            heading, cells = _folded(headings.at(column)), [row.at(column) for row in wide]
            named = {file for cell in cells for file in self.find(cell)}
            is_plain = bool(_FILE_HEADING.fullmatch(heading)) or not all(
                map(str.isdecimal, filter(self.find, cells))
            )
            return 0 if _is_label_heading(heading) else len(named), is_plain, -column

        column = max(range(max((len(row.cells) for row in wide), default=1)), key=rank)
        return column, rank(column)[0]


def _by_file(path: Path, rows: list[_Row], column: int, names: _Names, files: Sequence[str]) -> list[Cell]:
    start = next(at for at, row in enumerate(rows) if names.find(row.at(column)))
    while (
        start
        and sum(map(bool, rows[start - 1].cells)) > 1
        and _FILE_NAME.fullmatch(rows[start - 1].at(column))
    ):
        start -= 1  # no title or header, but a file that is missing
    labels = _label_column(path, rows[start - 1] if start else None, rows[start:], column)
    found: dict[str, Cell] = {}
    for row in rows[start:]:
        where, name, label = f"{path}, line {row.line}", row.at(column), row.at(labels)
        matches = sorted(names.find(name))
        if not matches:
            raise UserError(
                f"{where}: {name!r} is not among the `inputs`. Add the file, or take out the row."
            )
        if matches[1:]:
            raise UserError(f"{where}: {name!r} may be {matches[0]} or {matches[1]}. Write its folder too.")
        if not label:
            raise UserError(f"{where}: {name} has no label. Give it one.")
        if (earlier := found.setdefault(matches[0], Cell(label, row.line))).text != label:
            raise UserError(f"{where}: {name} is {label!r}, but {earlier.text!r} on line {earlier.line}.")
    if missing := [file for file in dict.fromkeys(files) if file not in found]:
        raise UserError(
            f"{path} labels {len(found)} of the {len(set(files))} files in `inputs`. "
            f"Add a row for {missing[0]}{f' and {len(missing) - 1} more' if missing[1:] else ''}."
        )
    return [found[file] for file in files]


def _in_order(path: Path, rows: list[_Row], files: Sequence[str], is_table: bool) -> list[Cell]:
    heading = next((at for at, row in enumerate(rows) if not _is_title(row)), 0)
    has_heading = bool(rows) and any(map(_is_label_heading, rows[heading].cells))
    header, rows = (rows[heading], rows[heading + 1 :]) if has_heading else (None, rows)
    if not has_heading and rows[1:] and not _is_numeric(rows[0]) and all(map(_is_numeric, rows[1:])):
        header, rows = rows[0], rows[1:]
    if (
        is_table
        and rows
        and len(rows[0].cells) > 1
        and (named := next(filter(_FILE_NAME.fullmatch, rows[0].cells), None))
    ):
        if sum(map(bool, rows[0].cells)) == 1:
            raise UserError(f"{path}, line {rows[0].line}: {named!r} has no label. Give it one.")
        inputs = f"are such as {files[0]}" if files else "are not files"
        raise UserError(f"{path}, line {rows[0].line}: {named!r} is not among the `inputs`, which {inputs}.")
    column = _label_column(path, header, rows, None) if rows else 0
    if empty := next((row for row in rows if not row.at(column)), None):
        raise UserError(f"{path}, line {empty.line}: it has no label. Give it one.")
    return [Cell(row.at(column), row.line) for row in rows]


def _label_column(path: Path, header: _Row | None, rows: Sequence[_Row], files: int | None) -> int:
    width = max(len(row.cells) for row in rows)
    filled = [at for at in range(width) if at != files and any(row.at(at) for row in rows)]
    if header and len(filled) > 1:
        headed = [at for at in filled if _is_label_heading(header.at(at))]
        exact = [at for at in headed if _folded(header.at(at)) == "label"]
        filled = exact or headed or [at for at in filled if header.at(at)]  # pandas gives its index none
    if len(filled) != 1:
        raise UserError(
            f"{path}, line {(header or rows[0]).line}: it is not clear which column has the labels. "
            "Head that one `label`."
        )
    return filled[0]


def _rows(path: Path, text: str, separator: str) -> list[_Row]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
    try:
        rows = [_Row(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
    except csv.Error as error:
        raise UserError(
            f"{path}, line {reader.line_num}: {error}. Look for a quote that is not closed."
        ) from None
    return [row for row in rows if any(row.cells) and not row.cells[0].startswith("sep=")]


def _split_at_last_space(text: str) -> list[_Row]:
    return [_Row(at, line.strip().rsplit(maxsplit=1)) for at, line in _numbered(text)]


def _numbered(text: str) -> Iterator[tuple[int, str]]:
    return ((at, line) for at, line in enumerate(text.splitlines(), 1) if line.strip())


def _endings(name: str) -> list[str]:
    """The longest first."""
    parts = unicodedata.normalize("NFC", name).casefold().replace("\\", "/").split("/")
    return ["/".join(parts[start:]) for start in range(len(parts)) if parts[-1]]


def _folded(heading: str) -> str:
    return " ".join(heading.casefold().replace("_", " ").split())


def _is_label_heading(text: str) -> bool:
    return bool(_LABEL_HEADING.fullmatch(_folded(text)))


def _is_title(row: _Row) -> bool:
    """Several words in one cell, which neither a heading nor a class index is."""
    texts = list(filter(None, row.cells))
    return len(texts) == 1 and " " in texts[0] and not _is_label_heading(texts[0])


def _is_numeric(row: _Row) -> bool:
    return all(re.fullmatch(r"[-+]?[\d.]*(e[-+]?\d+)?", cell, re.IGNORECASE) for cell in row.cells)
