"""Tidies what a deployment's past has left in Prefect."""

from collections.abc import Collection
from contextlib import suppress
from datetime import UTC, datetime
from uuid import UUID

from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.filters import FlowRunFilter
from prefect.client.schemas.objects import FlowRun, StateType
from prefect.exceptions import ObjectNotFound
from prefect.states import Crashed


def drop_missed_runs(client: SyncPrefectClient, deployment_id: UUID) -> None:
    """One run covers every turn of the schedule that has passed. Runs that someone asked for stay."""
    now = datetime.now(UTC)
    for run in _runs(client, deployment_id, StateType.SCHEDULED):
        if run.auto_scheduled and run.expected_start_time and run.expected_start_time <= now:
            with suppress(ObjectNotFound):  # the server may have dropped it since it was listed
                client.delete_flow_run(run.id)


def end_abandoned_runs(client: SyncPrefectClient, deployment_id: UUID) -> None:
    """For when nothing can be running."""
    for run in _runs(client, deployment_id, StateType.PENDING, StateType.RUNNING, StateType.CANCELLING):
        client.set_flow_run_state(run.id, Crashed(message="`etdrift serve` was killed"), force=True)


def retire_unserved(client: SyncPrefectClient, served: Collection[UUID]) -> None:
    """For a server of our own. Nobody would start the runs of a suite that is no longer served."""
    for deployment in client.read_deployments():
        if deployment.id not in served and (deployment.entrypoint or "").startswith("etdrift.flows.served."):
            client.pause_deployment(deployment.id)
            drop_missed_runs(client, deployment.id)
            end_abandoned_runs(client, deployment.id)


def _runs(client: SyncPrefectClient, deployment_id: UUID, *states: StateType) -> list[FlowRun]:
    wanted = FlowRunFilter.model_validate(
        {"deployment_id": {"any_": [deployment_id]}, "state": {"type": {"any_": states}}}
    )
    runs: list[FlowRun] = []
    while page := client.read_flow_runs(flow_run_filter=wanted, offset=len(runs)):
        runs += page
    return runs
