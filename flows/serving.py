"""Registers the deployments, and starts their runs until it is told to stop."""

import asyncio
import logging
import os
import signal
from collections.abc import Callable, Sequence

from prefect import get_client
from prefect.client.schemas.actions import DeploymentUpdate
from prefect.runner import Runner

from etdrift.flows.deployments import deployments
from etdrift.flows.missed import drop_missed_runs, end_abandoned_runs
from etdrift.flows.served import SERVE_PID
from etdrift.server.offer import Offer
from etdrift.server.process import Server
from etdrift.suite.loading import Suite

# How long a submitted form waits for its run to start. Prefect Cloud limits how often it may be asked.
_OWN_SERVER_POLL_SECONDS = 3


async def serve(
    suites: Sequence[Suite], offer: Offer, server: Server | None, ready: Callable[[], None]
) -> None:
    """`server` is ours, if we started one. Ctrl-C and SIGTERM cancel the runs and pause the schedules."""
    os.environ.update(offer.environment(), **{SERVE_PID: str(os.getpid())})
    logging.getLogger("prefect.runner").setLevel(logging.WARNING)  # or each poll logs the runs that wait
    runners = [await _runner(suite, server is not None) for suite in suites]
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
        ready()
    await watch(stop.is_set)
    await asyncio.gather(*(runner.astop() for runner in runners if runner.started))
    await asyncio.gather(*running)


async def _runner(suite: Suite, own_server: bool) -> Runner:
    """It takes one run at a time, so that the runs of a suite never overlap."""
    runner = Runner(
        f"etdrift-{suite.name}",
        query_seconds=_OWN_SERVER_POLL_SECONDS if own_server else None,
        prefetch_seconds=0,
        limit=1,
    )
    with get_client(sync_client=True) as client:
        for deployment in deployments(suite):
            deployment_id = await runner.aadd_deployment(deployment.definition)
            client.update_deployment(
                deployment_id, DeploymentUpdate(parameter_openapi_schema=deployment.form)
            )
            drop_missed_runs(client, deployment_id)
            if own_server:
                end_abandoned_runs(client, deployment_id)
    return runner
