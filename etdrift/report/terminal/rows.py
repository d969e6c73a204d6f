"""Prints rows as a table, CSV or JSON."""

import csv
import json
import math
import sys
from collections.abc import Iterable, Sequence
from datetime import date, time
from decimal import Decimal
from enum import StrEnum
from itertools import islice

from etdrift.report.terminal.text import columns, print_sections, text

Row = Sequence[object]
# A table is for reading, and is laid out in memory. CSV and JSON have no limit.
TABLE_ROWS = 2000
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")


class RowFormat(StrEnum):
    TABLE = "table"
    CSV = "csv"
    JSON = "json"


def print_rows(names: Sequence[str], rows: Iterable[Row], row_format: RowFormat) -> None:
    printers = {RowFormat.TABLE: _print_table, RowFormat.CSV: _print_csv, RowFormat.JSON: _print_json}
    printers[row_format](names, rows)


def _print_table(names: Sequence[str], rows: Iterable[Row]) -> None:
    shown = list(islice(rows, TABLE_ROWS + 1))
    numeric = {
        index for row in shown for index, value in enumerate(row) if isinstance(value, int | float | Decimal)
    }
    print_sections(
        [columns(names, [[text(_readable(value)) for value in row] for row in shown[:TABLE_ROWS]], numeric)]
    )
    if len(shown) > TABLE_ROWS:
        print(f"These are the first {TABLE_ROWS:,} rows; --format csv or json gives all", file=sys.stderr)
    elif not shown:
        print("No rows", file=sys.stderr)


class _UnixLines:
    def write(self, row: str) -> None:
        sys.stdout.write(row.removesuffix("\r\n") + "\n")


def _print_csv(names: Sequence[str], rows: Iterable[Row]) -> None:
    # Python 3.11 quotes only its terminator's characters, and after a bare CR a formula would start a row.
    writer = csv.writer(_UnixLines(), lineterminator="\r\n")
    writer.writerow(map(_csv_value, names))
    writer.writerows(map(_csv_value, row) for row in rows)


def _print_json(names: Sequence[str], rows: Iterable[Row]) -> None:
    opening = "["
    for row in rows:
        sys.stdout.write(opening + json.dumps(dict(zip(names, map(json_value, row), strict=True))))
        opening = ",\n "
    print("[]" if opening == "[" else "]")


def _readable(value: object) -> str:
    match value:
        case None:
            return "NULL"
        case bool():
            return str(value).lower()
        case float():
            return f"{value:.6g}" if abs(value) < 1e6 or not abs(value) < 1e15 else f"{value:.0f}"
        case date():
            return str(value)[: len("2026-03-02 02:00:00")]
        case list():
            return f"[{', '.join(map(_readable, value))}]"
    return str(value).replace("\n", "\\n").replace("\t", " ")


def _csv_value(value: object) -> object:
    if isinstance(value, str):
        # A spreadsheet would run it as a formula. The apostrophe keeps it text.
        formula = value.startswith(_FORMULA_STARTS) or value.lstrip().startswith(_FORMULA_STARTS)
        return f"'{value}" if formula else value
    plain = json_value(value)
    return json.dumps(plain) if isinstance(plain, list | dict | bool) else plain


def json_value(value: object) -> object:
    match value:
        case float() if not math.isfinite(value):
            return json.dumps(value)  # Infinity, -Infinity or NaN, which JSON can hold only as strings
        case None | int() | float() | str():
            return value
        case Decimal():
            return float(value)
        case date() | time():
            return value.isoformat()
        case list() | tuple():
            return [json_value(item) for item in value]
        case dict():
            return {str(key): json_value(item) for key, item in value.items()}
    return str(value)
