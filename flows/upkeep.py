"""Corrects Prefect's flow runs after a kill, a double click, a late cancellation or a new schedule."""

import asyncio
from collections.abc import Collection, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from uuid import UUID

import httpx
from prefect import get_client
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.filters import FlowRunFilter
from prefect.client.schemas.objects import FlowRun, State, StateType
from prefect.client.schemas.sorting import FlowRunSort
from prefect.exceptions import ObjectNotFound, PrefectException
from prefect.states import Cancelled, Crashed

from etdrift.errors import EtdriftError
from etdrift.flows.outcome import verdict
from etdrift.history.queries.summary import read_flow_run
from etdrift.history.storage.rows import RunStatus
from etdrift.history.storage.store import Store

_LATEST_CANCELLED = 10
_WITH_A_PROCESS = (StateType.PENDING, StateType.RUNNING, StateType.PAUSED, StateType.CANCELLING)


def drop_scheduled_runs(client: SyncPrefectClient, deployment: UUID, *, future_too: bool = False) -> None:
    """Deletes the overdue runs that a schedule made. Runs that someone asked for stay."""
    now = datetime.now(UTC)
    for run in _runs(client, [deployment], StateType.SCHEDULED):
        if run.auto_scheduled and run.expected_start_time and (future_too or run.expected_start_time <= now):
            with suppress(ObjectNotFound):  # the server may have dropped it since it was listed
                client.delete_flow_run(run.id)


def drop_duplicates(
    client: SyncPrefectClient, deployments: Collection[UUID], starting: Sequence[FlowRun] = ()
) -> None:
    """Cancels each waiting request that equals an earlier one, or one that is `starting`."""
    now = datetime.now(UTC)

    def request(run: FlowRun) -> tuple[object, ...]:
        # A form sends its empty fields, which Quick run leaves out.
        chosen = {name: value for name, value in run.parameters.items() if value not in (None, [])}
        return run.deployment_id, chosen, run.job_variables or {}, max(run.expected_start_time or now, now)

    kept = list(starting)
    waiting = [run for run in _runs(client, deployments, StateType.SCHEDULED) if not run.auto_scheduled]
    for run in sorted(waiting, key=lambda run: run.created or now):
        equal = next((each for each in kept if request(each) == request(run)), None)
        if equal and not run.run_count:  # a retry has results, which must not end up under Duplicate
            message = f"An equal request was already waiting: flow run {equal.id}"
            with suppress(ObjectNotFound):
                client.set_flow_run_state(run.id, Cancelled(name="Duplicate", message=message))
        else:
            kept.append(run)


def clean_own_server(client: SyncPrefectClient, served: Collection[UUID]) -> None:
    """Ends the runs that a killed `etdrift serve` left, and pauses the suites that are no longer served."""
    for deployment in client.read_deployments():
        if not (deployment.entrypoint or "").startswith("etdrift.flows.served."):
            continue
        if deployment.id not in served:
            client.pause_deployment(deployment.id)
            drop_scheduled_runs(client, deployment.id)
        for run in _runs(client, [deployment.id], *_WITH_A_PROCESS):
            client.set_flow_run_state(run.id, Crashed(message="`etdrift serve` was killed"), force=True)


async def keep_runs_right(
    store: Store, served: Collection[UUID], unscheduled: Collection[UUID], seconds: float
) -> None:
    """Polls for what Prefect gets wrong. `unscheduled` are deployments whose suite has lost its schedule."""
    judged: set[UUID | None] = set()  # the cancelled states that have been compared with history

    def correct() -> None:
        with get_client(sync_client=True) as client:
            # Prefect's scheduler reads a schedule in one transaction, and adds its runs in another. So runs
            # can appear after their schedule was deleted.
            for deployment in unscheduled:
                if not client.read_deployment_schedules(deployment):
                    drop_scheduled_runs(client, deployment, future_too=True)
            drop_duplicates(client, served)
            wanted = _filter(served, StateType.CANCELLING, StateType.CANCELLED)
            order = FlowRunSort.START_TIME_DESC
            for run in client.read_flow_runs(flow_run_filter=wanted, sort=order, limit=_LATEST_CANCELLED):
                if run.state_id not in judged:
                    _restore_verdict(client, store, run)
                    judged.add(run.state_id)

    while True:
        with suppress(httpx.HTTPError, PrefectException, EtdriftError):  # the next turn tries again
            await asyncio.to_thread(correct)
        await asyncio.sleep(seconds)


def _restore_verdict(client: SyncPrefectClient, store: Store, run: FlowRun) -> None:
    """Prefect marks a run as cancelled even when the request came after its last case."""
    summary = read_flow_run(store, str(run.id))
    if not summary or summary.run.status is not RunStatus.FINISHED:
        return
    starts = [
        each for each in client.read_flow_run_states(run.id) if each.is_scheduled() or each.is_pending()
    ]
    if all(each.timestamp < summary.run.started_at for each in starts):  # else a retry was cancelled
        ended = verdict(summary)
        state: State = State(type=ended.type, name=ended.name, message=ended.message)
        client.set_flow_run_state(run.id, state, force=True)


def _runs(client: SyncPrefectClient, deployments: Collection[UUID], *states: StateType) -> list[FlowRun]:
    runs: list[FlowRun] = []
    while page := client.read_flow_runs(flow_run_filter=_filter(deployments, *states), offset=len(runs)):
        runs += page
    return runs


def _filter(deployments: Collection[UUID], *states: StateType) -> FlowRunFilter:
    return FlowRunFilter.model_validate(
        {"deployment_id": {"any_": list(deployments)}, "state": {"type": {"any_": states}}}
    )
