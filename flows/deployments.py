"""A served suite's deployments, each with a form that offers only what the suite has."""

from dataclasses import dataclass
from typing import Any

from prefect import Flow
from prefect.deployments.runner import RunnerDeployment
from prefect.schedules import Cron, Schedule
from prefect.types.entrypoint import EntrypointType
from prefect.utilities.callables import parameter_schema

from etdrift import __version__
from etdrift.flows import served
from etdrift.server.offer import choices
from etdrift.suite.loading import Suite


@dataclass(frozen=True)
class Deployment:
    definition: RunnerDeployment
    form: dict[str, Any]  # a JSON Schema, which the server enforces


def deployments(suite: Suite) -> list[Deployment]:
    found = [
        _deployment(suite, served.regression, "on-demand", "Runs the suite now, or a part of it."),
        _deployment(suite, served.backfill, "backfill", "Runs the suite in past releases."),
        _deployment(suite, served.bisect, "bisect", "Finds the first release in which a case fails."),
    ]
    if not suite.schedule:
        return found
    cron = Cron(suite.schedule.cron, timezone=suite.schedule.timezone, slug="suite")
    return [_deployment(suite, served.regression, "scheduled", "Runs the whole suite.", cron), *found]


def _deployment(
    suite: Suite, flow: Flow[Any, Any], role: str, description: str, schedule: Schedule | None = None
) -> Deployment:
    definition = RunnerDeployment.from_flow(
        flow,
        name=f"{suite.name}-{role}",
        description=description,
        schedule=schedule,
        parameters={"suite": suite.name},
        version=__version__,
        entrypoint_type=EntrypointType.MODULE_PATH,
    )
    return Deployment(definition, _form(suite, flow))


def _form(suite: Suite, flow: Flow[Any, Any]) -> dict[str, Any]:
    offered = {"suite": (suite.name,), **choices(suite, with_releases=flow is not served.regression)}
    form = parameter_schema(flow).model_dump_for_openapi()
    for name, field in form["properties"].items():
        field.get("items", field)["enum"] = list(offered[name])
    return form
