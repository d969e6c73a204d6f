"""Registers the deployments, and starts their runs until it is told to stop."""

import asyncio
import logging
import os
import signal
from collections.abc import Callable, Sequence
from contextlib import suppress
from uuid import UUID

from prefect import get_client
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.actions import DeploymentUpdate
from prefect.exceptions import ObjectNotFound
from prefect.runner import Runner

from etdrift.flows.deployments import deployments, scheduled_name
from etdrift.flows.missed import drop_missed_runs, end_abandoned_runs, retire_unserved
from etdrift.flows.schedules import describe_schedule, set_suite_schedule
from etdrift.flows.served import SERVE_PID
from etdrift.flows.upkeep import keep_site_current, keep_verdicts
from etdrift.history.storage.store import Store
from etdrift.server.offer import Offer
from etdrift.server.process import Server
from etdrift.suite.loading import Suite
from etdrift.tasks.notify import notifier

# How long a submitted form waits for its run to start. Prefect Cloud limits how often it may be asked.
_OWN_SERVER_POLL_SECONDS = 3
_OTHER_SERVER_POLL_SECONDS = 30


async def serve(
    suites: Sequence[Suite], offer: Offer, server: Server | None, ready: Callable[[Sequence[str]], None]
) -> None:
    """`server` is ours, if we started one. Ctrl-C and SIGTERM cancel the runs and pause the schedules."""
    os.environ.update(offer.environment(), **{SERVE_PID: str(os.getpid())})
    logging.getLogger("prefect.runner").setLevel(logging.WARNING)  # or each poll logs the runs that wait
    with get_client(sync_client=True) as client:
        registered = [await _register(client, suite, server is not None) for suite in suites]
        served = [deployment for _, ids in registered for deployment in ids]
        if server:
            retire_unserved(client, served)
        schedules = [
            _describe(client, suite, ids) for suite, (_, ids) in zip(suites, registered, strict=True)
        ]
    for suite in suites:
        await asyncio.to_thread(notifier(None).report_missed, suite, offer.store, starts_a_run=False)
    runners, store = [runner for runner, _ in registered], Store.open(offer.store)
    seconds = _OWN_SERVER_POLL_SECONDS if server else _OTHER_SERVER_POLL_SECONDS
    upkeep = [
        asyncio.create_task(each)
        for each in (keep_site_current(store), keep_verdicts(store, served, seconds))
    ]
    running = [asyncio.create_task(runner.start()) for runner in runners]
    await asyncio.sleep(0)  # each runner has now set a SIGTERM handler that would stop it alone
    stop = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)

    async def watch(until: Callable[[], bool]) -> None:
        while not until() and not any(task.done() for task in running):
            if server and server.process.poll() is not None:
                raise server.failure("stopped")
            await asyncio.sleep(0.2)

    await watch(lambda: all(runner.started for runner in runners))
    if all(runner.started for runner in runners):
        ready(schedules)
    await watch(stop.is_set)
    await asyncio.gather(*(runner.astop() for runner in runners if runner.started))
    await asyncio.gather(*running)
    for task in upkeep:
        task.cancel()
    await asyncio.wait(upkeep)


async def _register(client: SyncPrefectClient, suite: Suite, own_server: bool) -> tuple[Runner, list[UUID]]:
    """The runner takes one run at a time, so that the runs of a suite never overlap."""
    runner = Runner(
        f"etdrift-{suite.name}",
        query_seconds=_OWN_SERVER_POLL_SECONDS if own_server else None,
        prefetch_seconds=0,
        limit=1,
    )
    was_scheduled, ids = False, []
    with suppress(ObjectNotFound):
        was_scheduled = bool(client.read_deployment_by_name(scheduled_name(suite)))
    for deployment in deployments(suite, was_scheduled):
        ids.append(deployment_id := await runner.aadd_deployment(deployment.definition))
        client.update_deployment(deployment_id, DeploymentUpdate(parameter_openapi_schema=deployment.form))
        set_suite_schedule(client, deployment_id, deployment.schedule)
        drop_missed_runs(client, deployment_id)
        if own_server:
            end_abandoned_runs(client, deployment_id)
    return runner, ids


def _describe(client: SyncPrefectClient, suite: Suite, ids: Sequence[UUID]) -> str:
    schedules = [
        describe_schedule(each, suite.schedule)
        for deployment in ids
        for each in client.read_deployment_schedules(deployment)
    ]
    return f"{suite.name}, on demand" + (
        "".join(f"; {each}" for each in schedules) or " (it has no `schedule`)"
    )
