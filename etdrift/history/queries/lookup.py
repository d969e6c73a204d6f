"""Finds the case that a command names."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from etdrift.case import Case
from etdrift.errors import UserError
from etdrift.history.analysis.changes import Changes, what_changed
from etdrift.history.queries.summary import CaseSummary, summarize_cases
from etdrift.history.storage.artifacts import PROGRAM, PROGRAM_DATA
from etdrift.history.storage.database import Database
from etdrift.history.storage.definitions import from_json
from etdrift.history.storage.records import read_records
from etdrift.history.storage.runs import find_run, reading
from etdrift.history.storage.store import Store
from etdrift.support.suggestions import suggestion


@dataclass(frozen=True)
class StoredCase:
    case: Case
    summary: CaseSummary
    artifacts: Mapping[str, Path]  # by the names in `CaseResult.artifacts`; pruned ones are absent


def find_case(
    store: Store,
    model: str,
    target: str,
    suite: str | None = None,
    toolchain: str | None = None,
    run: str | None = None,
) -> StoredCase:
    """The case as the latest run that has it recorded it, unless a run is named."""
    with reading(store) as database:
        run_id = run and find_run(database, run, suite).run_id
        case_id = latest_case_id(database, model, target, suite, toolchain, run_id)
        (summary,) = summarize_cases(database, [case_id])
    row = summary.row
    folder = store.existing(row.artifact_folder)
    paths = {PROGRAM: store.existing(row.pte_file), PROGRAM_DATA: store.existing(row.ptd_file)}
    paths |= {path.name: path for path in (folder.iterdir() if folder else ())}
    artifacts = {name: path for name, path in paths.items() if path}
    return StoredCase(from_json(Case, row.definition or "{}"), summary, artifacts)


def changes_between(store: Store, before: CaseSummary, after: CaseSummary) -> Changes:
    with reading(store) as database:
        records = read_records(database, [before.owner.case_id, after.owner.case_id])
    return what_changed(records[before.owner.case_id], records[after.owner.case_id])


def latest_case_id(
    database: Database,
    model: str,
    target: str,
    suite: str | None,
    toolchain: str | None,
    run_id: str | None = None,
) -> int:
    wanted = {"model": model, "target": target, "suite": suite, "toolchain": toolchain}
    case_id: int | None = database.rows("find_case", run_id=run_id or None, **wanted)[0]["case_id"]
    if case_id is not None:
        return case_id
    cases, where = database.rows("case_names"), "history"
    for column, name in wanted.items():
        if name is not None:
            if name not in (names := {case[column] for case in cases}):
                raise UserError(f"{where} has no {column} {name}; {suggestion(name, sorted(names))}")
            cases = [case for case in cases if case[column] == name]
            where = f"the history of {model}" if column == "model" else f"the history of {model} / {target}"
    raise UserError(f"run {run_id} has no case {model} / {target}; `etdrift trend` lists the runs that have")
