"""Reads recorded cases back as dataclasses."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from etdrift.history.storage.database import Database
from etdrift.history.storage.rows import CaseRow, FindingRow, Owner, TrackedRow
from etdrift.history.storage.schema import CASE_TABLES, from_columns
from etdrift.results import BuildRow, CheckRow, IoRow, LayerRow, OperatorRow, OutputRow


@dataclass(frozen=True)
class Record:
    """One case in one run, with what it takes to compare it with another. Layers are read on demand."""

    owner: Owner
    row: CaseRow
    findings: Sequence[FindingRow] = ()
    tracked: Sequence[TrackedRow] = ()
    outputs: Sequence[OutputRow] = ()
    builds: Sequence[BuildRow] = ()
    operators: Sequence[OperatorRow] = ()
    io: Sequence[IoRow] = ()
    checks: Sequence[CheckRow] = ()
    causes: Mapping[str, str] = field(default_factory=dict)
    packages: Mapping[str, str] = field(default_factory=dict)


def read_rows(database: Database, table: str, owners: Collection[Owner]) -> Mapping[int, list[Any]]:
    """A table's rows for some cases, by `case_id`, as the dataclass that `schema.CASE_TABLES` names."""
    found: defaultdict[int, list[Any]] = defaultdict(list)
    if owners:
        ids, models = [owner.case_id for owner in owners], {owner.model for owner in owners}
        for values in database.rows("rows_of_cases", table, ids=ids, models=models):
            found[values["case_id"]].append(from_columns(CASE_TABLES[table], values))
    return found


def read_layers(database: Database, owner: Owner) -> list[LayerRow]:
    layers: list[LayerRow] = read_rows(database, "layers", [owner])[owner.case_id]
    return sorted(layers, key=lambda layer: (layer.method, layer.position))


def read_cases(database: Database, ids: Collection[int]) -> dict[Owner, CaseRow]:
    """In the order of recording."""
    rows = database.rows("cases_by_id", ids=list(ids)) if ids else []
    return {from_columns(Owner, values): from_columns(CaseRow, values) for values in rows}


def read_records(database: Database, ids: Collection[int]) -> dict[int, Record]:
    cases = read_cases(database, ids)
    tables = {
        table: read_rows(database, table, cases)
        for table in ("findings", "tracked", "outputs", "builds", "operators", "io", "checks")
    }
    causes = read_rows(database, "causes", cases)
    packages = _read_packages(database, cases.items()) if cases else {}
    return {
        owner.case_id: Record(
            owner,
            row,
            causes={cause.name: cause.value for cause in causes[owner.case_id]},
            packages=packages.get(row.lineage.environment, {}),
            **{table: rows[owner.case_id] for table, rows in tables.items()},
        )
        for owner, row in cases.items()
    }


def _read_packages(
    database: Database, cases: Iterable[tuple[Owner, CaseRow]]
) -> Mapping[str | None, Mapping[str, str]]:
    run_ids = {row.lineage.environment: owner.run_id for owner, row in cases}
    packages: defaultdict[str | None, dict[str, str]] = defaultdict(dict)
    for values in database.rows("packages_of_runs", run_ids=set(run_ids.values()), environments=set(run_ids)):
        packages[values["environment"]][values["package"]] = values["version"]
    return packages
