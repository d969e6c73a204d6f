import logging

from etdrift.flows import outcome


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
