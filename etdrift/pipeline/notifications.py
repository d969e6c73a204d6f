"""Notifies a suite's `notify` list of a run's news, a breakdown, and missed turns (scheduled times)."""

import logging
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from itertools import takewhile
from pathlib import Path

from pydantic import TypeAdapter

from etdrift.errors import EtdriftError, UserError
from etdrift.history.queries.summary import RunSummary
from etdrift.history.storage.files import write_text
from etdrift.history.storage.rows import RunRow, RunStatus
from etdrift.history.storage.runs import list_runs, reading
from etdrift.history.storage.store import Store
from etdrift.pipeline.delivery import Notifier, suite_file
from etdrift.pipeline.served_site import site_links
from etdrift.pipeline.suite_run import RunOptions
from etdrift.report.notification import breakdown_notification, missed_notification, notification_for
from etdrift.suite.document import read_document
from etdrift.suite.fields import Many
from etdrift.suite.loading import Suite, load_suite
from etdrift.suite.schema import Destination, Schedule
from etdrift.vocabulary import Trigger

logger = logging.getLogger(__name__)

_WITHOUT_PREFECT = Notifier()
# A hosted CI starts its scheduled jobs up to an hour late, and they install before they run.
_ON_TIME = timedelta(hours=2)


@dataclass(frozen=True)
class _Mark:
    """What history cannot say: which schedule the suite had, and which turns have been reported."""

    schedule: Schedule | None
    settled_until: datetime | None


_MARK = TypeAdapter(_Mark)


def notified(
    run_suite: Callable[[RunOptions], RunSummary],
    options: RunOptions,
    notifier: Notifier = _WITHOUT_PREFECT,
) -> RunSummary:
    """Runs a suite, and sends what is new. Whoever stopped a run, or mistyped a command, needs no message."""
    # Gates, backfills and bisections say nothing about the suite's present state.
    if options.against or not options.notifies or options.trigger.is_sweep:
        return run_suite(options)
    suite, store = load_suite(options.suite), options.store
    report_missed(notifier, suite, store, starts_a_run=True)
    try:
        summary = run_suite(options)
    except Exception as error:
        if not (isinstance(error, UserError) and options.trigger is Trigger.CLI):
            reason = str(error) if isinstance(error, EtdriftError) else repr(error)
            notifier.deliver(suite.name, breakdown_notification(suite.name, reason), suite.notify, store)
            _settle(suite, store, datetime.now(UTC))  # or this turn would be reported again, as missed
        raise
    news = notification_for(summary, site_links(store)) if suite.notify else None
    notifier.deliver(suite.name, news, suite.notify, store)
    return summary


def report_breakdown(notifier: Notifier, suite: str, path: Path, reason: str, store: Path) -> None:
    """Reads only the suite's `notify`, since a mistake elsewhere in the file may be the reason."""
    try:
        written = read_document(path).data.get("notify") or []
        destinations = TypeAdapter(Many[Destination]).validate_python(written)
    except (UserError, ValueError, AttributeError):
        logger.warning("Could not notify anyone: %s has no readable `notify`", path)
    else:
        notifier.deliver(suite, breakdown_notification(suite, reason), destinations, store)


def report_missed(notifier: Notifier, suite: Suite, store: Path, *, starts_a_run: bool) -> None:
    """Reports, once, the turns of the suite's schedule on which it did not run, whatever was to start it."""
    now = datetime.now(UTC)
    turns = _missed_turns(suite, store, now)
    if starts_a_run:  # this run counts for the latest turn, however late it is
        turns = turns[:-1]
    if turns:
        news = missed_notification(suite.name, turns)
        logger.warning("%s", news.text.replace("\n", ". "))
        notifier.deliver(suite.name, news, suite.notify, store)
        _settle(suite, store, turns[-1])
    if not starts_a_run:  # `serve` starts, so every turn from now on is due
        _settle(suite, store, now)


def _missed_turns(suite: Suite, store: Path, now: datetime) -> list[datetime]:
    schedule, mark = suite.schedule, _read_mark(suite, store)
    if mark and mark.schedule != schedule:  # past nights cannot be held to a new schedule
        _settle(suite, store, now)
        return []
    if not schedule:
        return []
    if not mark:
        _settle(suite, store, None)
    runs = [run for run in _runs(suite, store) if _takes_a_turn(run, schedule)]
    since = [mark.settled_until] if mark and mark.settled_until else []
    # Someone who runs a suite by hand, and has nobody notified, does not mean to keep its schedule.
    if runs and (since or suite.notify or _is_on_time(runs[0], schedule)):
        since += (
            now if run.status is RunStatus.RUNNING else run.finished_at or run.started_at for run in runs
        )
    return list(_between(schedule, max(since, default=now), now))


def _settle(suite: Suite, store: Path, until: datetime | None) -> None:
    """Records that the turns before `until` need no further report."""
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
    """Whether a run counts as one of the schedule's. A few cases that someone ran by hand do not."""
    if run.against or run.trigger.is_sweep:
        return False
    return run.whole_suite is not False or run.only_changed or _is_on_time(run, schedule)


def _is_on_time(run: RunRow, schedule: Schedule) -> bool:
    return run.trigger is Trigger.SCHEDULE or any(
        _between(schedule, run.started_at - _ON_TIME, run.started_at)
    )


def _between(schedule: Schedule, start: datetime, end: datetime) -> Iterator[datetime]:
    return takewhile(lambda turn: turn.astimezone(UTC) <= end, schedule.turns(start))
