"""What the command prints when it cannot go on."""

import errno
import logging

import pytest

from etdrift.cli import main
from etdrift.errors import UserError
from etdrift.history.analysis.changes import Changes
from etdrift.history.queries.sweeps import Backfill, BackfillStep, Bisection, BisectionStep, BisectionVerdict
from etdrift.history.storage.store import Store
from etdrift.report.terminal.comparisons import print_backfill, print_bisection
from tests.history.nights import night, result

SECRET = "made-up-value-123"


@pytest.fixture(autouse=True)
def secret(monkeypatch):
    monkeypatch.setenv("INDEX_TOKEN", SECRET)


@pytest.mark.parametrize(
    ("error", "status", "start"),
    [
        (UserError(SECRET), 2, "etdrift: "),
        (OSError(errno.ENOSPC, "No space left on device", SECRET), 3, "etdrift: [Errno 28] No space"),
        (KeyError(SECRET), 3, "Traceback"),
    ],
)
def test_an_error_is_no_failed_case_and_shows_no_secret(monkeypatch, capsys, error, status, start):
    def command(**_):
        logging.getLogger("etdrift.test").info("trying %s", SECRET)
        raise error

    logger = logging.getLogger("etdrift")
    for name, value in {"handlers": [], "propagate": logger.propagate, "level": logger.level}.items():
        monkeypatch.setattr(logger, name, value)  # so that what `main` sets is undone
    monkeypatch.setattr(main, "create_app", lambda _: command)
    with pytest.raises(SystemExit) as ended:
        main.main()
    progress, message = capsys.readouterr().err.split("\n", 1)
    assert (ended.value.code, progress) == (status, "trying [redacted $INDEX_TOKEN]")
    assert message.startswith(start) and SECRET not in message


def test_a_toolchain_that_was_not_built_shows_no_secret(tmp_path, capsys):
    store, problem = Store.create(tmp_path), f"401 for {SECRET}"
    print_backfill(Backfill((BackfillStep("1.2.0", None, problem),)), store)
    end, step = night(store, result()), BisectionStep("1.2.0", BisectionVerdict.UNTESTABLE, None, problem)
    print_bisection(Bisection((step,), end, end, ("1.2.0",), (), Changes((), None)), store)
    assert capsys.readouterr().out.count("401 for [redacted $INDEX_TOKEN]") == 2
