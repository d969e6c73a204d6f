"""Notifications through Prefect's blocks."""

import asyncio
import inspect
from uuid import UUID

from prefect.blocks import notifications  # noqa: F401 (registers the blocks' classes)
from prefect.blocks.abstract import NotificationBlock
from prefect.blocks.core import Block
from prefect.utilities.asyncutils import run_coro_as_sync
from prefect.utilities.urls import url_for

from etdrift.pipeline.notifying import DELIVERY_SECONDS, DeliveryError, Messenger
from etdrift.report.notification import News
from etdrift.tasks.publish import has_ui


def messenger(flow_run_id: str | UUID | None) -> Messenger:
    return Messenger(_send_to_block, url_for("flow-run", obj_id=flow_run_id) if has_ui() else None)


def _send_to_block(name: str, news: News) -> None:
    run_coro_as_sync(asyncio.wait_for(_send(name, news), DELIVERY_SECONDS))


async def _send(name: str, news: News) -> None:
    try:
        block: object = await Block.aload(name)
    except ValueError:
        raise DeliveryError("this Prefect server has no such block; make it under Blocks in the UI") from None
    if not isinstance(block, NotificationBlock):
        raise DeliveryError("it is not a notification block")
    with block.raise_on_failure():
        sent = block.notify(news.text.removeprefix(news.subject).strip(), news.subject)
        if inspect.isawaitable(sent):
            await sent
