"""Puts a case's files into the store. Programs are named by digest, so an unchanged one is kept once."""

import hashlib
import io
import re
import shutil
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from etdrift.history.storage.files import write_text, written_aside
from etdrift.history.storage.redaction import redact
from etdrift.history.storage.rows import CaseRow, Owner
from etdrift.history.storage.store import Store
from etdrift.support.digests import digest, file_digest

LOG = "log.txt"
PROGRAM = "program.pte"
PROGRAM_DATA = "program.ptd"
# A log's start says what ran and its end says what went wrong. More than this of each is a flood.
LOG_END_BYTES = 2**20
_NAME_LENGTH = 60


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
