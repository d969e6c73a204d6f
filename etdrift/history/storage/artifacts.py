"""A store's programs, logs and tensors: puts them in, and deletes those that have expired."""

import hashlib
import re
import shutil
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path

from etdrift.history.storage.database import Database
from etdrift.history.storage.files import PARTIAL_PATTERN, write_text, written_aside
from etdrift.history.storage.redaction import redact
from etdrift.history.storage.rows import CaseRow, Owner
from etdrift.history.storage.runs import unsettled_runs
from etdrift.history.storage.store import RUN_ID, Store
from etdrift.support.digests import digest, file_digest

LOG = "log.txt"
PROGRAM = "program.pte"
PROGRAM_DATA = "program.ptd"
TENSORS = "tensors.npz"
_NAME_LENGTH = 60
# All that is ever deleted has one of these names, since a user may keep files beside etdrift's.
_PROGRAM_NAME = re.compile(r"[0-9a-f]{64}\.pt[ed]")
_TAPPED_NAME = re.compile(r"([0-9a-f]+-){4}[0-9a-f]{64}\.pte")
_FOLDER_NAME = re.compile(r"[A-Za-z0-9_.-]+-[0-9a-f]{8}")
_CASE_FILES = (LOG, TENSORS)
# A file that is still being written has been touched within this time.
_PARTIAL_SECONDS = 3600
# A tapped program only saves time, so it goes if no run uses it for this long. A weekly suite keeps its own.
_TAPPED_DAYS = 8


@dataclass(frozen=True)
class Expired:
    path: Path  # a program, a case's folder, or what a killed writer left
    size: int


def keep_artifacts(
    store: Store, owner: Owner, row: CaseRow, artifacts: Mapping[str, Path | bytes]
) -> CaseRow:
    """Copies the files, since one may be the user's own program. Returns the row with their places."""
    folder = f"artifacts/{owner.run_id}/{_file_name('-'.join(owner.key))}-{digest(*owner.key)[:8]}"
    kept = {}
    for name, content in artifacts.items():
        if not (content.is_file() and content.stat().st_size if isinstance(content, Path) else content):
            continue
        if name in (PROGRAM, PROGRAM_DATA):
            kept[name] = _keep_program(store, content, Path(name).suffix)
            continue
        kept[name] = f"{folder}/{_file_name(name)}"
        if name.endswith((".txt", ".log")):
            data = content.read_bytes() if isinstance(content, Path) else content
            write_text(store.path / kept[name], redact(data.decode(errors="replace")))
        else:
            _copy(content, store.path / kept[name])
    return replace(
        row,
        pte_file=kept.get(PROGRAM),
        ptd_file=kept.get(PROGRAM_DATA),
        log_file=kept.get(LOG),
        artifact_folder=folder if kept.keys() - {PROGRAM, PROGRAM_DATA} else None,
    )


def expired_artifacts(database: Database, days: int | None = None) -> list[Expired]:
    """`days` takes the place of the retention that each run was recorded with."""
    root, now = database.store.path, time.time()
    # A run stores a case's files before its rows, so nothing newer than the start of a live run is judged.
    starts = [_modified(root / "running" / run_id) for run_id in unsettled_runs(database.store)]
    settled = min([now, *starts])
    rows = database.rows("needed_artifacts", now=datetime.now(UTC), days=days)
    needed = {root / row["file"] for row in rows if row["file"]}
    stored = [path for path in _named(root / "programs", _PROGRAM_NAME) if path.is_file()]
    for run in _named(root / "artifacts", RUN_ID):
        folders = filter(Path.is_dir, _named(run, _FOLDER_NAME))
        stored += [folder for folder in folders if _files(folder) or not any(folder.glob("*"))]
    paths = [path for path in stored if path not in needed and _modified(path) < settled]
    unused = min(settled, now - 24 * 3600 * min(_TAPPED_DAYS, _TAPPED_DAYS if days is None else days))
    paths += [path for path in _named(database.store.tapped, _TAPPED_NAME) if _modified(path) < unused]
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
    """The file itself, or what etdrift wrote in a case's folder."""
    if not path.is_dir():
        return [path]
    files = (each for name in _CASE_FILES for each in (path / name, *path.glob(name + PARTIAL_PATTERN)))
    return [each for each in files if each.is_file() and not each.is_symlink()]


def _modified(path: Path) -> float:
    try:
        return path.lstat().st_mtime
    except FileNotFoundError:
        return time.time()


def _size(path: Path) -> int:
    with suppress(FileNotFoundError):
        return sum(file.lstat().st_size for file in _files(path))
    return 0


def _named(folder: Path, name: re.Pattern[str]) -> list[Path]:
    """etdrift makes no links here, so a link is the user's."""
    return [path for path in folder.glob("*") if name.fullmatch(path.name) and not path.is_symlink()]


def _keep_program(store: Store, content: Path | bytes, suffix: str) -> str:
    """A program is named by its digest, so an unchanged one is kept once."""
    name = file_digest(content) if isinstance(content, Path) else hashlib.sha256(content).hexdigest()
    relative = f"programs/{name}{suffix}"
    if (store.path / relative).exists():
        (store.path / relative).touch()  # tells a prune in another process that it is in use
    else:
        _copy(content, store.path / relative)
    return relative


def _copy(content: Path | bytes, path: Path) -> None:
    with written_aside(path) as aside:
        if isinstance(content, Path):
            shutil.copyfile(content, aside)
        else:
            aside.write_bytes(content)


def _file_name(name: str) -> str:
    """Keeps a model's name from leading out of its folder."""
    return re.sub(r"[^A-Za-z0-9_.-]+", "_", name).lstrip(".-")[:_NAME_LENGTH] or "_"
