"""A store that the latest release wrote opens whole, and its next night is like any other."""

import json
import shutil
from pathlib import Path

import pytest

from etdrift.case import Target
from etdrift.history.queries.lookup import find_case
from etdrift.history.storage.definitions import from_json
from etdrift.history.storage.store import Store
from etdrift.suite.loading import load_suite
from tests.release.surface import contents
from tests.support import Ran, etdrift

HERE = Path(__file__).parent


def unpacked(folder):
    shutil.unpack_archive(HERE / "release-0.2.zip", folder)
    return Store.open(folder)


@pytest.fixture(scope="module")
def third_night(tmp_path_factory):
    store = unpacked(tmp_path_factory.mktemp("released")).path
    done = etdrift("run", HERE / "suite-0.2.yaml", "--direct", "--fail-on", "new", "--store", store)
    return Ran(store, done.returncode, done.stdout, done.stderr)


def test_every_row_is_as_the_release_read_it(tmp_path):
    lines = (HERE / "release-0.2.txt").read_text().splitlines()
    assert contents(unpacked(tmp_path), lines) == json.loads((HERE / "release-0.2.json").read_text())


def test_a_stored_target_has_the_options_that_its_suite_gives_today(tmp_path):
    store = unpacked(tmp_path)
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


def test_an_upgrade_moves_no_digest_of_the_settings(third_night):
    counts = third_night.sql(
        "SELECT DISTINCT count(DISTINCT value) AS n FROM causes "
        "WHERE name IN ('target settings', 'checks and limits') GROUP BY target, name"
    )
    assert counts == [{"n": 1}]


def test_an_upgrade_is_no_news(third_night):
    assert third_night.returncode == 0, third_night.stdout + third_night.stderr
    assert third_night.rows("drift", "ladder") == third_night.rows("fixes", "ladder") == []
    failures = third_night.rows("findings", "ladder", severity="failure")
    assert {(row["target"], row["triage"]) for row in failures} == {
        ("broken", "known"),
        ("excused", "expected"),
        ("raising", "known"),
    }


def test_every_series_goes_on_with_the_same_program(third_night):
    targets = third_night.sql(
        "SELECT count(*) AS nights, count(DISTINCT series) AS series, count(DISTINCT pte_digest) AS programs "
        "FROM cases WHERE target <> 'raising' GROUP BY target"
    )
    assert targets == [{"nights": 3, "series": 1, "programs": 1}] * 6
