"""Prefect's scheduler can add runs just after their schedule was deleted. A client stands in for that."""

import asyncio
from contextlib import nullcontext
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace
from uuid import uuid4

import pytest

from etdrift.flows import upkeep


class Client:
    def __init__(self, schedules):
        tomorrow = datetime.now(UTC) + timedelta(days=1)
        self.schedules, self.deleted = schedules, []
        self.runs = [
            SimpleNamespace(id=name, auto_scheduled=name == "late", expected_start_time=tomorrow)
            for name in ("late", "asked for")
        ]

    def read_deployment_schedules(self, _):
        return self.schedules

    def read_flow_runs(self, flow_run_filter, offset=0, **_):
        return self.runs[offset:] if "SCHEDULED" in flow_run_filter.state.type.any_ else []

    def delete_flow_run(self, run):
        self.deleted.append(run)


@pytest.mark.parametrize(("schedules", "deleted"), [([], ["late"]), (["one added in the UI"], [])])
def test_runs_that_outlive_their_schedule_are_deleted(monkeypatch, schedules, deleted):
    async def stop(_):
        raise EOFError

    client, deployments = Client(schedules), [uuid4()]
    monkeypatch.setattr(upkeep, "get_client", lambda **_: nullcontext(client))
    monkeypatch.setattr(asyncio, "sleep", stop)
    with pytest.raises(EOFError):
        asyncio.run(upkeep.keep_runs_right(None, deployments, deployments, 1))
    assert client.deleted == deleted
