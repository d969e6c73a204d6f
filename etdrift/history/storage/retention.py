"""Decides which artifacts have expired. Rows go only when they are dropped."""

import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from etdrift.history.storage.artifacts import case_files, case_folders, stored_programs
from etdrift.history.storage.database import Database
from etdrift.history.storage.files import PARTIAL_PATTERN
from etdrift.history.storage.runs import unsettled_runs

# A file that is still being written has been touched within this time.
_PARTIAL_SECONDS = 3600


@dataclass(frozen=True)
class Expired:
    path: Path  # a program, a case's folder, or what a killed writer left
    size: int


def expired_artifacts(database: Database, days: int | None = None) -> list[Expired]:
    """`days` takes the place of the retention that each run was recorded with."""
    root, now = database.store.path, time.time()
    # A run stores a case's files before its rows, so nothing newer than the start of a live run is judged.
    starts = [_modified(root / "running" / run_id) for run_id in unsettled_runs(database.store)]
    settled = min([now, *starts])
    rows = database.rows("needed_artifacts", now=datetime.now(UTC), days=days)
    needed = {root / row["file"] for row in rows if row["file"]}
    stored = [*stored_programs(database.store), *case_folders(database.store)]
    paths = [path for path in stored if path not in needed and _modified(path) < settled]
    for folder in ("", "programs/", "plans/", "merges/", "tables/*/"):
        partial = root.glob(f"{folder}{PARTIAL_PATTERN}")
        paths += [path for path in partial if path.is_file() and _modified(path) < now - _PARTIAL_SECONDS]
    return [Expired(path, _size(path)) for path in sorted(paths)]


def delete(expired: Sequence[Expired]) -> None:
    for each in expired:
        for file in _files(each.path):
            file.unlink(missing_ok=True)
        with suppress(OSError):  # only an empty folder goes, and the run's with its last case
            each.path.rmdir()
            each.path.parent.rmdir()


def _files(path: Path) -> list[Path]:
    return case_files(path) if path.is_dir() else [path]


def _modified(path: Path) -> float:
    try:
        return path.lstat().st_mtime
    except FileNotFoundError:
        return time.time()


def _size(path: Path) -> int:
    with suppress(FileNotFoundError):
        return sum(file.lstat().st_size for file in _files(path))
    return 0
