"""The stored tables. Their columns are the fields of dataclasses, with nested ones flattened."""

from collections.abc import Mapping
from dataclasses import MISSING, fields, is_dataclass
from datetime import datetime
from functools import cache
from types import NoneType, UnionType
from typing import Any, TypeVar, get_args, get_origin

from etdrift import results
from etdrift.case import CaseKey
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
    "fallbacks": results.FallbackRow,
    "planned_tensors": results.TensorRow,
    "passes": results.PassRow,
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
    "hunts": rows.HuntRow,
    "fault_models": rows.FaultModelRow,
    "sightings": rows.SightingRow,
    "coverage": rows.CoverageRow,
    **CASE_TABLES,
    COMMITS: rows.CommitRow,
}
# How often a row has been merged. While a merge has left two copies, the highest committed level counts.
LEVEL = "level"

_SCALARS = (bool, int, float, str, datetime)


@cache
def columns(table: str) -> Mapping[str, type]:
    """Each column's type: one of bool, int, float, str and datetime, or tuple for a list of text."""
    owner = _columns(rows.Owner) if table in CASE_TABLES else {}
    return {**owner, **_columns(TABLES[table]), LEVEL: int}


def to_columns(row: Any) -> dict[str, Any]:
    values = dict(vars(row))
    for name, _, _, nested in _fields(row.__class__):
        if nested:
            values |= to_columns(values.pop(name))
    return values


def from_columns(row_type: type[Row], values: Mapping[str, Any]) -> Row:
    found: dict[str, Any] = {}
    for name, kind, default, nested in _fields(row_type):  # type: ignore[arg-type]
        if nested:
            found[name] = from_columns(kind, values)
        elif values[name] is None:  # as in a file that is older than the column
            found[name] = default
        else:
            found[name] = values[name] if kind in _SCALARS else kind(values[name])
    return row_type(**found)


def case_key(values: Mapping[str, Any]) -> CaseKey:
    return CaseKey(values["model"], values["target"], values["toolchain"])


def _columns(row_type: type) -> dict[str, type]:
    found = {}
    for name, kind, _, nested in _fields(row_type):
        if nested:
            found.update(_columns(kind))
        else:
            found[name] = next(stored for stored in (*_SCALARS, tuple) if issubclass(kind, stored))
    return found


@cache
def _fields(row_type: type) -> list[tuple[str, type, object, bool]]:
    """Each field's name, its type without None, its default, and whether it is a nested row."""
    found = []
    for each in fields(row_type):
        kind: Any = each.type
        if isinstance(kind, UnionType):
            (kind,) = set(get_args(kind)) - {NoneType}
        default = None if each.default is MISSING else each.default
        found.append((each.name, get_origin(kind) or kind, default, is_dataclass(kind)))
    return found
