"""What a run does for the store before and after its cases."""

from etdrift.history.database import Database


def keep_up(database: Database, *, prune: bool) -> None:
    """Merges small files and deletes expired artifacts."""
