"""A store that the latest release wrote opens whole, and its next night is like any other."""

import json
import shutil
from pathlib import Path

import pytest

from etdrift.history.storage.store import Store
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
