"""Made-up secrets on their way through real workers."""

import pytest

from etdrift.errors import UserError
from etdrift.history.queries.case_details import find_case
from etdrift.history.recording import begin_run
from etdrift.history.storage import redaction
from etdrift.history.storage.store import Store
from etdrift.pipeline.suite_run import RunOptions, run_suite
from etdrift.repro.search import reproduce
from etdrift.suite.loading import load_suite
from tests.history.nights import request
from tests.history.test_recording import everything_in
from tests.repro.reproducing import warm_workers
from tests.support import write_suite

MODELS = """
def loud(**options):
    print(options, *options.values())
    raise PermissionError(f"refused {options}, and again {options['url'] * 40}")

def picky(word):
    raise (PermissionError if word[::-1] == "4xq7z" else KeyError)(word)
"""
KEY = "q7Lm2Xv9Rt4Kp8Zw1Ny6\nb3Hc5Jd0Fg7Ss2Ua9Ei4"
WORD = "z7qx4"


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.setattr(redaction, "_literals", set())
    monkeypatch.setattr(redaction, "_variables", set())
    (tmp_path / "models.py").write_text(MODELS)


def suite_with(folder, name, options):
    models = [{"source": f"models.py:{name}", "options": options}]
    return str(write_suite(folder, name="private", models=models, targets=["portable"], checks="outputs"))


def test_secrets_reach_the_model_and_nothing_else(tmp_path, monkeypatch):
    store, bug = Store.create(tmp_path / "store"), tmp_path / "bug"
    with warm_workers():
        monkeypatch.setenv("PLAIN", KEY)
        options = {"accessToken": "k9mw2", "pin": 7395182, "url": "${env:PLAIN}", "max_tokens": 32}
        (loud,) = run_suite(RunOptions(suite_with(tmp_path, "loud", options), store.path, jobs=1)).cases

        monkeypatch.setenv("PLAIN", WORD)  # while the workers are warm
        suite = suite_with(tmp_path, "picky", {"word": "${env:PLAIN}"})
        with begin_run(store, request(store, load_suite(suite).cases())):
            pass
        (picky,) = run_suite(RunOptions(suite, store.path, jobs=1, resume=True)).cases

        bug.mkdir()
        (mine := tmp_path / "mine.md").write_text("mine")
        (bug / "report.md").symlink_to(mine)
        assert reproduce(find_case(store, "picky", "portable"), bug, force=True).shown

    assert "'max_tokens': 32" in loud.failures[0].message and picky.failures[0].code == "PermissionError"
    kept = everything_in(store) + "".join(path.read_text() for path in bug.glob("*.*"))
    assert [each for each in ("k9mw2", "7395182", KEY[:5], KEY[-8:], WORD) if each in kept] == []
    assert mine.read_text() == "mine"


@pytest.mark.parametrize(("value", "state"), [(None, "not set"), ("", "empty")])
def test_a_variable_with_no_value_stops_the_run(tmp_path, monkeypatch, value, state):
    monkeypatch.delenv("PLAIN", raising=False)
    if value is not None:
        monkeypatch.setenv("PLAIN", value)
    store = Store.create(tmp_path / "store")
    cases = load_suite(suite_with(tmp_path, "picky", {"word": ["${env:PLAIN}"]})).cases()
    message = f"picky read the environment variable PLAIN, which is {state}"
    with pytest.raises(UserError, match=message), begin_run(store, request(store, cases)):
        pass


def test_a_misspelt_reference_is_not_passed_on_as_text(tmp_path):
    with pytest.raises(UserError, match="options: write a variable as"):
        load_suite(suite_with(tmp_path, "picky", {"word": "${env: PLAIN}"}))
