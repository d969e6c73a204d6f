"""What hunts have found and tried."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

from etdrift.history.storage.database import Database


@dataclass(frozen=True)
class Fault:
    """A row of the view `faults`, or of `lacking`."""

    fault_id: str
    target: str  # on which it was first seen
    targets: list[str]
    kind: str
    stage: str | None
    layer: str | None
    code: str | None
    message: str
    operators: list[str]
    yours: bool
    source: str
    folder: str
    reproduced: bool | None
    first_seen: datetime
    last_seen: datetime
    times_seen: int
    releases: list[str]
    fixed_at: datetime | None
    fixed_in: str | None
    source_text: str


def read_faults(database: Database, view: str = "faults") -> list[Fault]:
    """The open ones first, and among those the newest."""
    rows: list[dict[str, Any]] = database.rows("faults", view)
    return [Fault(**row) for row in rows]
