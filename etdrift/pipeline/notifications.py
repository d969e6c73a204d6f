"""Sends a run's news to the suite's `notify` list. What cannot be delivered goes out with the next run."""

import logging
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path

from pydantic import TypeAdapter

from etdrift.errors import EtdriftError, UserError
from etdrift.history.queries.summary import RunSummary
from etdrift.pipeline.delivery import Letter, outbox
from etdrift.pipeline.missed_turns import missed_turns, settle
from etdrift.pipeline.posting import DeliveryError, post
from etdrift.pipeline.served_site import site_links
from etdrift.pipeline.suite_run import RunOptions
from etdrift.report.notification import (
    Notification,
    breakdown_notification,
    missed_notification,
    notification_for,
)
from etdrift.suite.document import read_document
from etdrift.suite.fields import Many
from etdrift.suite.loading import Suite, load_suite
from etdrift.suite.operations import Destination
from etdrift.support.digests import digest
from etdrift.vocabulary import Trigger

logger = logging.getLogger(__name__)


def _no_blocks(name: str, notification: Notification) -> None:
    raise DeliveryError("a block needs Prefect, so leave out --direct")


@dataclass(frozen=True)
class Notifier:
    send_to_block: Callable[[str, Notification], None] = _no_blocks
    url: str | None = None  # of the run, in Prefect's UI

    def deliver(
        self, suite: str, news: Notification | None, destinations: Sequence[Destination], store: Path | None
    ) -> None:
        """Sends what earlier runs could not, and then `news`."""
        new = Letter(news, self.url) if news and destinations else None
        with outbox(store, suite, new, set(map(_key, destinations))) as letters:
            for position, each in enumerate(destinations, 1):
                name = each.block or (f"${each.webhook_env}" if each.webhook_env else f"webhook {position}")
                due = [letter for letter in letters if _key(each) not in letter.reached]
                # A dead host costs a timeout for each, so a failure skips to the newest.
                for letter in due[:-1]:
                    if not self._send(letter, each, name, is_late=True):
                        break
                if due:
                    self._send(due[-1], each, name, is_late=due[-1] is not new)

    def report_breakdown(self, suite: str, path: Path, reason: str, store: Path | None = None) -> None:
        """Reads nothing but `notify`, since a mistake elsewhere in the suite may be the reason."""
        try:
            written = read_document(path).data.get("notify") or []
            destinations = TypeAdapter(Many[Destination]).validate_python(written)
        except (UserError, ValueError, AttributeError):
            logger.warning("Could not notify anyone: %s has no readable `notify`", path)
        else:
            self.deliver(suite, breakdown_notification(suite, reason), destinations, store)

    def report_missed(self, suite: Suite, store: Path, *, starts_a_run: bool) -> None:
        now = datetime.now(UTC)
        if turns := missed_turns(suite, store, now, starts_a_run=starts_a_run):
            news = missed_notification(suite.name, turns)
            logger.warning("%s", news.text.replace("\n", ". "))
            self.deliver(suite.name, news, suite.notify, store)
            settle(suite, store, turns[-1])
        if not starts_a_run:  # `serve` starts, so every turn from now on is due
            settle(suite, store, now)

    def _send(self, letter: Letter, destination: Destination, name: str, *, is_late: bool) -> bool:
        delay = f"Delayed: this is from {letter.written_at:%Y-%m-%d %H:%M} UTC" if is_late else None
        text = "\n".join(filter(None, (letter.notification.text, delay, letter.url)))
        notification = replace(letter.notification, text=text)
        try:
            if destination.block:
                self.send_to_block(destination.block, notification)
            elif webhook := destination.webhook or os.environ.get(destination.webhook_env or "", "").strip():
                post(webhook, notification, letter.url)
            else:
                raise DeliveryError("the variable is not set")
        except Exception as error:
            reason = error if isinstance(error, DeliveryError) else type(error).__name__
            logger.warning("Could not notify %s: %s. The next run tries again", name, reason)
            return False
        letter.reached.add(_key(destination))
        logger.info("Notified %s%s", name, ", late" if is_late else "")
        return True


def _key(destination: Destination) -> str:
    return digest(destination.block or "", destination.webhook_env or "", destination.webhook or "")


_WITHOUT_PREFECT = Notifier()


def notified(
    run_suite: Callable[[RunOptions], RunSummary],
    options: RunOptions,
    notifier: Notifier = _WITHOUT_PREFECT,
) -> RunSummary:
    """Gates, backfills and bisections have no news of today's history, and whoever stops a run knows."""
    if options.against or not options.notifies or options.trigger in (Trigger.BACKFILL, Trigger.BISECT):
        return run_suite(options)
    suite, store = load_suite(options.suite), options.store
    notifier.report_missed(suite, store, starts_a_run=True)
    try:
        summary = run_suite(options)
    except Exception as error:
        if not (isinstance(error, UserError) and options.trigger is Trigger.CLI):
            reason = str(error) if isinstance(error, EtdriftError) else repr(error)
            notifier.deliver(suite.name, breakdown_notification(suite.name, reason), suite.notify, store)
            settle(suite, store, datetime.now(UTC))  # or this turn would be reported again, as missed
        raise
    news = notification_for(summary, site_links(store)) if suite.notify else None
    notifier.deliver(suite.name, news, suite.notify, store)
    return summary
