"""One case over time."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any

from etdrift.case import CaseKey
from etdrift.errors import UserError
from etdrift.history.analysis.changes import delta_db
from etdrift.history.queries.lookup import latest_case_id
from etdrift.history.storage.database import Database
from etdrift.history.storage.records import read_cases
from etdrift.history.storage.runs import reading
from etdrift.history.storage.store import Store
from etdrift.support.suggestions import suggestion
from etdrift.vocabulary import Status


@dataclass(frozen=True)
class Point:
    """A run's figures: of the worst output, or of the layer that was asked for."""

    run_id: str
    started_at: datetime
    executorch_version: str | None
    status: Status
    sqnr_db: float | None
    float_sqnr_db: float | None
    local_sqnr_db: float | None = None
    delta_db: float | None = None
    change: str | None = None  # what moved since the run before, and why


@dataclass(frozen=True)
class Trend:
    suite: str
    key: CaseKey
    layer: str | None
    points: Sequence[Point]  # oldest first


def read_trend(
    store: Store,
    model: str,
    target: str,
    layer: str | None = None,
    suite: str | None = None,
    toolchain: str | None = None,
) -> Trend:
    """Unless a toolchain is named, the releases of a backfill are part of it."""
    with reading(store) as database:
        latest = latest_case_id(database, model, target, suite, toolchain)
        ((owner, row),) = read_cases(database, [latest]).items()
        backfills = (
            [] if toolchain else [each["run_id"] for each in database.rows("backfill_runs", suite=row.suite)]
        )
        name = {"model": model, "target": target}
        cases = database.rows(
            "series_points",
            **name,
            suite=row.suite,
            toolchain=owner.toolchain,
            linked_runs=backfills,
            gates=row.lineage.gate,  # an earlier pull request or bisection is no part of the nightly line
        )
        changes = {each["case_id"]: each for each in database.rows("series_changes", **name)}
        layers = None if layer is None else _layer_figures(database, model, target, layer)
    points = _case_points(cases, changes) if layers is None else _layer_points(cases, changes, layers)
    return Trend(row.suite, owner.key, layer, points)


Row = Mapping[str, Any]


def _layer_figures(database: Database, model: str, target: str, layer: str) -> Mapping[int, Row]:
    if rows := database.rows("layer_points", model=model, target=target, layer=layer):
        return {row["case_id"]: row for row in rows}
    names = {row["layer"] for row in database.rows("layer_names", model=model, target=target)}
    hint = suggestion(layer, sorted(names)) if names else "no run has matched its layers"
    raise UserError(f"{model} / {target} has no layer {layer}; {hint}")


def _case_points(cases: Sequence[Row], changes: Mapping[int, Row]) -> list[Point]:
    points: list[Point] = []
    for case in cases:
        point = _point(case, case, first=not points)
        if change := changes.get(case["case_id"]):
            point = replace(point, delta_db=change["delta_db"], change=describe_change(change))
        points.append(point)
    return points


def describe_change(drift: Row) -> str:
    where = f" (first at layer {drift['layer']})" if drift["layer"] else ""
    return f"{', '.join(drift['changed'])}{where}; cause: {drift['cause']}"


def _layer_points(cases: Sequence[Row], changes: Mapping[int, Row], layers: Mapping[int, Row]) -> list[Point]:
    points: list[Point] = []
    earlier: dict[str, Row] = {}  # by series
    for case in cases:
        if (layer := layers.get(case["case_id"])) is None:
            continue
        status = Status.FAIL if layer["failed"] else Status.PASS
        point = replace(
            _point(case, layer, first=not points), status=status, local_sqnr_db=layer["local_sqnr_db"]
        )
        before = earlier.get(case["series"], layer)
        if before["digest"] != layer["digest"]:
            figures = (before["float_sqnr_db"], layer["float_sqnr_db"])
            cause = f"; cause: {changes[case['case_id']]['cause']}" if case["case_id"] in changes else ""
            point = replace(
                point, delta_db=None if None in figures else delta_db(*figures), change=f"values{cause}"
            )
        earlier[case["series"]] = layer
        points.append(point)
    return points


def _point(case: Row, figures: Row, *, first: bool) -> Point:
    return Point(
        case["run_id"],
        case["started_at"],
        case["executorch_version"],
        Status(case["status"]),
        figures["sqnr_db"],
        figures["float_sqnr_db"],
        change=f"new series: {case['new_series']}" if case["new_series"] and not first else None,
    )
