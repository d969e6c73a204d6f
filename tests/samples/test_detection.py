"""A sample of benchmarks/detection.py: a planted fault must be found at its layer, and at no other."""

from importlib import import_module

import pytest

from tests.samples.seed import sample
from tests.support import ROOT

FAULTS = 24
# Of the whole benchmark, as docs/matching.md lists them: the model, target, kind and size.
KNOWN_MISSES = {
    ("depthwise_cnn", "xnnpack-int8", "one channel", 0.02),
    ("depthwise_cnn", "tosa-int", "one channel", 0.02),
    ("keyword_spotter", "xnnpack-int8", "one channel", 0.02),
    ("inverted_residual", "xnnpack-int8", "scale", 1.002),
    ("attention", "xnnpack-int8", "scale", 1.002),
}
KNOWN_LEFT_OUT = {"changed no tensor", "did not build or run: one channel on xnnpack-fp32"}


@pytest.mark.samples
def test_no_false_alarm_and_no_new_miss(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    detection = import_module("detection")
    everything = []
    for model in detection.PLAN:
        (tmp_path / model).mkdir()
        everything += [
            (model, each) for each in detection.faults(model, detection.KINDS, 0, tmp_path / model)
        ]
    chosen, measured = sample(everything, FAULTS), []
    for model in detection.PLAN:
        if planted := [fault for name, fault in chosen if name == model]:
            measured += detection.measure(model, planted, tmp_path / model / "store", jobs=1)

    outcomes = [each for each in measured if isinstance(each, detection.Outcome)]
    assert {each for each in measured if isinstance(each, str)} <= KNOWN_LEFT_OUT
    assert len(outcomes) > FAULTS // 2
    # A finding at a layer that has no fault is a false alarm.
    assert [each for each in outcomes if each.caught and not each.placed] == []
    missed = {
        (each.model, each.fault.target, each.fault.kind, each.fault.size)
        for each in outcomes
        if not each.caught
    }
    assert missed <= KNOWN_MISSES
