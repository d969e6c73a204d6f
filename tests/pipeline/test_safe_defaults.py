"""What fails on a first run with default settings, through the command."""

import sys

import pytest

from tests.support import CASES, model, run_suite

RUINED = {"options": {"calibration_scale": 1e4}}
OWN_METRIC = {"metric": f"{CASES}/defaults.py:negated_error"}


@pytest.fixture(scope="module")
def ran(tmp_path_factory):
    targets = [
        {"name": "own", "extends": "xnnpack-fp32", "lower": f"{CASES}/defaults.py:forgets_its_partitioner"},
        {"name": "board", "extends": "portable", "command": [sys.executable, f"{CASES}/tapped_board.py"]},
    ]
    models = [
        model("defaults.py:classifier", "xnnpack-int8", name="sound"),
        model("defaults.py:classifier", "xnnpack-int8", name="ruined", **RUINED),
        model("defaults.py:regressor", "xnnpack-int8", name="own_sound", **OWN_METRIC),
        model("defaults.py:regressor", "xnnpack-int8", name="own_ruined", **OWN_METRIC, **RUINED),
        model("defaults.py:two_layers", "own", name="undelegated"),
        model("defaults.py:two_layers", "own", name="allowed", allow_idle_target=True),
        model("subtle.py:lone_sigmoid", "xnnpack-int8", name="unquantized"),
        model("defaults.py:two_layers", "board", name="device", checks=["layers"]),
    ]
    return run_suite(tmp_path_factory.mktemp("defaults"), models=models, targets=targets, checks=["outputs"])


@pytest.mark.parametrize(
    ("name", "kind", "words"),
    [
        ("ruined", "over_budget", "top1: eager 1, quantized"),
        ("own_ruined", "over_budget", "set `metric_drop`"),
        ("undelegated", "unchecked", "delegated nothing"),
        ("unquantized", "unchecked", "set `allow_idle_target: true`"),
        ("device", "unchecked", "the device gives other outputs"),
    ],
)
def test_it_fails(ran, name, kind, words):
    failure = ran.failure(name)
    assert (failure["kind"], failure["triage"], ran.case(name)["status"]) == (kind, "new", "fail")
    assert words in failure["message"] and ran.returncode == 1


@pytest.mark.parametrize("name", ["sound", "own_sound", "allowed"])
def test_it_passes(ran, name):
    assert ran.case(name)["status"] == "pass"
