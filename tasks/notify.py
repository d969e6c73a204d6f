"""Notifications through Prefect's blocks."""

import asyncio
import inspect
from uuid import UUID

from prefect.blocks import notifications  # noqa: F401 (registers the blocks' classes)
from prefect.blocks.abstract import NotificationBlock
from prefect.blocks.core import Block
from prefect.utilities.asyncutils import run_coro_as_sync
from prefect.utilities.urls import url_for

from etdrift.pipeline.delivery import DELIVERY_SECONDS, DeliveryError, Notifier
from etdrift.report.notification import Notification
from etdrift.tasks.publish import has_ui


def notifier(flow_run_id: str | UUID | None) -> Notifier:
    return Notifier(
        _send_to_block, url_for("flow-run", obj_id=flow_run_id) if flow_run_id and has_ui() else None
    )


def _send_to_block(name: str, notification: Notification) -> None:
    run_coro_as_sync(asyncio.wait_for(_send(name, notification), DELIVERY_SECONDS))


async def _send(name: str, notification: Notification) -> None:
    try:
        block: object = await Block.aload(name)
    except ValueError:
        raise DeliveryError("this Prefect server has no such block; make it under Blocks in the UI") from None
    if not isinstance(block, NotificationBlock):
        raise DeliveryError("it is not a notification block")
    with block.raise_on_failure():
        sent = block.notify(
            notification.text.removeprefix(notification.subject).strip(), notification.subject
        )
        if inspect.isawaitable(sent):
            await sent
