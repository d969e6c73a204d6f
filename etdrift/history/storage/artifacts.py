"""Puts a case's files into the store. Programs are named by digest, so an unchanged one is kept once."""

import hashlib
import io
import re
import shutil
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from etdrift.history.storage.files import PARTIAL_PATTERN, write_text, written_aside
from etdrift.history.storage.redaction import redact
from etdrift.history.storage.rows import CaseRow, Owner
from etdrift.history.storage.store import RUN_ID, Store
from etdrift.support.digests import digest, file_digest

LOG = "log.txt"
PROGRAM = "program.pte"
PROGRAM_DATA = "program.ptd"
# A log's start says what ran and its end says what went wrong. More than this of each is a flood.
LOG_END_BYTES = 2**20
_NAME_LENGTH = 60
# All that is ever deleted has one of these names, since a user may keep files beside etdrift's.
_PROGRAM_NAME = re.compile(r"[0-9a-f]{64}\.pt[ed]")
_FOLDER_NAME = re.compile(r"[A-Za-z0-9_.-]+-[0-9a-f]{8}")
_CASE_FILES = (LOG, "tensors.npz")


def keep_artifacts(
    store: Store, owner: Owner, row: CaseRow, artifacts: Mapping[str, Path | bytes]
) -> CaseRow:
    """Copies them, since one may be the user's own program. Returns the row with their places."""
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
            write_text(store.path / kept[name], _log_text(content))
        else:
            _copy(content, store.path / kept[name])
    return replace(
        row,
        pte_file=kept.get(PROGRAM),
        ptd_file=kept.get(PROGRAM_DATA),
        log_file=kept.get(LOG),
        artifact_folder=folder if kept.keys() - {PROGRAM, PROGRAM_DATA} else None,
    )


def stored_programs(store: Store) -> list[Path]:
    return [path for path in _named(store.path / "programs", _PROGRAM_NAME) if path.is_file()]


def case_folders(store: Store) -> list[Path]:
    """Those in which etdrift has something to delete."""
    runs = _named(store.path / "artifacts", RUN_ID)
    folders = (folder for run in runs for folder in _named(run, _FOLDER_NAME) if folder.is_dir())
    return [folder for folder in folders if case_files(folder) or not any(folder.glob("*"))]


def case_files(folder: Path) -> list[Path]:
    paths = (path for name in _CASE_FILES for path in (folder / name, *folder.glob(name + PARTIAL_PATTERN)))
    return [path for path in paths if path.is_file() and not path.is_symlink()]


def _named(folder: Path, name: re.Pattern[str]) -> list[Path]:
    """etdrift makes no links here."""
    return [path for path in folder.glob("*") if name.fullmatch(path.name) and not path.is_symlink()]


def _keep_program(store: Store, content: Path | bytes, suffix: str) -> str:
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


def _log_text(content: Path | bytes) -> str:
    with content.open("rb") if isinstance(content, Path) else io.BytesIO(content) as file:
        size = file.seek(0, io.SEEK_END)
        file.seek(0)
        if size <= 2 * LOG_END_BYTES:
            return redact(file.read().decode(errors="replace"))
        # Cut between lines, since half a secret would not be recognised.
        start = file.read(LOG_END_BYTES).rpartition(b"\n")[0]
        file.seek(size - LOG_END_BYTES)
        end = file.read().partition(b"\n")[2]
    gap = f"\n[{size - len(start) - len(end):,} bytes left out]\n".encode()
    return redact((start + gap + end).decode(errors="replace"))


def _file_name(name: str) -> str:
    """A model's name cannot steer a path."""
    return re.sub(r"[^A-Za-z0-9_.-]+", "_", name).lstrip(".-")[:_NAME_LENGTH] or "_"
