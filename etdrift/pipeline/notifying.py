"""Sends a run's news to the suite's `notify` list. A delivery that fails is a warning, and no more."""

import logging
import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from pydantic import TypeAdapter

from etdrift.errors import EtdriftError, UserError
from etdrift.history.queries.summary import RunSummary
from etdrift.pipeline.running import RunOptions
from etdrift.pipeline.served_site import site_links
from etdrift.report.notification import Notification, breakdown_notification, notification_for
from etdrift.report.webhooks import webhook_body
from etdrift.suite.document import read_document
from etdrift.suite.fields import Many
from etdrift.suite.loading import load_suite
from etdrift.suite.operations import Destination
from etdrift.vocabulary import Trigger

logger = logging.getLogger(__name__)

DELIVERY_SECONDS = 20


class DeliveryError(Exception):
    """Its text is safe to log. That of other errors may hold the address, which is a secret."""


def _no_blocks(name: str, notification: Notification) -> None:
    raise DeliveryError("a block needs Prefect, so leave out --direct")


@dataclass(frozen=True)
class Notifier:
    send_to_block: Callable[[str, Notification], None] = _no_blocks
    url: str | None = None  # of the run, in Prefect's UI

    def deliver(self, notification: Notification, destinations: tuple[Destination, ...]) -> None:
        if self.url:
            notification = replace(notification, text=f"{notification.text}\n{self.url}")
        for position, each in enumerate(destinations, 1):
            name = each.block or (f"${each.webhook_env}" if each.webhook_env else f"webhook {position}")
            try:
                if each.block:
                    self.send_to_block(each.block, notification)
                else:
                    self._post(
                        each.webhook or os.environ.get(each.webhook_env or "", "").strip(), notification
                    )
            except Exception as error:
                reason = error if isinstance(error, DeliveryError) else type(error).__name__
                logger.warning("Could not notify %s: %s", name, reason)
            else:
                logger.info("Notified %s", name)

    def report_breakdown(self, suite: str, path: Path, reason: str) -> None:
        """Reads nothing but `notify`, since a mistake elsewhere in the suite may be the reason."""
        try:
            written = read_document(path).data.get("notify") or []
            destinations = TypeAdapter(Many[Destination]).validate_python(written)
        except (UserError, ValueError, AttributeError):
            logger.warning("Could not notify anyone: %s has no readable `notify`", path)
        else:
            self.deliver(breakdown_notification(suite, reason), tuple(destinations))

    def _post(self, webhook: str, notification: Notification) -> None:
        import httpx  # most runs have no news

        if not webhook:
            raise DeliveryError("the variable is not set")
        response = httpx.post(
            webhook, json=webhook_body(webhook, notification, self.url), timeout=DELIVERY_SECONDS
        )
        if not response.is_success:
            raise DeliveryError(f"it answered {response.status_code}")


_WITHOUT_PREFECT = Notifier()


def notified(
    run_suite: Callable[[RunOptions], RunSummary],
    options: RunOptions,
    notifier: Notifier = _WITHOUT_PREFECT,
) -> RunSummary:
    """Gates, backfills and bisections have no news of today's history, and whoever stops a run knows."""
    if options.against or not options.notifies or options.trigger in (Trigger.BACKFILL, Trigger.BISECT):
        return run_suite(options)
    suite = load_suite(options.suite)
    try:
        summary = run_suite(options)
    except Exception as error:
        if not (isinstance(error, UserError) and options.trigger is Trigger.CLI):
            reason = str(error) if isinstance(error, EtdriftError) else repr(error)
            notifier.deliver(breakdown_notification(suite.name, reason), suite.notify)
        raise
    if suite.notify and (notification := notification_for(summary, site_links(options.store))):
        notifier.deliver(notification, suite.notify)
    return summary
