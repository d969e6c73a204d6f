"""What a run does for the store before and after its cases."""

import logging
from contextlib import suppress

import duckdb

from etdrift.errors import MachineError
from etdrift.history.storage.compaction import merge
from etdrift.history.storage.database import Database
from etdrift.history.storage.quarantine import quarantine_damaged
from etdrift.history.storage.retention import delete, expired_artifacts

_log = logging.getLogger(__name__)


def maintain(database: Database, *, after_run: bool) -> None:
    """Never fails the run: whatever is left undone, the next one does."""
    try:
        # Rows that were set aside may be what says that an artifact is needed, so only `prune` deletes then.
        if after_run and not any((database.store.path / "damaged").glob("*")):
            delete(expired_artifacts(database))
        merge(database.store, stage=after_run)  # staging is the slow step, and no case should wait for it
    except (OSError, duckdb.Error, MachineError) as error:
        _log.warning("the maintenance of %s was left for the next run: %s", database.store.path, error)
        if isinstance(error, duckdb.Error):  # a merge reads columns that no query had
            with suppress(OSError):
                quarantine_damaged(database.store, thorough=True)
