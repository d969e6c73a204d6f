"""Which runs are news."""

import shutil
from dataclasses import replace
from datetime import timedelta

import pytest

from etdrift.errors import MachineError, UserError
from etdrift.history.storage.store import Store
from etdrift.pipeline import delivery
from etdrift.pipeline.notifications import notified, report_breakdown
from etdrift.pipeline.suite_run import RunOptions
from etdrift.vocabulary import Trigger
from tests.flows.harness import model, receiver
from tests.history.nights import MISMATCH, NO_NETWORK, case, record_run, result, unloaded
from tests.support import CASES, etdrift, sql, write_suite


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
        report_breakdown(delivery.Notifier(), "nightly", suite, "unknown key modles", tmp_path / "store")
    assert [body["text"] for _, body in received] == ["etdrift nightly: could not finish\nunknown key modles"]


@pytest.mark.thorough
def test_a_hunt_sends_a_fault_when_it_is_new_and_when_it_is_fixed(tmp_path):
    """The first model of a hunt is a piece of the suite's, in which the pass goes wrong."""
    passes, store = tmp_path / "hunted.py", tmp_path / "store"
    shutil.copy(CASES / "hunted.py", passes)
    target = {"name": "mine", "extends": "portable", "passes": ["hunted.py:drops_relu_after_convolution"]}
    with receiver() as (url, received):
        suite = write_suite(
            tmp_path, name="nightly", models="hunted.py:small_cnn", targets=[target], notify={"webhook": url}
        )
        hunt = "hunt", suite, "--direct", "--jobs=1", "--store", store
        assert etdrift(*hunt, "--seed=1", "--max-models=1").returncode == 1
        assert etdrift(*hunt, "--minutes=0").returncode == 0  # it is known now
        passes.write_text(f"{passes.read_text()}\n\ndef drops_relu_after_convolution(module):\n    pass\n")
        assert etdrift(*hunt, "--minutes=0").returncode == 0
    (_, new), (_, fixed) = received
    fault = sql(store, "SELECT fault_id FROM faults")[0]["fault_id"]
    assert new["subject"] == "etdrift nightly: the hunt found 1 new fault"
    assert f"New: {fault} on mine: mismatch at lower, in conv2d > relu" in new["text"]
    assert fixed["subject"] == "etdrift nightly: 1 fixed"
    assert [each["model"] for each in (*new["new_failures"], *fixed["fixes"])] == [fault, fault]


@pytest.fixture
def two_hooks(tmp_path, monkeypatch):
    """The one in $HOOK is down."""
    with receiver() as (url, received):
        notify = [{"webhook": f"{url}/steady"}, {"webhook_env": "HOOK"}]
        suite = write_suite(
            tmp_path, name="nightly", models=[model("ffn")], targets="portable", notify=notify
        )
        monkeypatch.setenv("HOOK", f"{url}/down")
        yield RunOptions(str(suite), tmp_path / "store"), url, received


def test_what_could_not_be_delivered_goes_out_with_the_next_run(two_hooks, monkeypatch):
    options, url, received = two_hooks
    first = _night(options, result(MISMATCH))
    _night(options, result())
    assert not any("127.0.0.1" in each.read_text() for each in options.store.glob("notifications/*"))
    received.clear()
    monkeypatch.setenv("HOOK", f"{url}/up")
    _night(options, result()), _night(options, result())
    subjects = [(path, body["subject"].removeprefix("etdrift nightly: ")) for path, body in received]
    assert subjects == [("/up", "1 new failure"), ("/up", "1 fixed")]
    late = received[0][1]
    assert (late["run_id"], late["new_failures"][0]["layer"]) == (first.run_id, MISMATCH.layer)
    assert "Delayed: this is from" in late["text"]


def test_a_host_that_stays_down_is_tried_twice_in_a_run_and_given_up_in_the_end(
    two_hooks, monkeypatch, caplog
):
    options, _, received = two_hooks
    for _ in range(3):
        _night(options, unloaded(NO_NETWORK))
    received.clear()
    monkeypatch.setattr(delivery, "_KEPT", timedelta(0))
    _night(options, result()), _night(options, result())
    assert [path for path, _ in received] == ["/down"] * 2
    assert caplog.text.count("Gave up") == 3


def test_a_store_that_takes_no_writes_does_not_stop_the_news(hook):
    options, received = hook
    options.store.write_text("a file")
    with pytest.raises(MachineError):
        notified(_raising(MachineError("the disk is full")), options)
    assert len(received) == 1
