"""A served suite's deployments, each with a form that offers only what the suite has."""

from dataclasses import dataclass
from typing import Any

from prefect import Flow
from prefect.deployments.runner import RunnerDeployment
from prefect.types.entrypoint import EntrypointType
from prefect.utilities.callables import parameter_schema

from etdrift import __version__
from etdrift.flows import served
from etdrift.flows.schedules import PrefectSchedule, prefect_schedule
from etdrift.server.offer import choices
from etdrift.suite.loading import Suite


@dataclass(frozen=True)
class Deployment:
    definition: RunnerDeployment
    form: dict[str, Any]  # a JSON Schema, which the server enforces
    schedule: PrefectSchedule | None


def scheduled_name(suite: Suite) -> str:
    return f"{served.regression.name}/{suite.name}-scheduled"


def deployments(suite: Suite, was_scheduled: bool = False) -> list[Deployment]:
    """One that was scheduled stays, for its past runs and for schedules that were added in the UI."""
    found = [
        _deployment(suite, served.regression, "on-demand", "Runs the suite now, or a part of it."),
        _deployment(suite, served.backfill, "backfill", "Runs the suite in past releases."),
        _deployment(suite, served.bisect, "bisect", "Finds the first release in which a case fails."),
    ]
    if not (suite.schedule or was_scheduled):
        return found
    when = prefect_schedule(suite.schedule) if suite.schedule else None
    return [_deployment(suite, served.regression, "scheduled", "Runs the whole suite.", when), *found]


def _deployment(
    suite: Suite, flow: Flow[Any, Any], role: str, description: str, schedule: PrefectSchedule | None = None
) -> Deployment:
    definition = RunnerDeployment.from_flow(
        flow,
        name=f"{suite.name}-{role}",
        description=description,
        parameters={"suite": suite.name},
        version=__version__,
        entrypoint_type=EntrypointType.MODULE_PATH,
    )
    definition.model_fields_set.discard("schedules")  # or Prefect would put none in the place of those it has
    return Deployment(definition, _form(suite, flow), schedule)


def _form(suite: Suite, flow: Flow[Any, Any]) -> dict[str, Any]:
    offered = {"suite": (suite.name,), **choices(suite, with_releases=flow is not served.regression)}
    form = parameter_schema(flow).model_dump_for_openapi()
    for name, field in form["properties"].items():
        field.get("items", field)["enum"] = list(offered[name])
    return form
