"""Finds the turns of a suite's schedule on which it did not run, whatever was to start it."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from itertools import takewhile
from pathlib import Path

from pydantic import TypeAdapter

from etdrift.errors import EtdriftError
from etdrift.history.storage.files import write_text
from etdrift.history.storage.rows import RunRow, RunStatus
from etdrift.history.storage.runs import list_runs, reading
from etdrift.history.storage.store import Store
from etdrift.pipeline.delivery import suite_file
from etdrift.suite.loading import Suite
from etdrift.suite.operations import Schedule
from etdrift.vocabulary import Trigger

# A hosted CI starts its scheduled jobs up to an hour late, and they install before they run.
_ON_TIME = timedelta(hours=2)


@dataclass(frozen=True)
class _Mark:
    """What history cannot say: which schedule the suite had, and which turns have been reported."""

    schedule: Schedule | None
    settled_until: datetime | None


_MARK = TypeAdapter(_Mark)


def missed_turns(suite: Suite, store: Path, now: datetime, *, starts_a_run: bool) -> list[datetime]:
    """Those that have not been settled. A run that starts now takes the latest turn, however late it is."""
    schedule, mark = suite.schedule, _read_mark(suite, store)
    if mark and mark.schedule != schedule:  # the new one says nothing of the past
        settle(suite, store, now)
        return []
    if not schedule:
        return []
    if not mark:
        settle(suite, store, None)
    runs = [run for run in _runs(suite, store) if _takes_a_turn(run, schedule)]
    since = [mark.settled_until] if mark and mark.settled_until else []
    # Someone who runs a suite by hand, and has nobody notified, does not mean to keep its schedule.
    if runs and (since or suite.notify or _is_on_time(runs[0], schedule)):
        since += (
            now if run.status is RunStatus.RUNNING else run.finished_at or run.started_at for run in runs
        )
    turns = list(_between(schedule, max(since, default=now), now))
    return turns[:-1] if starts_a_run else turns


def settle(suite: Suite, store: Path, until: datetime | None) -> None:
    """No turn before `until` is reported after this."""
    path = suite_file(store, suite.name, ".schedule.json")
    with suppress(OSError, EtdriftError):  # the run says what is wrong with the store
        if suite.schedule or path.exists():
            Store.create(store)
            write_text(path, _MARK.dump_json(_Mark(suite.schedule, until)).decode())


def _read_mark(suite: Suite, store: Path) -> _Mark | None:
    with suppress(OSError, ValueError):
        return _MARK.validate_json(suite_file(store, suite.name, ".schedule.json").read_bytes())
    return None


def _runs(suite: Suite, store: Path) -> list[RunRow]:
    with suppress(EtdriftError), reading(Store.open(store)) as database:
        return list_runs(database, suite.name)
    return []


def _takes_a_turn(run: RunRow, schedule: Schedule) -> bool:
    """A few cases that someone ran by hand do not make up for a night."""
    if run.against or run.trigger in (Trigger.BACKFILL, Trigger.BISECT):
        return False
    return run.whole_suite is not False or run.only_changed or _is_on_time(run, schedule)


def _is_on_time(run: RunRow, schedule: Schedule) -> bool:
    return run.trigger is Trigger.SCHEDULE or any(
        _between(schedule, run.started_at - _ON_TIME, run.started_at)
    )


def _between(schedule: Schedule, start: datetime, end: datetime) -> Iterator[datetime]:
    return takewhile(lambda turn: turn.astimezone(UTC) <= end, schedule.turns(start))
