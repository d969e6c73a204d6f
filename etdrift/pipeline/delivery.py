"""Notifications that have not reached every destination yet. They wait in the store for the next run."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from pathlib import Path

from pydantic import TypeAdapter

from etdrift.errors import EtdriftError
from etdrift.history.storage.files import locked, write_text
from etdrift.history.storage.store import Store
from etdrift.report.notification import Notification
from etdrift.support.digests import digest

logger = logging.getLogger(__name__)

_KEPT = timedelta(days=30)


@dataclass
class Letter:
    notification: Notification
    url: str | None  # of its run, in Prefect's UI
    written_at: datetime = field(default_factory=lambda: datetime.now(UTC))
    # Digests of the destinations that have it. A destination that was corrected is a new one, and gets it.
    reached: set[str] = field(default_factory=set)


_LETTERS = TypeAdapter(list[Letter])


def suite_file(store: Path, suite: str, suffix: str) -> Path:
    return store / "notifications" / f"{digest(suite)[:16]}{suffix}"


@contextmanager
def outbox(
    store: Path | None, suite: str, new: Letter | None, destinations: set[str]
) -> Iterator[list[Letter]]:
    """Oldest first. With a store that takes no writes, `new` is still given: that may be its very news."""
    letters = [new] if new else []
    path = store and suite_file(store, suite, ".waiting.json")
    with ExitStack() as stack:
        if store and path and (new or path.exists()):
            try:
                Store.create(store)
                stack.enter_context(locked(path.with_suffix(".lock")))
                letters = _read(path) + letters
                stack.callback(_keep_undelivered, path, letters, destinations)
                _write(path, letters)  # first, in case this process is killed while it sends
            except (OSError, EtdriftError) as error:
                logger.warning("A notification that fails now cannot be kept for the next run: %s", error)
        yield letters


def _keep_undelivered(path: Path, letters: list[Letter], destinations: set[str]) -> None:
    waiting = []
    for letter in (each for each in letters if not each.reached >= destinations):
        if datetime.now(UTC) - letter.written_at < _KEPT:
            waiting.append(letter)
        else:
            logger.warning("Gave up after %d days on: %s", _KEPT.days, letter.notification.subject)
    with suppress(OSError):  # a letter may then go out twice
        _write(path, waiting)


def _read(path: Path) -> list[Letter]:
    try:
        return _LETTERS.validate_json(path.read_bytes()) if path.exists() else []
    except ValueError:
        logger.warning("%s is damaged, so the notifications that waited in it are lost", path)
        return []


def _write(path: Path, letters: list[Letter]) -> None:
    if letters:
        write_text(path, _LETTERS.dump_json(letters).decode())
    else:
        path.unlink(missing_ok=True)
