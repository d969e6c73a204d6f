"""Merges small batches into large sorted ones, safely against readers and a kill.

A merge takes three steps, each at least `GRACE_SECONDS` after the last, and each left to whichever run
comes by. A reader that listed the files before one step is therefore done before the next.

1. Stage: write the merged files, with the one for `commits` under another name. They count for nothing.
2. Commit: rename that file. The merged rows have a higher level, so they now count and their sources do not.
3. Clear: delete the sources.
"""

import json
import time
from collections.abc import Sequence
from pathlib import Path

import duckdb
import pyarrow.parquet as pq

from etdrift.history.storage import schema
from etdrift.history.storage.files import locked, write_text, written_aside
from etdrift.history.storage.runs import unsettled_runs
from etdrift.history.storage.store import Store
from etdrift.history.storage.views import EMPTY_BATCH, file_list, hide_progress, literal, named

GRACE_SECONDS = 120
# Every query opens every file of its tables. This many of one level become one of the next.
FAN_IN = 16
# Level 2 holds some 256 runs. Merging those again would rewrite years to save a few files.
TOP_LEVEL = 2
# A backlog is merged in pieces, so that one merge stays a matter of seconds.
_MOST_SOURCES = 4 * FAN_IN
# Small row groups let a query for one model skip the others.
ROW_GROUP_ROWS = 32_768
_MEMORY = "160MB"


def merge(store: Store, grace_seconds: float = GRACE_SECONDS, *, stage: bool = True) -> None:
    """Takes every step that is due. Does nothing while another process is merging."""
    with locked(store.path / "merges.lock", wait=False) as held:
        if not held:
            return
        busy: set[str] = set()
        for note in sorted((store.path / "merges").glob("[0-9]-merged-*[0-9].json")):
            sources = _sources(note)
            if time.time() - note.stat().st_mtime >= grace_seconds:
                _advance(store, note, sources)
            if note.exists():
                busy |= {note.stem, *sources}
        batches = [batch for batch in _settled_batches(store) if batch not in busy]
        for level in range(TOP_LEVEL):
            sources = [batch for batch in batches if batch.startswith(f"{level}-")]
            if stage and len(sources) >= FAN_IN:
                _stage(store, level + 1, sources[:_MOST_SOURCES])


def _settled_batches(store: Store) -> list[str]:
    """Oldest first. Files are listed before runs, so a run that starts in between is in neither list."""
    batches = {path.stem for path in store.table_files("[0-9]-*")}
    growing = tuple(f"0-{run_id}-" for run_id in unsettled_runs(store))
    return sorted(
        (batch for batch in batches if not batch.startswith(growing)), key=lambda b: b.rpartition("-")[2]
    )


def _stage(store: Store, level: int, sources: Sequence[str]) -> None:
    batch = f"{level}-merged-{time.time_ns()}"
    note = store.path / "merges" / f"{batch}.json"
    write_text(note, json.dumps(sources))
    spill = str(store.path / "merges" / "spill")
    try:
        with duckdb.connect(
            config={"memory_limit": _MEMORY, "threads": 1, "temp_directory": spill}
        ) as merger:
            hide_progress(merger)
            for table in schema.TABLES:
                files = [path for source in sources if (path := store.table_file(table, source)).exists()]
                path = store.table_file(table, batch)
                if table == schema.COMMITS:  # its file must exist, even with no case
                    files, path = [*files, store.table_file(table, EMPTY_BATCH)], _staged(store, batch)
                if files:
                    _copy(merger, table, files, level, path)
    except BaseException:
        _delete(store, [batch])
        note.unlink()
        raise
    note.touch()


def _copy(
    connection: duckdb.DuckDBPyConnection, table: str, files: Sequence[Path], level: int, path: Path
) -> None:
    order = "model, target, toolchain, case_id" if table in schema.CASE_TABLES else "ALL"
    with written_aside(path) as aside:
        values = {"files": file_list(files), "path": literal(aside), "rows": ROW_GROUP_ROWS}
        connection.execute(named("tables")["merge"].format(level=level, order=order, **values))


def _advance(store: Store, note: Path, sources: Sequence[str]) -> None:
    batch = note.stem
    commits, staged = store.table_file(schema.COMMITS, batch), _staged(store, batch)
    clearing = note.with_suffix(".clearing")
    if clearing.exists() or (commits.exists() and _holds_all(store, batch, sources, commits)):
        # From here on the merged files are the only whole copy, whatever happens to them.
        write_text(clearing, "")
        _delete(store, sources)
    elif staged.exists() and _holds_all(store, batch, sources, staged):
        note.touch()
        staged.rename(commits)
        return
    elif sources or not commits.exists():  # killed while staging, or damaged since
        _delete(store, [batch])
    note.unlink()
    clearing.unlink(missing_ok=True)


def _holds_all(store: Store, batch: str, sources: Sequence[str], commits: Path) -> bool:
    return bool(sources) and all(
        _row_count(commits if table == schema.COMMITS else store.table_file(table, batch))
        >= sum(_row_count(store.table_file(table, source)) for source in sources)
        for table in schema.TABLES
    )


def _row_count(path: Path) -> int:
    try:
        with path.open("rb") as file:
            return int(pq.read_metadata(file).num_rows)
    except (FileNotFoundError, ValueError):
        return 0


def _sources(note: Path) -> list[str]:
    """Empty when the note is damaged. Then no source is deleted, which costs room and nothing else."""
    try:
        return [Path(source).name for source in json.loads(note.read_bytes())]
    except (ValueError, TypeError):
        return []


def _staged(store: Store, batch: str) -> Path:
    return store.table_file(schema.COMMITS, batch).with_suffix(".staged")


def _delete(store: Store, batches: Sequence[str]) -> None:
    for batch in batches:
        _staged(store, batch).unlink(missing_ok=True)
        for table in reversed(list(schema.TABLES)):  # `commits` first
            store.table_file(table, batch).unlink(missing_ok=True)
