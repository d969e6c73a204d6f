"""A migrated, empty Prefect database in the user's cache. Migrating is half of a server's start."""

import shutil
import sqlite3
from contextlib import closing, suppress
from importlib.metadata import version
from pathlib import Path

from etdrift.history.storage.files import written_aside
from etdrift.support.user_cache import user_cache

_DATABASE = "prefect.db"


def _cached() -> Path:
    return user_cache() / f"prefect-{version('prefect')}.db"


def copy_to(home: Path) -> bool:
    """False when the home has a database already, or the cache has no sound one."""
    if (home / _DATABASE).exists():
        return False
    with suppress(OSError, sqlite3.Error), written_aside(home / _DATABASE) as copy:
        shutil.copyfile(_cached(), copy)
        with closing(sqlite3.connect(copy)) as database:
            database.execute("SELECT * FROM alembic_version")  # raises if the file was cut
    return (home / _DATABASE).exists()


def keep_from(home: Path) -> None:
    """Takes the database of a server that has started, and has had no client yet."""
    with (
        suppress(OSError, sqlite3.Error),
        written_aside(_cached()) as aside,
        closing(sqlite3.connect(home / _DATABASE)) as database,
        closing(sqlite3.connect(aside)) as copy,
    ):
        database.backup(copy)
