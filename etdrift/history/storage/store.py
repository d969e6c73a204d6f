"""The folder that holds history."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from etdrift import __version__
from etdrift.errors import MachineError, UserError
from etdrift.history.storage.files import write_text
from etdrift.history.storage.schema import TABLES

FORMAT = 1
_MARKER = "format.json"
_DATABASE = "history.duckdb"
# A store writes to these, so they must not be somebody else's.
_PARTS = ("tables", "programs", "artifacts", "plans", "merges", "running", "reports", "damaged", _DATABASE)
# A user may keep files anywhere in a store. etdrift tells its own by their names.
RUN_ID = re.compile(r"\d{8}-\d{6}-[0-9a-f]{7}")


def default_store() -> Path:
    return Path(os.environ.get("ETDRIFT_STORE") or ".etdrift").expanduser().resolve()


def is_store(folder: Path) -> bool:
    return (folder / _MARKER).is_file() and (folder / "tables/runs").is_dir()


@dataclass(frozen=True)
class Store:
    path: Path
    read_only: bool = False  # nothing in it is repaired, rebuilt or marked

    @classmethod
    def create(cls, path: Path) -> "Store":
        """Opens a store for writing, and makes it first if there is none."""
        store = cls(path.expanduser().resolve())
        if store.path.exists() and not store.path.is_dir():
            raise UserError(f"{path} is a file; --store takes a folder")
        with store.writing():
            taken = [name for name in _PARTS if os.path.lexists(store.path / name)]
            if not (store.path / _MARKER).exists():
                if taken:
                    raise UserError(
                        f"{path} has a {taken[0]} of its own and no {_MARKER}, so it is not a store; "
                        "give --store a new folder"
                    )
                write_text(store.path / _MARKER, json.dumps({"format": FORMAT}) + "\n")
        store._check_format()
        return store

    @classmethod
    def open(cls, path: Path, *, read_only: bool = False) -> "Store":
        folder = path.expanduser().resolve()
        if not os.access(folder / _MARKER, os.R_OK):
            raise UserError(
                f"there is no history in {path}; record some with `etdrift run smoke`, "
                "or name the store with --store or ETDRIFT_STORE"
            )
        store = cls(folder, read_only or not os.access(folder, os.W_OK))
        store._check_format()
        return store

    @property
    def database(self) -> Path:
        return self.path / _DATABASE

    @property
    def tables(self) -> Path:
        return self.path / "tables"

    @property
    def tapped(self) -> Path:
        return self.path / "tapped"

    @property
    def reports(self) -> Path:
        return self.path / "reports"

    def table_file(self, table: str, batch: str) -> Path:
        return self.tables / table / f"{batch}.parquet"

    def table_files(self, pattern: str) -> list[Path]:
        return sorted(path for table in TABLES for path in (self.tables / table).glob(f"{pattern}.parquet"))

    def plan(self, run_id: str) -> Path:
        return self.path / "plans" / f"{run_id}.json"

    def existing(self, relative: str | None) -> Path | None:
        """The file or folder that a row names, unless it has been pruned."""
        return self.path / relative if relative and (self.path / relative).exists() else None

    @contextmanager
    def writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            reason = os.strerror(error.errno) if error.errno else str(error)
            raise MachineError(
                f"cannot write to the store {self.path}: {reason}. What it holds is intact; "
                "make room (`etdrift prune`), mend its permissions, or name another with --store"
            ) from error

    def _check_format(self) -> None:
        marker = self.path / _MARKER
        try:
            found = int(json.loads(marker.read_bytes())["format"])
        except (ValueError, KeyError, TypeError) as error:
            raise UserError(
                f'{marker} is damaged, or is not etdrift\'s; in a store it holds {{"format": {FORMAT}}}'
            ) from error
        if found > FORMAT:
            raise UserError(
                f"the store {self.path} has format {found}, and etdrift {__version__} reads up to "
                f"format {FORMAT}; upgrade etdrift"
            )
