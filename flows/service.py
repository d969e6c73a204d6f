"""The main loop of `etdrift serve`: it registers the deployments, and starts their runs until stopped."""

import asyncio
import logging
import os
import signal
from collections.abc import Callable, Iterable, Sequence
from typing import Any
from uuid import UUID

from prefect import Flow, get_client
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.actions import DeploymentUpdate
from prefect.deployments.runner import RunnerDeployment
from prefect.exceptions import ObjectNotFound
from prefect.runner import Runner
from prefect.types.entrypoint import EntrypointType
from prefect.utilities.callables import parameter_schema

from etdrift import __version__
from etdrift.flows import served
from etdrift.flows.schedules import describe_schedule, set_suite_schedule
from etdrift.flows.served import SERVE_PID
from etdrift.flows.upkeep import clean_own_server, drop_scheduled_runs, keep_runs_right
from etdrift.history.storage.store import Store
from etdrift.pipeline.notifications import report_missed
from etdrift.pipeline.served_site import keep_site_current
from etdrift.server.offer import Offer, choices
from etdrift.server.process import Server
from etdrift.suite.loading import Suite
from etdrift.tasks.publish import notifier

_SCHEDULED = "scheduled"
_ROLES: dict[str, tuple[Flow[Any, Any], str]] = {
    _SCHEDULED: (served.regression, "Runs the whole suite."),
    "on-demand": (served.regression, "Runs the suite now, or a part of it."),
    "backfill": (served.backfill, "Runs the suite in past releases."),
    "bisect": (served.bisect, "Finds the first release in which a case fails."),
    "hunt": (served.hunt, "Looks for faults in generated models."),
}
# How long a submitted form waits for its run to start. Prefect Cloud limits how often it may be asked.
_OWN_SERVER_POLL_SECONDS = 3
_OTHER_SERVER_POLL_SECONDS = 30


async def _register(client: SyncPrefectClient, runner: Runner, suite: Suite) -> dict[str, UUID]:
    """Creates or updates the suite's deployments, and returns their ids by role."""
    roles, ids = dict(_ROLES), {}
    try:
        # One that exists stays, for its past runs and for schedules that were added in the UI. Its schedule
        # is changed first, since an update wakes Prefect's scheduler, which would go by the old one.
        existing = client.read_deployment_by_name(f"{served.regression.name}/{suite.name}-{_SCHEDULED}")
        set_suite_schedule(client, existing.id, suite.schedule)
    except ObjectNotFound:
        if not suite.schedule:
            del roles[_SCHEDULED]
    for role, (flow, description) in roles.items():
        definition = RunnerDeployment.from_flow(
            flow,
            name=f"{suite.name}-{role}",
            description=description,
            parameters={"suite": suite.name},
            version=__version__,
            entrypoint_type=EntrypointType.MODULE_PATH,
        )
        definition.model_fields_set.discard("schedules")  # or Prefect would delete those that it has
        ids[role] = await runner.aadd_deployment(definition)
        client.update_deployment(ids[role], DeploymentUpdate(parameter_openapi_schema=_form(suite, flow)))
        set_suite_schedule(client, ids[role], suite.schedule if role == _SCHEDULED else None)
        drop_scheduled_runs(client, ids[role])
    return ids


def _form(suite: Suite, flow: Flow[Any, Any]) -> dict[str, Any]:
    """A JSON Schema that offers only what the suite has. The server enforces it."""
    offered = {"suite": (suite.name,), **choices(suite, with_releases=flow is not served.regression)}
    form = parameter_schema(flow).model_dump_for_openapi()
    for name, field in form["properties"].items():
        if name in offered:
            field.get("items", field)["enum"] = list(offered[name])
    return form


async def serve(suites: Sequence[Suite], offer: Offer, server: Server | None, banner: Sequence[str]) -> None:
    """`server` is ours, if we started one. `banner` is printed once the runners take runs.

    Ctrl-C and SIGTERM cancel the runs and pause the schedules.
    """
    os.environ.update(offer.environment(), **{SERVE_PID: str(os.getpid())})
    logging.getLogger("prefect.runner").setLevel(logging.WARNING)  # or each poll logs the runs that wait
    seconds = _OWN_SERVER_POLL_SECONDS if server else _OTHER_SERVER_POLL_SECONDS
    runners, schedules, unscheduled = [], [], []
    served: list[UUID] = []
    with get_client(sync_client=True) as client:
        for suite in suites:
            # Each runner takes one run at a time, so that the runs of a suite never overlap.
            runner = Runner(
                f"etdrift-{suite.name}",
                query_seconds=seconds if server else None,
                prefetch_seconds=0,
                limit=1,
            )
            ids = await _register(client, runner, suite)
            runners.append(runner)
            schedules.append(_describe(client, suite, ids.values()))
            served += ids.values()
            if _SCHEDULED in ids and not suite.schedule:
                unscheduled.append(ids[_SCHEDULED])
        if server:
            clean_own_server(client, served)
    for suite in suites:
        await asyncio.to_thread(report_missed, notifier(None), suite, offer.store, starts_a_run=False)
    store = Store.open(offer.store)
    loops = keep_site_current(store), keep_runs_right(store, served, unscheduled, seconds)
    upkeep = [asyncio.create_task(loop) for loop in loops]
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
        print(*banner, *schedules, "Serving until Ctrl-C", sep="\n", flush=True)
    await watch(stop.is_set)
    await asyncio.gather(*(runner.astop() for runner in runners if runner.started))
    await asyncio.gather(*running)
    for task in upkeep:
        task.cancel()
    await asyncio.wait(upkeep)


def _describe(client: SyncPrefectClient, suite: Suite, ids: Iterable[UUID]) -> str:
    schedules = [
        describe_schedule(each, suite.schedule)
        for deployment in ids
        for each in client.read_deployment_schedules(deployment)
    ]
    return f"Suite:    {suite.name}, on demand" + (
        "".join(f"; {each}" for each in schedules) or " (it has no `schedule`)"
    )
