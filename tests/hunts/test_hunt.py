"""Real hunts, through the command and the Python call."""

import json
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import etdrift as library
from tests.support import CASES, ETDRIFT, etdrift, model, run_suite, sql, write_suite

PLANTED = {"name": "planted", "extends": "xnnpack-fp32", "passes": ["hunted.py:drops_relu_after_convolution"]}


def project(folder, **keys):
    shutil.copy(CASES / "hunted.py", folder)
    return write_suite(folder, models=["hunted.py:small_cnn"], targets=[PLANTED], **keys)


def hunt(suite, *flags):
    done = etdrift(
        "hunt", suite, "--direct", "--jobs=1", "--format=json", "--store", suite.parent / "store", *flags
    )
    assert done.returncode in (0, 1), done.stderr
    return done.returncode, json.loads(done.stdout)


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    """The first model of a hunt with a suite is a piece of the suite's."""
    suite = project(tmp_path_factory.mktemp("hunt"))
    return suite, *hunt(suite, "--seed=1", "--max-models=1")


@pytest.mark.thorough
def test_a_wrong_pass_is_found_shrunk_and_called_the_users(first):
    _, status, found = first
    (fault,) = found["faults"]
    assert (status, found["models"], found["targets"][0]["changed"]) == (1, 1, 1)
    assert (fault["operators"], fault["yours"], fault["triage"]) == (["conv2d", "relu"], True, "new")
    assert (fault["target"], fault["kind"], fault["stage"], fault["layer"]) == (
        "planted",
        "mismatch",
        "lower",
        "relu",
    )


@pytest.mark.thorough
def test_a_faults_files_show_it_with_and_without_etdrift(first, tmp_path):
    (fault,) = first[2]["faults"]
    shutil.copy(CASES / "hunted.py", tmp_path)
    ran = run_suite(
        tmp_path, models=[{"name": "m", "source": fault["source"]}], targets=[PLANTED, "xnnpack-fp32"]
    )
    assert [ran.case("m", target=each)["status"] for each in ("planted", "xnnpack-fp32")] == ["fail", "pass"]
    folder = Path(fault["source"]).parent
    assert fault["reproduced"] and "mismatch" in (folder / "report.md").read_text()
    script = subprocess.run([sys.executable, "repro.py"], cwd=folder, capture_output=True, text=True)
    assert script.returncode == 1 and "FAULT" in script.stdout


@pytest.mark.thorough
def test_later_hunts_see_that_it_is_known_fixed_and_back(first):
    suite, _, found = first
    passes, store = suite.parent / "hunted.py", suite.parent / "store"
    wrong = passes.read_text()

    def replayed():
        again = library.hunt(suite, minutes=0, store=store, jobs=1)
        assert [each.fault_id for each in again.faults] == [found["faults"][0]["fault_id"]]
        (row,) = sql(store, "FROM faults")
        return again.exit_status, again.faults[0].triage, row["fixed_in"]

    assert replayed() == (0, "known", None)
    passes.write_text(wrong.replace("relu.replace_all_uses_with(relu.args[0])", "pass  # mended"))
    assert replayed() == (0, "fixed", found["targets"][0]["executorch_version"])
    passes.write_text(wrong)
    assert replayed() == (1, "new", None)


def test_a_seed_gives_the_same_models_whatever_the_jobs(tmp_path):
    def tried(jobs):
        store = tmp_path / str(jobs)
        found = library.hunt(targets="portable", seed=3, max_models=2, jobs=jobs, store=store)
        assert (found.models, found.faults) == (2, ())
        return sql(store, "SELECT feature, tried, reached FROM coverage ORDER BY ALL")

    assert tried(1) == tried(2) != []


@pytest.mark.thorough
def test_the_shortest_hunt_still_tries_a_model(tmp_path):
    assert library.hunt(targets="portable", seed=3, minutes=1e-9, jobs=1, store=tmp_path).models > 0


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ((), "needs --target"),
        (("--target", "xnnpack-fp23"), "xnnpack-fp32"),
        (("--target", "portable", "--minutes", "nan"), "minutes"),
        (("smoke", "--dask", "tcp://127.0.0.1:1"), "leave out --direct"),
    ],
)
def test_mistakes_are_refused_before_anything_is_stored(tmp_path, arguments, words):
    done = etdrift("hunt", *arguments, "--direct", "--store", tmp_path / "store")
    assert done.returncode == 2 and words in done.stderr and not (tmp_path / "store").exists()


@pytest.mark.journeys
def test_ctrl_c_keeps_what_was_found_by_a_hunt_through_prefect(tmp_path):
    suite, store = project(tmp_path), tmp_path / "store"
    command = [ETDRIFT, "hunt", suite, "--seed=1", "--jobs=1", "--store", store]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        assert any(line.startswith("New fault") for line in process.stderr)
        process.send_signal(signal.SIGINT)
        assert "are in the view `faults`" in process.stderr.read()
    assert [row["operators"] for row in sql(store, "FROM faults")] == [["conv2d", "relu"]]
    assert sql(store, "SELECT models FROM hunts") == [{"models": 1}]


def test_a_run_says_how_many_cases_each_pass_changed(tmp_path):
    passes = [f"{CASES}/hunted.py:{name}" for name in ("drops_relu_after_convolution", "does_nothing")]
    models = [model("hunted.py:small_cnn", "both"), {"source": "zoo:relu_plain", "targets": ["both"]}]
    target = {"name": "both", "extends": "portable", "passes": passes}
    expected = [{"model": "small_cnn", "kind": "mismatch", "reason": "planted"}]
    ran = run_suite(tmp_path, models=models, targets=[target], checks=["outputs"], expected=expected)
    assert "The pass hunted.py:drops_relu_after_convolution changed 1 of 2 cases" in ran.stdout
    assert "The pass hunted.py:does_nothing changed 0 of 2 cases" in ran.stdout
    changed = {row["name"].partition(":")[2]: row["changed"] for row in ran.rows("passes", "small_cnn")}
    assert changed == {"drops_relu_after_convolution": True, "does_nothing": False}


@pytest.mark.thorough
def test_repro_shrinks_a_model_that_has_an_error(tmp_path):
    ran = run_suite(tmp_path, models=[model("hunted.py:norms_in_a_row", "xnnpack-fp32")])
    done = etdrift(
        "repro", "norms_in_a_row", "xnnpack-fp32", "--output", tmp_path / "bug", "--store", ran.store
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert "shrunk from 6 operators to 2, with small shapes and random weights" in done.stdout
    script = (tmp_path / "bug/repro.py").read_text()
    assert script.count("aten.batch_norm") == 2 and "conv2d" not in script
