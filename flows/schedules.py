"""A deployment's schedules. The suite owns one, by its slug, and those made in the UI are left alone."""

from uuid import UUID

from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.actions import DeploymentScheduleCreate
from prefect.client.schemas.objects import DeploymentSchedule
from prefect.client.schemas.schedules import CronSchedule, IntervalSchedule

_SLUG = "suite"


def set_suite_schedule(client: SyncPrefectClient, deployment_id: UUID, wanted: CronSchedule | None) -> None:
    """One that was paused in the UI stays paused."""
    ours = next(
        (each for each in client.read_deployment_schedules(deployment_id) if each.slug == _SLUG), None
    )
    if ours and not wanted:
        client.delete_deployment_schedule(deployment_id, ours.id)
    elif ours and ours.schedule != wanted:
        client.update_deployment_schedule(deployment_id, ours.id, schedule=wanted)
    elif wanted and not ours:
        client.create_deployment_schedules(
            deployment_id, [DeploymentScheduleCreate(schedule=wanted, slug=_SLUG)]
        )


def describe_schedule(entry: DeploymentSchedule) -> str:
    match entry.schedule:
        case CronSchedule(cron=cron, timezone=timezone):
            when = f'at "{cron}" {timezone or "UTC"}'
        case IntervalSchedule(interval=interval):
            when = f"every {interval}"
        case _:
            when = "by a recurrence rule"
    when += "" if entry.slug == _SLUG else " (added in the UI)"
    return when if entry.active else f"not {when}, which is paused"
