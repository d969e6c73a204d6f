"""One case over time, for `etdrift trend`."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any

from etdrift.case import CaseKey
from etdrift.errors import UserError
from etdrift.history.analysis.changes import delta_db
from etdrift.history.queries.case_details import latest_case_id
from etdrift.history.queries.figures import FIGURES
from etdrift.history.queries.timelines import Timeline, read_timeline
from etdrift.history.storage.database import Database
from etdrift.history.storage.records import read_cases
from etdrift.history.storage.runs import list_runs, reading
from etdrift.history.storage.store import Store
from etdrift.support.suggestions import suggestion
from etdrift.vocabulary import Status, Trigger

LAYER_FIGURES = ("float_sqnr_db", "sqnr_db", "local_sqnr_db", "local_steps")

Row = Mapping[str, Any]


@dataclass(frozen=True)
class Point:
    """A run's figures: of the case, or of the layer that was asked for."""

    run_id: str
    started_at: datetime
    toolchain: str
    executorch_version: str | None
    status: str
    figures: Mapping[str, Any]
    delta_db: float | None = None
    change: str | None = None  # what moved since the run before
    cause: str | None = None


@dataclass(frozen=True)
class Trend:
    suite: str
    key: CaseKey
    layer: str | None
    points: Sequence[Point]  # oldest first

    @property
    def measured(self) -> list[str]:
        names = self.points[0].figures if self.points else ()
        return [name for name in names if any(point.figures[name] is not None for point in self.points)]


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
        runs = [] if toolchain else list_runs(database, row.suite)
        backfills = [run.run_id for run in runs if run.trigger is Trigger.BACKFILL]
        # An earlier pull request or bisection is no part of the nightly line.
        line = read_timeline(database, row.suite, owner.key, backfills, gates=row.lineage.gate)
        points = _case_points(line)
        if layer is not None:
            points = list(_layer_points(line, points, _layer_figures(database, model, target, layer)))
    return Trend(row.suite, owner.key, layer, points)


def chosen_figures(trend: Trend, names: Sequence[str]) -> list[str]:
    known = list(FIGURES if trend.layer is None else LAYER_FIGURES)
    chosen = ["metric_runtime" if name.lower() == "metric" else name.lower() for name in names]
    for name in chosen:
        if name not in known:
            whose = "a case" if trend.layer is None else "a layer"
            raise UserError(f"{whose} has no figure {name}; choose from {', '.join(known)}")
        if name not in trend.measured:
            others = ", ".join(trend.measured) or "no figure"
            raise UserError(f"no run of {trend.key} measured {name}; it has {others}")
    return list(dict.fromkeys(chosen))


def _layer_figures(database: Database, model: str, target: str, layer: str) -> Mapping[int, Row]:
    if rows := database.rows("layer_points", model=model, target=target, layer=layer):
        return {row["case_id"]: row for row in rows}
    names = {row["layer"] for row in database.rows("layer_names", model=model, target=target)}
    hint = suggestion(layer, sorted(names)) if names else "no run has matched its layers"
    raise UserError(f"{model} / {target} has no layer {layer}; {hint}")


def _case_points(line: Timeline) -> list[Point]:
    points = [
        Point(
            line["run_id"][night],
            line.started_at(night),
            line["toolchain"][night],
            line["executorch_version"][night],
            line["status"][night],
            figures={name: line.figures[name][night] if name in line.figures else None for name in FIGURES},
            delta_db=line["delta_db"][night],
        )
        for night in range(len(line))
    ]
    for each in line.changes:
        change = "; ".join([*map(str, each.moves), *each.notes])
        points[each.night] = replace(points[each.night], change=change, cause=each.cause or None)
    return points


def _layer_points(line: Timeline, points: Sequence[Point], layers: Mapping[int, Row]) -> Iterator[Point]:
    earlier: dict[str, Row] = {}  # by series
    for point, case_id, series in zip(points, line["case_id"], line["series"], strict=True):
        layer = layers.get(case_id)
        figures = {name: layer and layer[name] for name in LAYER_FIGURES}
        own = replace(point, figures=figures, delta_db=None, change=None, cause=None)
        if layer is None:
            yield replace(own, status="uncompared") if point.status in (Status.PASS, Status.FAIL) else own
            continue
        before = earlier.get(series, layer)
        if earlier and series not in earlier:
            own = replace(own, change="a new series", cause=point.cause)
        elif before["digest"] != layer["digest"]:
            pair = (before["float_sqnr_db"], layer["float_sqnr_db"])
            delta = None if None in pair else delta_db(*pair)
            own = replace(own, delta_db=delta, change="other values", cause=point.cause)
        earlier[series] = layer
        yield replace(own, status=Status.FAIL if layer["failed"] else Status.PASS)
