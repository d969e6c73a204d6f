from datetime import UTC, datetime, timedelta

import pytest
from typer.testing import CliRunner

from etdrift.cli.main import create_app
from etdrift.errors import UserError
from etdrift.history.queries.summary import read_run
from etdrift.history.recording import begin_run
from etdrift.history.storage import compaction, dropping, schema
from etdrift.history.storage.store import Store
from etdrift.report import wording
from tests.history.nights import MISMATCH, case, copy_of_format_1, night, query, record_run, request, result
from tests.support import as_breadth

pytestmark = pytest.mark.thorough

EVERYTHING = ("--before", f"{datetime.now(UTC) + timedelta(days=2):%Y-%m-%d}")


def etdrift(store, *arguments):
    done = CliRunner().invoke(create_app(), [*arguments, "--store", str(store.path)], catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done.stdout


def tonight(number):
    """`slow` loses 0.6 dB a night, and `bad` fails from the third on."""
    release = f"1.{number}.0"
    return [
        (case("slow"), result(db=40 - 0.6 * number, release=release)),
        (case("bad"), result(*[MISMATCH] * (number >= 2), release=release)),
    ]


def five_nights(folder):
    store = Store.create(folder)
    return store, [record_run(store, tonight(number)).run_id for number in range(5)]


def nights_of(store, runs, model):
    return [
        runs.index(run)
        for (run,) in query(store, f"SELECT run_id FROM cases WHERE model = '{model}' ORDER BY case_id")
    ]


@pytest.mark.parametrize("merge_steps", [2, *as_breadth(0, 1, 3)])
def test_old_rows_go_and_the_next_night_is_judged_as_before(tmp_path, monkeypatch, merge_steps):
    store, runs = five_nights(tmp_path)
    monkeypatch.setattr(compaction, "FAN_IN", 4)
    for _ in range(merge_steps):
        compaction.merge(store, grace_seconds=0)
    failures = query(store, "FROM open_failures")
    asked = etdrift(store, "drop", *EVERYTHING)
    assert "--yes removes 5 cases of 3 runs" in asked and "bad / xnnpack-int8: an open failure" in asked
    assert len(query(store, "FROM cases")) == 10

    etdrift(store, "drop", *EVERYTHING, "--yes")
    for _ in range(3):
        compaction.merge(store, grace_seconds=0)
    assert (nights_of(store, runs, "slow"), nights_of(store, runs, "bad")) == ([0, 4], [0, 2, 4])
    assert query(store, "FROM open_failures") == failures
    for table in ("runs", *schema.CASE_TABLES):
        assert not query(store, f"FROM files.{table} WHERE run_id IN ('{runs[1]}', '{runs[3]}')")
    assert not (store.path / "artifacts" / runs[1]).exists()
    assert query(
        store, f"SELECT version FROM packages WHERE run_id = '{runs[2]}' AND package = 'executorch'"
    ) == [("1.2.0",)]
    assert wording.verdict(read_run(store, runs[2])) == "1 new failure; 1 case dropped from history"

    slow, bad = record_run(store, tonight(6)).cases
    assert f"against the baseline, run {runs[0]}" in slow.failures[0].message
    assert (bad.failures[0].triage, bad.failures[0].since_run_id) == ("known", runs[2])


def test_an_accepted_baseline_stays_and_a_botched_latest_run_goes(tmp_path):
    store = Store.create(tmp_path)
    runs = [night(store, result(db=db)).owner.run_id for db in (40, 39, 38.5)]
    etdrift(store, "accept", runs[1], "--reason", "fine")
    assert "a baseline" in etdrift(store, "drop", runs[1], "latest", "--yes")
    assert nights_of(store, runs, "ffn") == [0, 1]
    assert night(store, result(db=39)).row.baseline_run_id == runs[1]


def test_a_drop_that_was_killed_is_finished_by_the_next(tmp_path, monkeypatch):
    store, runs = five_nights(tmp_path)
    remove = dropping._remove_rows

    def killed(folder, *arguments):
        if folder.name == "builds":
            raise RuntimeError
        remove(folder, *arguments)

    with monkeypatch.context() as patched, pytest.raises(RuntimeError):
        patched.setattr(dropping, "_remove_rows", killed)
        etdrift(store, "drop", runs[1], "--yes")
    assert nights_of(store, runs, "slow") == [0, 2, 3, 4]
    etdrift(store, "drop", runs[1], "--yes")
    assert not query(store, f"FROM files.builds WHERE run_id = '{runs[1]}'")


def test_a_store_of_format_1_keeps_its_open_failures(tmp_path):
    store = copy_of_format_1(tmp_path)
    before = query(store, "FROM open_failures ORDER BY ALL")
    etdrift(store, "drop", *EVERYTHING, "--yes")
    assert before and query(store, "FROM open_failures ORDER BY ALL") == before


def test_a_live_run_and_no_choice_are_refused(tmp_path):
    store = Store.create(tmp_path)
    with begin_run(store, request(store, [case()])):
        for arguments, message in (
            (["latest", "--yes"], "is still going"),
            ([], "name the runs"),
            ([""], "is empty"),
        ):
            with pytest.raises(UserError, match=message):
                etdrift(store, "drop", *arguments)
