"""Sends one notification to one webhook: in its service's format if we or Apprise know it, else as JSON."""

import logging
import re
from typing import Any

from etdrift.report.notification import Notification
from etdrift.report.webhooks import chat_text, has_own_format, webhook_body

DELIVERY_SECONDS = 20
# Discord's test clients and versioned API give such addresses too. Apprise knows only the plain one.
_DISCORD = re.compile(r"^https://(\w+\.)?discord(app)?\.com/api(/v\d+)?/(?=webhooks/)")


class DeliveryError(Exception):
    """Its text is safe to log. That of other errors may hold the address, which is a secret."""


def post(webhook: str, notification: Notification, url: str | None) -> None:
    """`url` is the run's, in Prefect's UI."""
    import httpx  # most runs have no news

    if not has_own_format(webhook) and (service := _service(webhook)) is not None:
        text = chat_text(notification, service.body_maxlen)
        if not service.notify(text, body_format="text"):
            raise DeliveryError(f"{service.service_name} refused it, or could not be reached")
    elif webhook.lower().startswith(("https://", "http://")):
        response = httpx.post(
            webhook, json=webhook_body(webhook, notification, url), timeout=DELIVERY_SECONDS
        )
        if not response.is_success:
            raise DeliveryError(f"it answered {response.status_code}")
    else:
        raise DeliveryError("it is neither a URL that starts with https:// or http://, nor one of Apprise's")


def _service(webhook: str) -> Any:
    from apprise import Apprise

    log = logging.getLogger("apprise")  # its lines may hold the address
    log.handlers, log.propagate = [logging.NullHandler()], False
    if _DISCORD.match(webhook):
        webhook = _DISCORD.sub("https://discord.com/api/", webhook).replace("thread_id=", "thread=")
    return Apprise.instantiate(webhook)
