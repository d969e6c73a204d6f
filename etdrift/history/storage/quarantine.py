"""Finds Parquet files that cannot be read and sets them aside, since one of them fails every query."""

import logging
import os
from collections import Counter
from contextlib import suppress
from pathlib import Path

from etdrift.history.storage import schema
from etdrift.history.storage.rows import RunRow, RunStatus
from etdrift.history.storage.store import Store
from etdrift.vocabulary import Trigger

_MAGIC = b"PAR1"
_log = logging.getLogger(__name__)


def quarantine_damaged(store: Store, *, thorough: bool = False) -> frozenset[Path]:
    """Returns the damaged files that could not be moved. `thorough` reads every file to its end."""
    stuck = set()
    for path in store.table_files("*"):
        with suppress(FileNotFoundError):  # merged away meanwhile
            if (_ends_well(path) and (not thorough or _reads_well(path))) or _move(store, path):
                continue
            _log.warning("%s is damaged, and its rows are left out", path)
            stuck.add(path)
    return frozenset(stuck)


def _ends_well(path: Path) -> bool:
    with path.open("rb", buffering=0) as file:
        size = file.seek(0, os.SEEK_END)
        file.seek(max(0, size - len(_MAGIC)))
        return size > 2 * len(_MAGIC) and file.read() == _MAGIC


def _reads_well(path: Path) -> bool:
    import pyarrow as pa
    import pyarrow.parquet as pq

    content = path.read_bytes()  # so that a failing disk is not taken for a damaged file
    try:
        for rows in pq.ParquetFile(pa.BufferReader(content)).iter_batches():
            rows.validate(full=True)
    except MemoryError:
        raise
    except (OSError, ValueError, pa.ArrowException):
        return False
    return True


def _move(store: Store, path: Path) -> bool:
    if store.read_only:
        return False
    table = path.parent.name
    aside = store.path / "damaged" / f"{table}-{path.name}"
    while aside.exists():
        aside = aside.with_name(f"{aside.name}.again")
    try:
        aside.parent.mkdir(exist_ok=True)
        path.rename(aside)
        if table == schema.COMMITS:
            _restore_commits(store, path.stem)
        elif table == "runs":
            _restore_runs(store, path.stem)
    except OSError:
        return not path.exists()
    _log.warning("%s is damaged; it was moved to %s, and the rest of history is read without it", path, aside)
    return True


def _restore_commits(store: Store, batch: str) -> None:
    """`cases` is written after a case's other rows, so it is as good a proof that they are there."""
    import pyarrow.parquet as pq

    from etdrift.history.storage.batches import write_parquet

    cases = store.table_file("cases", batch)
    if cases.exists() and _reads_well(cases):
        commits = pq.ParquetFile(cases).read(list(schema.columns(schema.COMMITS)))
        write_parquet(store.table_file(schema.COMMITS, batch), commits)


def _restore_runs(store: Store, batch: str) -> None:
    """Or the run before would stand in for one whose cases remain. How it ended is lost, so it is no pass."""
    import pyarrow.parquet as pq

    from etdrift.history.storage.batches import to_arrow, write_parquet

    cases = store.table_file("cases", batch)
    if cases.exists() and _reads_well(cases):
        runs = Counter(
            tuple(row.values())
            for row in pq.ParquetFile(cases).read(["run_id", "suite", "started_at"]).to_pylist()
        )
        # Written at the start, so that any true row of the run that is left counts instead.
        rows = [
            RunRow(
                run_id, suite, started, None, Trigger.CLI, RunStatus.INTERRUPTED, count, written_at=started
            )
            for (run_id, suite, started), count in runs.items()
        ]
        write_parquet(store.table_file("runs", batch), to_arrow("runs", rows))
