"""Sends notifications to webhooks and blocks. One that fails waits in the store for the next run."""

import logging
import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from etdrift.errors import EtdriftError
from etdrift.history.storage.files import locked, write_text
from etdrift.history.storage.store import Store
from etdrift.report.notification import Notification, chat_text, has_own_format, webhook_body
from etdrift.suite.schema import Destination
from etdrift.support.digests import digest

logger = logging.getLogger(__name__)

_KEPT = timedelta(days=30)
DELIVERY_SECONDS = 20
# Discord's test clients and versioned API give such addresses too. Apprise knows only the plain one.
_DISCORD = re.compile(r"^https://(\w+\.)?discord(app)?\.com/api(/v\d+)?/(?=webhooks/)")


class DeliveryError(Exception):
    """Its text is safe to log. That of other errors may hold the address, which is a secret."""


@dataclass
class Message:
    notification: Notification
    url: str | None  # of its run, in Prefect's UI
    written_at: datetime = field(default_factory=lambda: datetime.now(UTC))
    # Digests of the destinations that have it. A destination that was corrected is a new one, and gets it.
    reached: set[str] = field(default_factory=set)


_MESSAGES = TypeAdapter(list[Message])


def _no_blocks(name: str, notification: Notification) -> None:
    raise DeliveryError("a block needs Prefect, so leave out --direct")


@dataclass(frozen=True)
class Notifier:
    send_to_block: Callable[[str, Notification], None] = _no_blocks
    url: str | None = None  # of the run, in Prefect's UI

    def deliver(
        self, suite: str, news: Notification | None, destinations: Sequence[Destination], store: Path
    ) -> None:
        """Sends what earlier runs could not, and then `news`."""
        new = Message(news, self.url) if news and destinations else None
        with _outbox(store, suite, new, set(map(_key, destinations))) as messages:
            for position, each in enumerate(destinations, 1):
                name = each.block or (f"${each.webhook_env}" if each.webhook_env else f"webhook {position}")
                due = [message for message in messages if _key(each) not in message.reached]
                # A dead host costs a timeout per message, so after a failure only the newest is tried.
                for message in due[:-1]:
                    if not self._send(message, each, name, is_late=True):
                        break
                if due:
                    self._send(due[-1], each, name, is_late=due[-1] is not new)

    def _send(self, message: Message, destination: Destination, name: str, *, is_late: bool) -> bool:
        delay = f"Delayed: this is from {message.written_at:%Y-%m-%d %H:%M} UTC" if is_late else None
        text = "\n".join(filter(None, (message.notification.text, delay, message.url)))
        notification = replace(message.notification, text=text)
        try:
            if destination.block:
                self.send_to_block(destination.block, notification)
            elif webhook := destination.webhook or os.environ.get(destination.webhook_env or "", "").strip():
                post(webhook, notification, message.url)
            else:
                raise DeliveryError("the variable is not set")
        except Exception as error:
            reason = error if isinstance(error, DeliveryError) else type(error).__name__
            logger.warning("Could not notify %s: %s. The next run tries again", name, reason)
            return False
        message.reached.add(_key(destination))
        logger.info("Notified %s%s", name, ", late" if is_late else "")
        return True


def _key(destination: Destination) -> str:
    return digest(destination.block or "", destination.webhook_env or "", destination.webhook or "")


def post(webhook: str, notification: Notification, url: str | None) -> None:
    """Uses the service's format if we or Apprise know it, else JSON. `url` is the run's, in Prefect's UI."""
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


def suite_file(store: Path, suite: str, suffix: str) -> Path:
    return store / "notifications" / f"{digest(suite)[:16]}{suffix}"


@contextmanager
def _outbox(store: Path, suite: str, new: Message | None, destinations: set[str]) -> Iterator[list[Message]]:
    """Gives the messages to send, oldest first. Afterwards it stores those that some destination lacks.

    `new` is given even if the store cannot be written, since that may be the failure that it reports.
    """
    messages = [new] if new else []
    path = suite_file(store, suite, ".waiting.json")
    with ExitStack() as stack:
        if new or path.exists():
            try:
                Store.create(store)
                stack.enter_context(locked(path.with_suffix(".lock")))
                messages = _read(path) + messages
                stack.callback(_keep_undelivered, path, messages, destinations)
                _write(path, messages)  # first, in case this process is killed while it sends
            except (OSError, EtdriftError) as error:
                logger.warning("A notification that fails now cannot be kept for the next run: %s", error)
        yield messages


def _keep_undelivered(path: Path, messages: list[Message], destinations: set[str]) -> None:
    waiting = []
    for message in (each for each in messages if not each.reached >= destinations):
        if datetime.now(UTC) - message.written_at < _KEPT:
            waiting.append(message)
        else:
            logger.warning("Gave up after %d days on: %s", _KEPT.days, message.notification.subject)
    with suppress(OSError):  # a message may then go out twice
        _write(path, waiting)


def _read(path: Path) -> list[Message]:
    try:
        return _MESSAGES.validate_json(path.read_bytes()) if path.exists() else []
    except ValueError:
        logger.warning("%s is damaged, so the notifications that waited in it are lost", path)
        return []


def _write(path: Path, messages: list[Message]) -> None:
    if messages:
        write_text(path, _MESSAGES.dump_json(messages).decode())
    else:
        path.unlink(missing_ok=True)
