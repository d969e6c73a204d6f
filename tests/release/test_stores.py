"""The first and the latest release's stores open whole, and their next night is like any other."""

import json
import shutil
from pathlib import Path

import pytest

from etdrift.case import Target
from etdrift.history.queries.case_details import find_case
from etdrift.history.storage.definitions import from_json
from etdrift.history.storage.store import Store
from etdrift.suite.loading import load_suite
from tests.release.surface import contents
from tests.support import Ran, breadth, etdrift

HERE = Path(__file__).parent
FIRST, LATEST = "format-1", "release-0.2"


def unpacked(release, folder):
    shutil.unpack_archive(HERE / f"{release}.zip", folder)
    return Store.open(folder)


def third_night(release, suite, folder):
    store = unpacked(release, folder).path
    done = etdrift("run", HERE / suite, "--direct", "--jobs=1", "--fail-on", "new", "--store", store)
    return Ran(store, done.returncode, done.stdout, done.stderr)


@pytest.fixture(scope="module")
def after_first(tmp_path_factory):
    return third_night(FIRST, "suite.yaml", tmp_path_factory.mktemp("first"))


@pytest.fixture(scope="module")
def after_latest(tmp_path_factory):
    return third_night(LATEST, "suite-0.2.yaml", tmp_path_factory.mktemp("latest"))


@pytest.mark.parametrize("release", [FIRST, LATEST])
def test_every_row_is_as_the_release_read_it(tmp_path, release):
    lines = (HERE / f"{release}.txt").read_text().splitlines()
    assert contents(unpacked(release, tmp_path), lines) == json.loads((HERE / f"{release}.json").read_text())


def test_a_stored_target_has_the_options_that_its_suite_gives_today(tmp_path):
    store = unpacked(LATEST, tmp_path)
    for case in load_suite(HERE / "suite-0.2.yaml").cases():
        assert find_case(store, "ladder", case.target.name).case.target.options == case.target.options


@pytest.mark.parametrize(
    "options",
    [
        {"tosa_spec": "TOSA-1.0+FP"},
        {"command": {"arguments": ["board"], "time_limit": 5}},
        {"fvp": {"elf": "/a.elf", "executable": None, "fast": True, "time_limit": 9, "file_pool_bytes": 1}},
    ],
)
def test_what_were_fields_of_a_stored_target_are_its_options(options):
    unset = dict.fromkeys(("tosa_spec", "vela", "fvp", "command"))
    stored = {"name": "t", "backend": "tosa", "identity": "", **unset, **options}
    assert from_json(Target, json.dumps(stored)).options == options


def test_an_upgrade_moves_no_digest_of_the_settings(after_latest):
    counts = after_latest.sql(
        "SELECT DISTINCT count(DISTINCT value) AS n FROM causes "
        "WHERE name IN ('target settings', 'checks and limits') GROUP BY target, name"
    )
    assert counts == [{"n": 1}]


def test_an_upgrade_is_no_news(after_latest):
    assert after_latest.returncode == 0, after_latest.stdout + after_latest.stderr
    assert after_latest.rows("drift", "ladder") == after_latest.rows("fixes", "ladder") == []
    failures = after_latest.rows("findings", "ladder", severity="failure")
    assert {(row["target"], row["triage"]) for row in failures} == {
        ("broken", "known"),
        ("excused", "expected"),
        ("raising", "known"),
    }


def test_every_series_goes_on_with_the_same_program(after_latest):
    targets = after_latest.sql(
        "SELECT count(*) AS nights, count(DISTINCT series) AS series, count(DISTINCT pte_digest) AS programs "
        "FROM cases WHERE target <> 'raising' GROUP BY target"
    )
    assert targets == [{"nights": 3, "series": 1, "programs": 1}] * 6


def test_every_step_is_stored_under_the_name_that_the_latest_release_gave_it(after_latest):
    """The other steps are held where they run, in test_cores, test_end_to_end and test_false_passes."""
    runs = after_latest.sql(
        "SELECT list(DISTINCT step) AS steps FROM timings GROUP BY run_id ORDER BY run_id"
    )
    released, today = set(runs[0]["steps"]), set(runs[-1]["steps"])
    assert {"load", "lower", "match_layers", "match_tosa", "rebuild"} <= released <= today


@breadth
def test_an_upgrade_from_the_first_release_is_no_news(after_first):
    assert after_first.returncode == 0, after_first.stdout + after_first.stderr
    assert after_first.rows("drift", "ladder") == after_first.rows("fixes", "ladder") == []
    findings = after_first.rows("findings", "ladder")
    assert [(row["target"], row["kind"]) for row in findings if row["kind"] != "unchecked"] == [
        ("broken", "mismatch")
    ]


@breadth
@pytest.mark.parametrize("target", ["xnnpack-fp32", "ethos-u55-128", "broken", "padded"])
def test_the_series_goes_on_from_its_baseline(after_first, target):
    first, second, third = after_first.sql(f"FROM cases WHERE target = '{target}' ORDER BY case_id")
    assert first["series"] == second["series"] == third["series"] and third["new_series"] is None
    assert third["previous_run_id"] == second["run_id"]
    baseline = {"broken": None, "padded": second["run_id"]}.get(target, first["run_id"])
    assert third["baseline_run_id"] == baseline


@breadth
def test_the_failure_is_still_known(after_first):
    failure = after_first.failure("ladder", target="broken")
    ((first,),) = (row.values() for row in after_first.sql("SELECT min(run_id) FROM runs"))
    assert (failure["layer"], failure["triage"], failure["since_run_id"]) == ("3", "known", first)


@breadth
def test_steps_keep_the_names_that_timings_and_findings_store(after_first):
    steps = after_first.sql(
        "SELECT list(DISTINCT step) AS steps FROM timings GROUP BY run_id ORDER BY run_id"
    )
    assert "match_layers" in steps[0]["steps"] and set(steps[0]["steps"]) <= set(steps[-1]["steps"])
    assert [row["triage"] for row in after_first.rows("findings", "ladder", code="layers")] == ["known"]
