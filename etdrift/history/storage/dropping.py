"""Removes runs from a store, except the cases that later runs are still judged against."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from etdrift.history.storage import schema
from etdrift.history.storage.artifacts import TENSORS, delete, expired_artifacts
from etdrift.history.storage.batches import BatchWriter
from etdrift.history.storage.database import Database
from etdrift.history.storage.files import locked, written_aside
from etdrift.history.storage.rows import CaseRow, Owner, RunRow
from etdrift.history.storage.store import Store


@dataclass(frozen=True)
class Drop:
    runs: Sequence[RunRow]  # those that lose something
    cases: Sequence[Owner]
    kept: Mapping[Owner, str]  # each with the reason

    @property
    def whole_runs(self) -> set[str]:
        return {run.run_id for run in self.runs} - {owner.run_id for owner in self.kept}


def plan_drop(database: Database, runs: Sequence[RunRow], *, keep_latest: bool) -> Drop:
    """`keep_latest` spares each case's latest result, however old."""
    rows = database.rows("to_drop", run_ids=[run.run_id for run in runs], keep_latest=keep_latest)
    reasons = {schema.from_columns(Owner, row): row["reason"] for row in rows}
    cases = [owner for owner, reason in reasons.items() if reason is None]
    kept = {owner: reason for owner, reason in reasons.items() if reason}
    untouched = {owner.run_id for owner in kept} - {owner.run_id for owner in cases}
    return Drop([run for run in runs if run.run_id not in untouched], cases, kept)


def carry_out(database: Database, drop: Drop) -> None:
    """A case's commit goes first, and its row of `cases` last, so a killed drop can be repeated."""
    store, whole = database.store, drop.whole_runs
    ids, left = {owner.case_id for owner in drop.cases}, Counter(owner.run_id for owner in drop.kept)
    # A run's packages are stored with its first case, and count through that one's commit.
    holders = {row["case_id"] for row in database.rows("package_holders", run_ids=list(left))}
    files = {row["file"] for row in database.rows("files_of_runs", run_ids=[run.run_id for run in drop.runs])}
    with store.writing(), locked(store.path / "merges.lock"):
        marks = [
            replace(run, dropped_cases=run.planned_cases - left[run.run_id], written_at=datetime.now(UTC))
            for run in drop.runs
        ]
        BatchWriter(store, "drop").add("runs", marks)
        for table in (schema.COMMITS, "acceptances", *schema.CASE_TABLES):
            gone = ids - holders if table in (schema.COMMITS, "packages") else ids
            _remove_rows(store.tables / table, "case_id", gone)
        _remove_rows(store.tables / "unchanged", "run_id", [run.run_id for run in drop.runs])
        _remove_rows(store.tables / "runs", "run_id", whole)
        for run in drop.runs:
            store.plan(run.run_id).unlink(missing_ok=True)
        theirs = {store.path / file for file in files if file}
        delete([each for each in expired_artifacts(database) if each.path in theirs])


def remove_cases(store: Store, cases: Mapping[Owner, CaseRow]) -> None:
    """Removes cases of a live run, which will record them again."""
    ids = [owner.case_id for owner in cases]
    with store.writing(), locked(store.path / "merges.lock"):
        for table in (schema.COMMITS, *schema.CASE_TABLES):
            _remove_rows(store.tables / table, "case_id", ids)
        for folder in filter(None, (row.artifact_folder for row in cases.values())):
            (store.path / folder / TENSORS).unlink(missing_ok=True)  # the next result may have none


def _remove_rows(folder: Path, column: str, values: Collection[object]) -> None:
    """An emptied file stays, since a merge in progress counts on it."""
    if not values:
        return
    unwanted = pa.array(list(values))
    for path in sorted([*folder.glob("*.parquet"), *folder.glob("*.staged")]):
        with path.open("rb") as file:
            source = pq.ParquetFile(file)
            if not pc.any(pc.is_in(source.read([column])[column], unwanted)).as_py():
                continue
            with (
                written_aside(path) as aside,
                aside.open("wb") as output,
                pq.ParquetWriter(
                    output, source.schema_arrow, compression="zstd", store_schema=False
                ) as writer,
            ):
                for group in range(source.num_row_groups):
                    rows = source.read_row_group(group)
                    if len(rest := rows.filter(pc.invert(pc.is_in(rows[column], unwanted)))):
                        writer.write_table(rest)
