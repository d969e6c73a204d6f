"""The stored tables. Their columns are the fields of dataclasses, with nested ones flattened."""

from collections.abc import Callable, Mapping
from dataclasses import MISSING, fields, is_dataclass
from datetime import datetime
from enum import Enum
from functools import cache
from types import NoneType, UnionType
from typing import Any, TypeVar, get_args, get_origin

from etdrift import results
from etdrift.history.storage import rows

Row = TypeVar("Row")

# Rows that belong to one case. They are written in this order, and count once `commits` names the case.
CASE_TABLES: Mapping[str, type] = {
    "outputs": results.OutputRow,
    "predictions": results.PredictionRow,
    "generations": results.GenerationRow,
    "layers": results.LayerRow,
    "builds": results.BuildRow,
    "operators": results.OperatorRow,
    "npu_layers": results.NpuLayerRow,
    "io": results.IoRow,
    "counters": rows.CounterRow,
    "timings": rows.TimingRow,
    "causes": rows.CauseRow,
    "packages": rows.PackageRow,
    "checks": results.CheckRow,
    "findings": rows.FindingRow,
    "tracked": rows.TrackedRow,
    "drift": rows.DriftRow,
    "cases": rows.CaseRow,
}
COMMITS = "commits"
TABLES: Mapping[str, type] = {
    "runs": rows.RunRow,
    "acceptances": rows.AcceptanceRow,
    "unchanged": rows.UnchangedRow,
    **CASE_TABLES,
    COMMITS: rows.CommitRow,
}
# How often a row has been merged. While a merge has left two copies, the highest committed level counts.
LEVEL = "level"

_STORED_TYPES = (bool, int, float, str, datetime, tuple)


@cache
def columns(table: str) -> Mapping[str, type]:
    """By name, as one of bool, int, float, str, datetime, and tuple for a list of text."""
    owner = _columns(rows.Owner) if table in CASE_TABLES else {}
    return {**owner, **_columns(TABLES[table]), LEVEL: int}


def to_columns(row: object) -> dict[str, Any]:
    values = dict(vars(row))
    row_type: type = type(row)
    for name in _nested(row_type):
        values |= to_columns(values.pop(name))
    return values


@cache
def _nested(row_type: type) -> list[str]:
    return [each.name for each in fields(row_type) if is_dataclass(each.type)]


def from_columns(row_type: type[Row], values: Mapping[str, Any]) -> Row:
    return row_type(**{name: read(values) for name, read in _readers(row_type).items()})  # type: ignore[arg-type]


@cache
def _readers(row_type: type) -> Mapping[str, Callable[[Mapping[str, Any]], Any]]:
    return {each.name: _reader(each.name, _plain(each.type), each.default) for each in fields(row_type)}


def _reader(name: str, kind: type, default: object) -> Callable[[Mapping[str, Any]], Any]:
    if is_dataclass(kind):
        return lambda values: from_columns(kind, values)
    # A file that is older than a column has NULL in it.
    absent = None if default is MISSING else default
    if issubclass(kind, Enum | tuple):
        return lambda values: absent if values[name] is None else kind(values[name])
    return lambda values: absent if values[name] is None else values[name]


def _columns(row_type: type) -> dict[str, type]:
    found = {}
    for each in fields(row_type):
        kind = _plain(each.type)
        if is_dataclass(kind):
            found.update(_columns(kind))
        else:
            found[each.name] = next(stored for stored in _STORED_TYPES if issubclass(kind, stored))
    return found


def _plain(annotation: Any) -> type:
    if isinstance(annotation, UnionType):
        (annotation,) = (option for option in get_args(annotation) if option is not NoneType)
    kind: type = get_origin(annotation) or annotation
    return kind
