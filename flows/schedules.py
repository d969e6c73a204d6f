"""A deployment's schedules. The suite owns one, by its slug, and those made in the UI are left alone."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from itertools import islice, product
from typing import Any
from uuid import UUID

from cronsim import CronSim
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.actions import DeploymentScheduleCreate
from prefect.client.schemas.objects import DeploymentSchedule
from prefect.client.schemas.schedules import CronSchedule, IntervalSchedule, RRuleSchedule
from prefect.server.schemas import schedules as server
from prefect.utilities.asyncutils import run_coro_as_sync

from etdrift.suite.schema import Schedule

_SLUG = "suite"
_WEEKDAYS = ("SU", "MO", "TU", "WE", "TH", "FR", "SA", "SU")  # by cron's numbers
_COMPARED_TURNS = 100


def prefect_schedule(schedule: Schedule) -> CronSchedule | RRuleSchedule:
    """Prefect lacks cron's LW and 5L, and misreads a few other forms. Those become recurrence rules."""
    _, _, *days = schedule.cron.split()
    if _reads_alike(schedule.cron) and _reads_alike(" ".join(["0", "0", *days])):
        return CronSchedule(cron=schedule.cron, timezone=schedule.timezone)
    rules = _recurrence_rules(schedule.turns(datetime.now(UTC)))
    return RRuleSchedule(rrule="\n".join(rules), timezone=schedule.timezone)


def _reads_alike(cron: str) -> bool:
    start = datetime.now(UTC).replace(second=30, microsecond=0)
    with suppress(ValueError):
        theirs = run_coro_as_sync(server.CronSchedule(cron=cron).get_dates(_COMPARED_TURNS, start))
        return theirs == list(islice(CronSim(cron, start), _COMPARED_TURNS))
    return False


def _recurrence_rules(cron: CronSim) -> Iterator[str]:
    """Rules whose union is the cron line, where a day must match either or both of the two day fields."""
    every_weekday = set(range(8))
    # Days of the month, each with the weekdays that they must fall on.
    days = [({-1 if day == cron.LAST else day for day in cron.days - {cron.LAST_WEEKDAY}}, every_weekday)]
    if cron.LAST_WEEKDAY in cron.days:
        days += [({-1}, {1, 2, 3, 4, 5}), ({-2, -3}, {5})]
    # Weekdays, each with its place in the month. One rule cannot mix those that have one with the others.
    weekdays = [
        [(day, "") for day in cron.weekdays if isinstance(day, int)],
        [
            (day[0], "-1" if day[1] == cron.LAST else str(day[1]))
            for day in cron.weekdays
            if isinstance(day, tuple)
        ],
    ]
    any_day, any_weekday = (set(range(1, 32)), every_weekday), [(day, "") for day in every_weekday]
    either = [*product(days, [any_weekday]), *product([any_day], weekdays)]
    for (of_month, allowed), of_week in product(days, weekdays) if cron.day_and else either:
        parts: dict[str, set[Any]] = {
            "BYMONTH": cron.months,
            "BYMONTHDAY": of_month,
            "BYDAY": {place + _WEEKDAYS[day] for day, place in of_week if day in allowed},
            "BYHOUR": cron.hours,
            "BYMINUTE": cron.minutes,
        }
        if all(parts.values()):
            lists = (f"{name}={','.join(map(str, sorted(values)))}" for name, values in parts.items())
            yield f"RRULE:FREQ=MONTHLY;{';'.join(lists)}"


def set_suite_schedule(client: SyncPrefectClient, deployment_id: UUID, schedule: Schedule | None) -> None:
    """Creates, updates or deletes the suite's own schedule. One that was paused in the UI stays paused."""
    wanted = prefect_schedule(schedule) if schedule else None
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


def describe_schedule(entry: DeploymentSchedule, of_suite: Schedule | None) -> str:
    match of_suite if entry.slug == _SLUG else entry.schedule:
        case Schedule(cron=cron, timezone=timezone) | CronSchedule(cron=cron, timezone=timezone):
            when = f'at "{cron}" {timezone or "UTC"}'
        case IntervalSchedule(interval=interval):
            when = f"every {interval}"
        case _:
            when = "by a recurrence rule"
    when += "" if entry.slug == _SLUG else " (added in the UI)"
    return when if entry.active else f"not {when}, which is paused"
