"""Reads recorded cases back as dataclasses."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from etdrift.case import CaseKey
from etdrift.history.storage.database import Database
from etdrift.history.storage.rows import CaseRow, FindingRow, Owner, TrackedRow
from etdrift.history.storage.schema import CASE_TABLES, case_key, from_columns
from etdrift.results import BuildRow, CheckRow, IoRow, OperatorRow, OutputRow

_COMPARED_TABLES = (
    "findings",
    "tracked",
    "outputs",
    "builds",
    "operators",
    "io",
    "checks",
    "causes",
    "packages",
)


@dataclass(frozen=True)
class CaseRecord:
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

    @property
    def still_open(self) -> list[TrackedRow]:
        return [each for each in self.tracked if not each.fixed_run_id]


def case_ids(database: Database, run_id: str) -> dict[CaseKey, int]:
    return {case_key(row): row["case_id"] for row in database.rows("cases_of_run", run_id=run_id)}


def read_rows(database: Database, table: str, owners: Collection[Owner]) -> Mapping[int, list[Any]]:
    """A table's rows for some cases, by `case_id`, as the dataclass that `schema.CASE_TABLES` names."""
    found: defaultdict[int, list[Any]] = defaultdict(list)
    if owners:
        ids, models = [owner.case_id for owner in owners], {owner.model for owner in owners}
        for values in database.rows("rows_of_cases", table, ids=ids, models=models):
            found[values["case_id"]].append(from_columns(CASE_TABLES[table], values))
    return found


def read_cases(database: Database, ids: Collection[int]) -> dict[Owner, CaseRow]:
    """In the order of recording."""
    rows = database.rows("cases_by_id", ids=list(ids)) if ids else []
    return {from_columns(Owner, values): from_columns(CaseRow, values) for values in rows}


def read_records(
    database: Database, ids: Collection[int], tables: Collection[str] = _COMPARED_TABLES
) -> dict[int, CaseRecord]:
    """By `case_id`. Of the rows that belong to a case, it reads those of `tables`."""
    cases = read_cases(database, ids)
    found = {table: read_rows(database, table, cases) for table in tables if table != "packages"}
    packages: defaultdict[str | None, dict[str, str]] = defaultdict(dict)
    if cases and "packages" in tables:  # these are stored once for a run
        runs = {row.lineage.environment: owner.run_id for owner, row in cases.items()}
        for each in database.rows("packages_of_runs", run_ids=set(runs.values()), environments=set(runs)):
            packages[each["environment"]][each["package"]] = each["version"]
    records = {}
    for owner, row in cases.items():
        rows = {table: found[table][owner.case_id] for table in found}
        causes = {each.name: each.value for each in rows.pop("causes", ())}
        records[owner.case_id] = CaseRecord(
            owner, row, causes=causes, packages=packages[row.lineage.environment], **rows
        )
    return records
