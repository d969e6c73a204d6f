"""A store that a release wrote opens whole, and its next night is like any other."""

import json
import shutil
from pathlib import Path

import pytest

from etdrift.history.storage.store import Store
from tests.release.surface import contents
from tests.support import Ran, etdrift

HERE = Path(__file__).parent
TARGETS = ["xnnpack-fp32", "ethos-u55-128", "broken", "padded"]


def unpacked(folder):
    shutil.unpack_archive(HERE / "format-1.zip", folder)
    return Store.open(folder)


@pytest.fixture(scope="module")
def third_night(tmp_path_factory):
    store = unpacked(tmp_path_factory.mktemp("released")).path
    done = etdrift("run", HERE / "suite.yaml", "--direct", "--fail-on", "new", "--store", store)
    return Ran(store, done.returncode, done.stdout, done.stderr)


def test_every_row_is_as_the_release_read_it(tmp_path):
    lines = (HERE / "surface.txt").read_text().splitlines()
    assert contents(unpacked(tmp_path), lines) == json.loads((HERE / "format-1.json").read_text())


def test_an_upgrade_is_no_news(third_night):
    assert third_night.returncode == 0, third_night.stdout + third_night.stderr
    assert third_night.rows("drift", "ladder") == third_night.rows("fixes", "ladder") == []
    findings = third_night.rows("findings", "ladder")
    assert [(row["target"], row["kind"]) for row in findings if row["kind"] != "unchecked"] == [
        ("broken", "mismatch")
    ]


@pytest.mark.parametrize("target", TARGETS)
def test_the_series_goes_on_from_its_baseline(third_night, target):
    first, second, third = third_night.sql(f"FROM cases WHERE target = '{target}' ORDER BY case_id")
    assert first["series"] == second["series"] == third["series"] and third["new_series"] is None
    assert third["previous_run_id"] == second["run_id"]
    baseline = {"broken": None, "padded": second["run_id"]}.get(target, first["run_id"])
    assert third["baseline_run_id"] == baseline


def test_the_failure_is_still_known(third_night):
    failure = third_night.failure("ladder", target="broken")
    ((first,),) = (row.values() for row in third_night.sql("SELECT min(run_id) FROM runs"))
    assert (failure["layer"], failure["triage"], failure["since_run_id"]) == ("3", "known", first)


def test_steps_keep_the_names_that_timings_and_findings_store(third_night):
    steps = third_night.sql(
        "SELECT list(DISTINCT step) AS steps FROM timings GROUP BY run_id ORDER BY run_id"
    )
    assert "match_layers" in steps[0]["steps"] and set(steps[0]["steps"]) <= set(steps[-1]["steps"])
    assert [row["triage"] for row in third_night.rows("findings", "ladder", code="layers")] == ["known"]
