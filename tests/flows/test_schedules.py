"""Prefect's scheduler starts a suite when cron would."""

import asyncio
from datetime import UTC, datetime
from itertools import islice

import pytest
from prefect.server.schemas import schedules as server

from etdrift.flows.schedules import prefect_schedule
from etdrift.suite.loading import load_suite
from tests.support import write_suite

START = datetime(2026, 1, 1, 0, 0, 30, tzinfo=UTC)


def turns(tmp_path, cron, timezone="UTC"):
    schedule = {"cron": cron, "timezone": timezone}
    suite = load_suite(write_suite(tmp_path, models="zoo:attention", targets="portable", schedule=schedule))
    given = prefect_schedule(suite.schedule)
    scheduler = getattr(server, type(given).__name__).model_validate(given.model_dump())
    return given, asyncio.run(scheduler.get_dates(40, START)), list(islice(suite.schedule.turns(START), 40))


@pytest.mark.parametrize(
    ("cron", "days"), [("0 2 LW * *", [30, 27, 31, 30, 29]), ("0 2 * * 5L", [30, 27, 27, 24, 29])]
)
def test_the_last_weekday_and_the_last_friday(tmp_path, cron, days):
    assert [(each.day, each.hour) for each in turns(tmp_path, cron)[1][:5]] == [(day, 2) for day in days]


@pytest.mark.parametrize("timezone", ["UTC", "America/Los_Angeles"])
@pytest.mark.parametrize(
    "days",
    [
        "LW * *",
        "1,L,LW 2-11 1",
        "* * 1,5L",
        "* * 1,7#2",
        "*/2 * MON",
        "* * 1/2",
        "13 * 5#2",
        "5-5 * *",
        "31 2 1",
    ],
)
def test_forms_that_prefect_lacks_or_reads_otherwise(tmp_path, days, timezone):
    _, theirs, crons = turns(tmp_path, f"0,30 4 {days}", timezone)
    assert theirs == crons


@pytest.mark.parametrize(
    "cron", ["0 2 * * *", "* * * * *", "*/15 9-17 * * mon-fri", "0 0 L * *", "0 0 1 1 *"]
)
def test_any_other_stays_a_cron_line(tmp_path, cron):
    given, theirs, crons = turns(tmp_path, cron)
    assert (given.cron, theirs) == (cron, crons)
