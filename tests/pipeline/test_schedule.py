"""Which cases get a plain build, and what becomes of a run when one differs. A stand-in does the jobs."""

from concurrent.futures import Future
from dataclasses import replace

import pytest

from etdrift.case import Target
from etdrift.history.recording import begin_run, resume_run
from etdrift.history.storage.store import Store
from etdrift.pipeline.schedule import Schedule
from etdrift.pipeline.suite_run import Executor, as_finished
from etdrift.results import CaseResult, Shortcuts
from tests.history.nights import case, query, request, result

CASES = [case(name) for name in "abc"] + [replace(case("d"), target=Target("tosa-fp", "tosa"))]


@pytest.fixture
def store(tmp_path):
    return Store.create(tmp_path)


def night(store, differs=(), worse=(), unbuilt=(), slots=1, stop_after=None, resume=False, **options):
    """The jobs that were started. With the shortcuts, the models in `worse` lose accuracy."""
    jobs = []

    def answer(job):
        name, compared = job.case.model.name, job.audited or job.confirms
        healthy = replace(result(), build_digest=name, fingerprint=name)
        if name in unbuilt:
            return CaseResult(None, healthy.machine, unchanged=bool(job.unless), skip_reason="no runner")
        if job.plain:
            return healthy.built_with(Shortcuts.OFF)
        if compared and name in differs:
            return healthy.built_with(Shortcuts.DIFFERED)
        built = replace(result(db=20.0), build_digest="worse") if name in worse else healthy
        return built.built_with(Shortcuts.CONFIRMED if compared else Shortcuts.ON)

    def start(job):
        jobs.append(job)
        (future := Future()).set_result(answer(job))
        return future

    with (
        resume_run(store, "nightly") if resume else begin_run(store, request(store, CASES, **options)) as run
    ):
        schedule = Schedule(run, lambda _: None, lambda _: None, {})
        for planned, outcome in as_finished(schedule, Executor(start, lambda: slots)):
            run.record_unchanged(planned) if outcome.unchanged else run.record(planned, outcome)
            if outcome.figures.shortcuts is Shortcuts.DIFFERED and stop_after:
                break
    return jobs


def latest(store, columns="shortcuts"):
    rows = query(store, f"SELECT model, {columns} FROM cases WHERE run_id = (SELECT max(run_id) FROM runs)")
    assert len(dict(rows)) == len(rows)
    return dict(rows)


def confirmed(store):
    return sorted(name for name, how in latest(store).items() if how == "confirmed")


def test_each_backend_has_one_plain_build_in_rotation(store):
    seen = []
    for _ in range(3):
        assert len(night(store)) == len(CASES)
        seen.append(confirmed(store))
    assert sorted(seen) == [["a", "d"], ["b", "d"], ["c", "d"]]


def test_with_changed_one_of_those_that_are_built_has_it(store):
    night(store)
    night(store, unbuilt="ad", only_changed=True)
    assert latest(store) == {"b": "confirmed", "c": "on"}


@pytest.mark.parametrize("slots", [1, 4])
def test_a_drift_that_the_shortcuts_caused_is_none_and_no_result_of_theirs_stays(store, slots):
    night(store)
    night(store, differs="c", worse="c", slots=slots)
    assert latest(store, "status") == dict.fromkeys("abcd", "pass")
    assert latest(store)["c"] == "differed" and "on" not in latest(store).values()
    assert query(store, "SELECT count(*) FROM layers GROUP BY run_id") == [(12,), (12,)]
    assert query(store, "SELECT count(DISTINCT run_id) FROM packages") == [(2,)]
    assert set(latest(store, "previous_run_id").values()) == {
        query(store, "SELECT min(run_id) FROM runs")[0][0]
    }


def test_a_drift_that_a_plain_build_shares_stays(store):
    night(store)
    night(store, worse="abc")
    assert confirmed(store) == list("abcd")
    assert latest(store, "status") == {"a": "fail", "b": "fail", "c": "fail", "d": "pass"}


def test_the_next_run_begins_with_the_case_that_differed_until_it_no_longer_does(store):
    night(store)
    night(store, differs="c", worse="c")
    first, *_ = night(store, differs="c")
    assert (first.case.model.name, latest(store)["c"]) == ("c", "differed")
    night(store)
    assert latest(store)["c"] == "confirmed" and "off" not in latest(store).values()


def test_a_resumed_run_keeps_them_off(store):
    night(store)
    night(store, differs="c", worse="c", stop_after=True)
    jobs = night(store, resume=True)
    assert jobs and all(job.plain for job in jobs)
    assert len(latest(store)) == len(CASES) and "on" not in latest(store).values()
