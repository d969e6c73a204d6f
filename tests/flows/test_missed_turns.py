"""A scheduled night that never ran is reported once, and no other night is."""

from datetime import UTC, datetime, timedelta

import pytest

from etdrift.errors import MachineError
from etdrift.history import recording
from etdrift.history.queries.summary import read_run
from etdrift.history.storage.store import Store
from etdrift.pipeline import notifications
from etdrift.pipeline.delivery import Notifier
from etdrift.pipeline.suite_run import RunOptions
from etdrift.suite.loading import load_suite
from tests.flows.harness import model, receiver
from tests.history.nights import case, result
from tests.support import write_suite

pytestmark = pytest.mark.thorough


class Nights:
    """A suite that is due at 02:00, and a clock that each step sets to a day of March and an hour."""

    def __init__(self, folder, url, received):
        self.folder, self.received, self.now = folder, received, None
        self.keys = {"schedule": "0 2 * * *", "notify": {"webhook": url}}

    def options(self, day, hour):
        self.now = datetime(2026, 3, day, hour, 1, tzinfo=UTC)
        keys = {key: value for key, value in self.keys.items() if value}
        suite = write_suite(self.folder, name="nightly", models=[model("ffn")], targets="portable", **keys)
        return RunOptions(str(suite), self.folder / "store")

    def run(self, day, hour=2, hours=0, whole_suite=True):
        def run(options):
            store = Store.create(options.store)
            request = recording.RunRequest(
                "nightly", self.folder, options.trigger, [case()], whole_suite=whole_suite
            )
            with recording.begin_run(store, request) as recorded:
                recorded.record(case(), result())
                self.now += timedelta(hours=hours, minutes=5)
            return read_run(store, recorded.run_id)

        notifications.notified(run, self.options(day, hour))
        return self.news()

    def serve(self, day, hour):
        options = self.options(day, hour)
        notifications.report_missed(Notifier(), load_suite(options.suite), options.store, starts_a_run=False)
        return self.news()

    def news(self):
        texts = [body["text"] for _, body in self.received]
        self.received.clear()
        return "\n".join(texts)


@pytest.fixture
def nights(tmp_path, monkeypatch):
    class Clock(datetime):
        @classmethod
        def now(cls, tz=None):
            return nights.now

    for module in (recording, notifications):
        monkeypatch.setattr(module, "datetime", Clock)
    with receiver() as (url, received):
        yield (nights := Nights(tmp_path, url, received))


def test_the_next_run_from_cron_reports_them_once(nights):
    assert not nights.run(1) and not nights.run(2, hour=23)
    news = nights.run(5)
    assert "2 scheduled runs did not happen" in news
    assert "from 2026-03-03 02:00 UTC to 2026-03-04 02:00 UTC" in news
    assert not nights.run(5, hour=9) and not nights.run(6)


def test_serve_reports_the_night_that_it_was_down(nights):
    assert not nights.serve(1, 15)
    assert "at 2026-03-02 02:00 UTC" in nights.serve(2, 9)
    assert not nights.serve(2, 10) and not nights.run(3) and not nights.serve(3, 9)


def test_a_turn_that_passes_during_a_run_is_not_missed(nights):
    assert not nights.run(1, hours=30) and not nights.run(3)


def test_a_few_cases_by_hand_make_up_for_no_night(nights):
    assert not any(nights.run(day, whole_suite=False) for day in (1, 2, 3))
    assert not nights.run(4, hour=15, whole_suite=False)
    assert "at 2026-03-04 02:00 UTC" in nights.run(5)


@pytest.mark.parametrize("between", ["0 2 * * 0", None])
def test_a_new_schedule_says_nothing_of_the_past(nights, between):
    for day, schedule in ((1, "0 2 * * *"), (2, between), (7, "0 2 * * *")):
        nights.keys["schedule"] = schedule
        assert not nights.run(day)
    assert "1 scheduled run did" in nights.run(9)


def test_a_night_that_broke_down_is_not_reported_twice(nights):
    def broken(_):
        raise MachineError("the disk is full")

    nights.run(1)
    with pytest.raises(MachineError):
        notifications.notified(broken, nights.options(2, 2))
    assert "could not finish" in nights.news() and not nights.run(3)


@pytest.mark.parametrize(("hour", "said"), [(2, True), (15, False)])
def test_without_notify_it_is_logged_unless_the_suite_is_run_by_hand(nights, caplog, hour, said):
    nights.keys["notify"] = None
    nights.run(1, hour), nights.run(4, hour)
    assert ("2 scheduled runs did not happen" in caplog.text) == said
