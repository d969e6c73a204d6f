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
        if table in (schema.COMMITS, "runs"):
            _rebuild(store, table, path.stem)
    except OSError:
        return not path.exists()
    _log.warning("%s is damaged; it was moved to %s, and the rest of history is read without it", path, aside)
    return True


def _rebuild(store: Store, table: str, batch: str) -> None:
    """Writes a lost file of `commits` or `runs` again from `cases`, so that its cases still count."""
    import pyarrow.parquet as pq

    from etdrift.history.storage.batches import to_arrow, write_parquet

    cases = store.table_file("cases", batch)
    if not (cases.exists() and _reads_well(cases)):
        return
    if table == schema.COMMITS:  # `cases` is written last, so it too proves that the other rows are there
        rows = pq.ParquetFile(cases).read(list(schema.columns(table)))
    else:
        found = pq.ParquetFile(cases).read(["run_id", "suite", "started_at"]).to_pylist()
        # How a run ended is lost, so it is no pass. Any true row that is left is later, and counts instead.
        runs = [
            RunRow(run_id, suite, start, None, Trigger.CLI, RunStatus.INTERRUPTED, count, written_at=start)
            for (run_id, suite, start), count in Counter(tuple(row.values()) for row in found).items()
        ]
        rows = to_arrow(table, runs)
    write_parquet(store.table_file(table, batch), rows)
