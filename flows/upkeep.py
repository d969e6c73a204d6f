"""What `etdrift serve` sees to between runs."""

import asyncio
import logging
from collections.abc import Collection
from contextlib import suppress
from uuid import UUID

import httpx
from prefect import get_client
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.filters import FlowRunFilter
from prefect.client.schemas.objects import FlowRun, State, StateType
from prefect.client.schemas.sorting import FlowRunSort
from prefect.exceptions import PrefectException

from etdrift.errors import EtdriftError
from etdrift.flows.outcome import verdict
from etdrift.history.queries.summary import read_flow_run
from etdrift.history.storage.rows import RunStatus
from etdrift.history.storage.store import Store
from etdrift.pipeline.served_site import site_command

logger = logging.getLogger(__name__)

_LOOK_SECONDS = 3
_LATEST_CANCELLED = 10


async def keep_site_current(store: Store) -> None:
    """Runs from a shell, `accept` and `drop` change history too."""
    built = None
    while True:
        if (now := _modified(store)) != built:
            built = now
            builder = await asyncio.create_subprocess_exec(
                *site_command(store), stderr=asyncio.subprocess.PIPE, start_new_session=True
            )
            try:
                _, said = await builder.communicate()
            finally:
                with suppress(ProcessLookupError):
                    builder.kill()
                await builder.wait()
            if builder.returncode:
                logger.warning("Could not update the site: %s", said.decode(errors="replace").strip())
        await asyncio.sleep(_LOOK_SECONDS)


async def keep_verdicts(store: Store, deployments: Collection[UUID], seconds: float) -> None:
    """Prefect marks a run as cancelled even when the request came after its last case."""
    judged: set[UUID] = set()  # states
    while True:
        with suppress(httpx.HTTPError, PrefectException, EtdriftError):  # the next turn tries again
            await asyncio.to_thread(_restore_verdicts, store, deployments, judged)
        await asyncio.sleep(seconds)


def _modified(store: Store) -> list[int]:
    folders = (store.tables / table for table in ("runs", "acceptances"))
    return [folder.stat().st_mtime_ns for folder in folders if folder.exists()]


def _restore_verdicts(store: Store, deployments: Collection[UUID], judged: set[UUID]) -> None:
    states = [StateType.CANCELLING, StateType.CANCELLED]
    wanted = FlowRunFilter.model_validate(
        {"deployment_id": {"any_": list(deployments)}, "state": {"type": {"any_": states}}}
    )
    with get_client(sync_client=True) as client:
        order = FlowRunSort.START_TIME_DESC
        for run in client.read_flow_runs(flow_run_filter=wanted, sort=order, limit=_LATEST_CANCELLED):
            if run.state_id and run.state_id not in judged:
                _restore_verdict(client, store, run)
                judged.add(run.state_id)


def _restore_verdict(client: SyncPrefectClient, store: Store, run: FlowRun) -> None:
    summary = read_flow_run(store, str(run.id))
    if summary and summary.run.status is RunStatus.FINISHED:
        starts = [
            each for each in client.read_flow_run_states(run.id) if each.is_scheduled() or each.is_pending()
        ]
        if all(
            each.timestamp < summary.run.started_at for each in starts
        ):  # else it was a retry that was cancelled
            ended = verdict(summary)
            client.set_flow_run_state(
                run.id, State(type=ended.type, name=ended.name, message=ended.message), force=True
            )
