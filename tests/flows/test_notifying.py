"""Which runs are news."""

from dataclasses import replace

import pytest

from etdrift.errors import MachineError, UserError
from etdrift.history.storage.store import Store
from etdrift.pipeline.notifying import Notifier, notified
from etdrift.pipeline.running import RunOptions
from etdrift.vocabulary import Trigger
from tests.flows.harness import model, receiver
from tests.history.nights import MISMATCH, NO_NETWORK, case, record_run, result, unloaded
from tests.support import write_suite


@pytest.fixture
def hook(tmp_path):
    with receiver() as (url, received):
        suite = write_suite(
            tmp_path, name="nightly", models=[model("ffn")], targets="portable", notify={"webhook": url}
        )
        yield RunOptions(str(suite), tmp_path / "store"), received


def _night(options, outcome):
    return notified(lambda _: record_run(Store.create(options.store), [(case(), outcome)]), options)


def _raising(error):
    def run(_):
        raise error

    return run


def test_only_new_failures_fixes_and_unfinished_runs_are_sent(hook):
    options, received = hook
    subjects = []
    for outcome in (result(), result(MISMATCH), result(MISMATCH), unloaded(NO_NETWORK), result(), result()):
        _night(options, outcome)
        subjects.append(received.pop()[1]["subject"].removeprefix("etdrift nightly: ") if received else None)
    assert subjects == [None, "1 new failure", None, "could not finish", "1 fixed", None]


@pytest.mark.parametrize("change", ["gate", Trigger.BACKFILL, Trigger.BISECT])
def test_gates_backfills_and_bisections_are_no_news(hook, change):
    options, received = hook
    aside = replace(options, against=options.store) if change == "gate" else replace(options, trigger=change)
    assert _night(aside, result(MISMATCH)).exit_status() == 1
    assert not received


@pytest.mark.parametrize(
    ("error", "trigger", "sent"),
    [
        (MachineError("the disk is full"), Trigger.CLI, True),
        (UserError("there is no such Python"), Trigger.SCHEDULE, True),
        (UserError("there is no such Python"), Trigger.CLI, False),
        (KeyboardInterrupt(), Trigger.CLI, False),
    ],
)
def test_a_run_that_breaks_down(hook, error, trigger, sent):
    options, received = hook
    with pytest.raises(type(error)):
        notified(_raising(error), replace(options, trigger=trigger))
    assert [body["unfinished"] for _, body in received] == [str(error)] * sent


def test_a_suite_that_no_longer_loads_is_still_reported(tmp_path):
    with receiver() as (url, received):
        suite = write_suite(tmp_path, modles=[], notify={"webhook": url})
        Notifier().report_breakdown("nightly", suite, "unknown key modles")
    assert [body["text"] for _, body in received] == ["etdrift nightly: could not finish\nunknown key modles"]
