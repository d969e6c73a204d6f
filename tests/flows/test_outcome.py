import logging

import pytest

from etdrift.errors import UserError
from etdrift.flows import outcome
from etdrift.flows.deployments import deployments
from etdrift.suite.loading import load_suite
from tests.support import write_suite


def test_a_run_s_log_gets_no_secret(monkeypatch):
    name = "prefect.flow_runs"
    outcome.filter_logs()
    monkeypatch.setenv("BOARD_TOKEN", secret := "correct-horse-battery")
    error = ValueError(f"refused {secret}")
    record = logging.LogRecord(name, logging.ERROR, "", 0, "failed: %r", (error,), (ValueError, error, None))
    assert logging.getLogger(name).filter(record)
    text = logging.Formatter().format(record)
    assert text.count("refused [redacted $BOARD_TOKEN]") == 2 and secret not in text


def test_an_unforeseen_error_ends_a_flow_with_no_secret_in_its_state(monkeypatch):
    monkeypatch.setenv("BOARD_TOKEN", "correct-horse-battery")
    monkeypatch.setattr(outcome, "get_run_logger", lambda: logging.getLogger("prefect.flow_runs"))
    state = outcome.conclude(lambda: {}["correct-horse-battery"])
    assert state.is_failed() and state.message == "KeyError('[redacted $BOARD_TOKEN]')"
    assert isinstance(state.data, KeyError)


@pytest.mark.parametrize("cron", ["0 2 LW * *", "0 2 * * 5L"])
def test_a_schedule_that_prefect_lacks_is_named(tmp_path, cron):
    suite = load_suite(write_suite(tmp_path, models=["zoo:attention"], targets=["portable"], schedule=cron))
    with pytest.raises(UserError, match="Prefect cannot schedule"):
        deployments(suite)
