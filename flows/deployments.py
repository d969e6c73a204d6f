"""A served suite's deployments, each with a form that offers only what the suite has."""

from typing import Any
from uuid import UUID

from prefect import Flow
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.actions import DeploymentUpdate
from prefect.deployments.runner import RunnerDeployment
from prefect.exceptions import ObjectNotFound
from prefect.runner import Runner
from prefect.types.entrypoint import EntrypointType
from prefect.utilities.callables import parameter_schema

from etdrift import __version__
from etdrift.flows import served
from etdrift.flows.schedules import set_suite_schedule
from etdrift.flows.upkeep import drop_scheduled_runs
from etdrift.server.offer import choices
from etdrift.suite.loading import Suite

SCHEDULED = "scheduled"
_ROLES: dict[str, tuple[Flow[Any, Any], str]] = {
    SCHEDULED: (served.regression, "Runs the whole suite."),
    "on-demand": (served.regression, "Runs the suite now, or a part of it."),
    "backfill": (served.backfill, "Runs the suite in past releases."),
    "bisect": (served.bisect, "Finds the first release in which a case fails."),
}


async def register(client: SyncPrefectClient, runner: Runner, suite: Suite) -> dict[str, UUID]:
    """Creates or updates the suite's deployments, and returns their ids by role."""
    roles, ids = dict(_ROLES), {}
    try:
        # One that exists stays, for its past runs and for schedules that were added in the UI. Its schedule
        # is changed first, since an update wakes Prefect's scheduler, which would go by the old one.
        existing = client.read_deployment_by_name(f"{served.regression.name}/{suite.name}-{SCHEDULED}")
        set_suite_schedule(client, existing.id, suite.schedule)
    except ObjectNotFound:
        if not suite.schedule:
            del roles[SCHEDULED]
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
        set_suite_schedule(client, ids[role], suite.schedule if role == SCHEDULED else None)
        drop_scheduled_runs(client, ids[role])
    return ids


def _form(suite: Suite, flow: Flow[Any, Any]) -> dict[str, Any]:
    """A JSON Schema, which the server enforces."""
    offered = {"suite": (suite.name,), **choices(suite, with_releases=flow is not served.regression)}
    form = parameter_schema(flow).model_dump_for_openapi()
    for name, field in form["properties"].items():
        field.get("items", field)["enum"] = list(offered[name])
    return form
