"""Which waiting runs are dropped. A client stands in for Prefect's server."""

import asyncio
from contextlib import nullcontext
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace
from uuid import uuid4

import pytest

from etdrift.flows import upkeep

NOW = datetime.now(UTC)
TOMORROW = NOW + timedelta(days=1)


def waiting(name, **fields):
    usual = {"deployment_id": "a", "parameters": {"suite": "s"}, "job_variables": None, "run_count": 0}
    usual |= {"auto_scheduled": False, "created": NOW, "expected_start_time": NOW}
    return SimpleNamespace(id=name, **usual | fields)


class Client:
    def __init__(self, runs, schedules=()):
        self.runs, self.schedules, self.deleted, self.states = runs, schedules, [], {}

    def set_flow_run_state(self, run, state):
        self.states[run] = state.name

    def read_deployment_schedules(self, _):
        return self.schedules

    def read_flow_runs(self, flow_run_filter, offset=0, **_):
        return self.runs[offset:] if "SCHEDULED" in flow_run_filter.state.type.any_ else []

    def delete_flow_run(self, run):
        self.deleted.append(run)


@pytest.mark.parametrize(("schedules", "deleted"), [([], ["late"]), (["one added in the UI"], [])])
def test_runs_that_outlive_their_schedule_are_deleted(monkeypatch, schedules, deleted):
    """Prefect's scheduler can add runs just after their schedule was deleted."""

    async def stop(_):
        raise EOFError

    runs = [waiting("late", auto_scheduled=True, expected_start_time=TOMORROW), waiting("asked for")]
    client, deployments = Client(runs, schedules), [uuid4()]
    monkeypatch.setattr(upkeep, "get_client", lambda **_: nullcontext(client))
    monkeypatch.setattr(asyncio, "sleep", stop)
    with pytest.raises(EOFError):
        asyncio.run(upkeep.keep_runs_right(None, deployments, deployments, 1))
    assert client.deleted == deleted


@pytest.mark.parametrize("first_is_starting", [False, True])
@pytest.mark.parametrize(
    ("first", "second", "dropped"),
    [
        ({}, {}, True),
        ({}, {"parameters": {"suite": "s", "models": [], "seed": None}}, True),
        ({"expected_start_time": NOW - timedelta(hours=1)}, {}, True),
        ({"expected_start_time": TOMORROW}, {"expected_start_time": TOMORROW}, True),
        ({}, {"expected_start_time": TOMORROW}, False),
        ({"expected_start_time": TOMORROW}, {}, False),
        ({}, {"parameters": {"suite": "s", "models": ["m"]}}, False),
        ({}, {"parameters": {"suite": "s", "minutes": 0}}, False),
        ({}, {"job_variables": {"env": {"ETDRIFT_STORE": "other"}}}, False),
        ({}, {"deployment_id": "b"}, False),
        ({}, {"auto_scheduled": True}, False),
        ({}, {"run_count": 1}, False),
    ],
)
def test_only_the_later_of_two_equal_requests_is_dropped(first, second, dropped, first_is_starting):
    earlier, later = (
        waiting("first", created=NOW - timedelta(seconds=1), **first),
        waiting("second", **second),
    )
    client = Client([later] if first_is_starting else [later, earlier])
    upkeep.drop_duplicates(client, [uuid4()], [earlier] if first_is_starting else [])
    assert client.states == ({"second": "Duplicate"} if dropped else {})
