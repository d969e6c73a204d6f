"""A case over all its nights, as columns: a year of a large suite is too many rows for an object each."""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import cached_property
from typing import TYPE_CHECKING, Any

from etdrift.case import IN_MEMORY, CaseKey
from etdrift.findings import Kind
from etdrift.history.analysis.changes import MAIN_PACKAGES, NOTHING
from etdrift.history.queries.figures import FIGURES, Figure, Move
from etdrift.history.storage import upgrades
from etdrift.history.storage.database import Database
from etdrift.history.storage.records import case_ids
from etdrift.history.storage.rows import FIRST_RUN, RunStatus
from etdrift.history.storage.runs import list_runs, planned_keys
from etdrift.history.storage.views import queries

if TYPE_CHECKING:
    import pyarrow

    from etdrift.history.queries.memo import Memo

NOT_RUN = "not_run"  # the status of a case that an interrupted run did not get to
LATEST_ID = 2**63 - 1
_LINE = ("suite", "model", "target", "line")
# A backfill's releases come first, whenever it ran.
_ORDER = [*((name, "ascending") for name in _LINE), ("backfilled", "descending"), ("case_id", "ascending")]
_BITS = ("outputs", "layers", "program", "io")


@dataclass(frozen=True)
class Change:
    """A night that differs from the one before."""

    night: int
    moves: Sequence[Move]
    notes: Sequence[str]  # what else differs
    cause: str


@dataclass(frozen=True)
class Timeline:
    suite: str
    key: CaseKey
    columns: Mapping[str, Sequence[Any]]  # those of the query `nights`, oldest first
    versions: Mapping[str, Mapping[str, str]]  # of the main packages, by environment

    def __len__(self) -> int:
        return len(self.columns["case_id"])

    def __getitem__(self, column: str) -> Sequence[Any]:
        return self.columns[column]

    def started_at(self, night: int) -> datetime:
        return datetime.fromtimestamp(self["started_at"][night] / 1e6, UTC)

    @property
    def span(self) -> tuple[datetime, datetime]:
        """Its earliest and its latest start. A backfill that ran later still comes first."""
        times = self["started_at"]
        return self.started_at(times.index(min(times))), self.started_at(times.index(max(times)))

    def after(self, past: "Timeline") -> "Timeline":
        columns = {name: [*past[name], *values] for name, values in self.columns.items()}
        return replace(self, columns=columns, versions={**past.versions, **self.versions})

    def figure(self, name: str) -> Figure:
        """A metric is labelled with its own name, such as top1."""
        figure = FIGURES[name]
        if not name.startswith("metric"):
            return figure
        metric = next(filter(None, reversed(self["metric_name"])), "metric")
        return replace(figure, label=figure.label.replace("metric", metric))

    def other_bits(self, night: int) -> list[str]:
        """The parts whose bits differ from those of the night before."""
        return [each for each in self["changed"][night] or () if each in _BITS]

    @cached_property
    def figures(self) -> Mapping[str, Sequence[Any]]:
        """The figures that some night measured. A case that did not execute has no layer count or time."""
        found = {name: self[name] for name in FIGURES}
        for name in ("layers_matched", "seconds"):
            found[name] = [
                value if ran else None for value, ran in zip(self[name], self["runner"], strict=True)
            ]
        return {name: values for name, values in found.items() if values.count(None) < len(values)}

    @cached_property
    def upgrades(self) -> Mapping[int, str]:
        """The main packages that changed on each night, such as "executorch 1.6.0"."""
        found = {}
        before: Mapping[str, str] = {}
        for night, environment in enumerate(self["environment"]):
            if (now := self.versions.get(environment, before)) is not before:
                newer = [
                    name for name in MAIN_PACKAGES if name in now and before.get(name, now[name]) != now[name]
                ]
                found[night], before = ", ".join(f"{name} {now[name]}" for name in newer), now
        return {night: text for night, text in found.items() if text}

    @cached_property
    def changes(self) -> list[Change]:
        moves: defaultdict[int, list[Move]] = defaultdict(list)
        notes: defaultdict[int, list[str]] = defaultdict(list)
        for name, values in self.figures.items():
            for before, night in _steps(values) if FIGURES[name].notable else ():
                value, note = upgrades.comparable_value(self.columns, name, before, night)
                if note:
                    notes[night].append(note)
                if (move := Move(self.figure(name), values[before], value)).visible:
                    moves[night].append(move)
        for before, night in _steps([None if each == NOT_RUN else each for each in self["status"]]):
            notes[night].append(f"{self['status'][before]} -> {self['status'][night]}")
        for night, (edit, changed) in enumerate(zip(self["new_series"], self["changed"], strict=True)):
            if night and edit and edit != FIRST_RUN:
                notes[night].append("a new series")
            if changed and (bits := self.other_bits(night)):
                where = f" (first at layer {self['layer'][night]})" if self["layer"][night] else ""
                notes[night].append(f"other {', '.join(bits)}{where}")
        return [
            Change(night, moves[night], notes[night], self._cause(night, bool(moves[night])))
            for night in sorted({*moves, *notes})
        ]

    def _cause(self, night: int, moved: bool) -> str:
        failures = self["failures"][night] or ()
        edit = self["new_series"][night]
        causes = (
            self["skip_reason"][night],
            self["cause"][night],
            next((each["cause"] for each in failures if each["triage"] == "new"), None),
            self["fixed_by"][night] != NOTHING and self["fixed_by"][night],
            edit != FIRST_RUN and edit and edit.partition(";")[0].removeprefix("changed "),
            self.upgrades.get(night) if moved else None,  # it explains no flaky pass, nor a skip's end
        )
        return next(filter(None, causes), "")


def read_timelines(
    database: Database,
    suite: str | None = None,
    *,
    from_id: int = 0,
    to_id: int = LATEST_ID,
    with_run: str | None = None,
    memo: "Memo | None" = None,
) -> Iterator[Timeline]:
    """A gate is left out unless it is `with_run`, or no run is named and its case has had only gates."""
    values = _parameters(database, suite, from_id, to_id)
    values |= {"model": None, "run_id": with_run, "lone_gates": with_run is None}
    versions = _versions(database)

    def read(new_id: int) -> "pyarrow.Table":
        return database.arrow("nights", queries()["every_line"], new_id=new_id, **values)

    table = memo.rows("nights", database.arrow("every_line", **values), read) if memo else read(from_id)
    for columns in slices(table.sort_by(_ORDER), _LINE):
        yield _timeline(columns, versions)


def read_timeline(
    database: Database, suite: str, key: CaseKey, linked_runs: Sequence[str], *, gates: bool
) -> Timeline:
    """`linked_runs` count whatever their toolchain. For one case, Arrow is not worth its import."""
    values = _parameters(database, suite, 0, LATEST_ID) | key._asdict() | {"new_id": 0}
    rows = database.rows("nights", queries()["one_line"], linked_runs=linked_runs, gates=gates, **values)
    return _timeline({name: [row[name] for row in rows] for name in rows[0]}, _versions(database))


def slices(table: "pyarrow.Table", by: Sequence[str]) -> Iterator[dict[str, list[Any]]]:
    """Splits a table that is sorted by those columns wherever their values change."""
    start = 0
    for count in table.group_by(list(by), use_threads=False).aggregate([([], "count_all")])["count_all"]:
        yield table.slice(start, count.as_py()).to_pydict()
        start += count.as_py()


def _timeline(columns: dict[str, list[Any]], versions: Mapping[str, Mapping[str, str]]) -> Timeline:
    suite, *key = (columns.pop(name)[0] for name in _LINE)
    return Timeline(suite, CaseKey(*key), upgrades.upgraded_nights(columns), versions)


def _parameters(database: Database, suite: str | None, from_id: int, to_id: int) -> dict[str, Any]:
    missed = []
    for run in list_runs(database, suite, RunStatus.INTERRUPTED):
        if from_id <= run.started_at.timestamp() * 1e9 <= to_id and not run.against:
            keys = planned_keys(database.store, run.run_id) - case_ids(database, run.run_id).keys()
            missed += [{"run_id": run.run_id, **key._asdict()} for key in keys]
    repeat_checks = {kind.traits.check for kind in Kind if kind.traits.unsteady}
    values = {"suite": suite, "from_id": from_id, "to_id": to_id, "missed": json.dumps(missed)}
    return values | {"figures": list(FIGURES), "repeat_checks": repeat_checks, "in_memory": f'"{IN_MEMORY}"'}


def _versions(database: Database) -> dict[str, dict[str, str]]:
    versions: dict[str, dict[str, str]] = {}
    for row in database.rows("versions", packages=MAIN_PACKAGES):
        versions.setdefault(row["environment"], {})[row["package"]] = row["version"]
    return versions


def _steps(values: Sequence[Any]) -> Iterator[tuple[int, int]]:
    """The pairs of nights between which the value changed. Nights without a value are passed over."""
    last = None
    for night, value in enumerate(values):
        if value is not None:
            if last is not None and value != values[last]:
                yield last, night
            last = night
