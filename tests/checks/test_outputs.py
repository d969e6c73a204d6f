import pytest

from etdrift.checks.outputs.verdicts import judge_numbers, judge_order
from etdrift.checks.stages.spec import judge_export
from etdrift.compare.limits import Score
from etdrift.compare.measurements import Comparison, Misplaced
from tests.compare.measured import outputs, taps

SWAPPED = (Misplaced("forward", {0: 1, 1: 0}, ("0", "1")),)
RIGHT, WRONG = (Comparison("output", Score(db, 80.0)) for db in (120.0, 20.0))


def keys(findings):
    return [" ".join(filter(None, each.key)) for each in findings]


@pytest.mark.parametrize(
    ("measured", "layers", "against_tosa", "found"),
    [
        (outputs(), taps(120, 120), None, []),
        (outputs(), [], None, []),
        (outputs(20), taps(120, 120), None, []),  # error that only adds up is no fault
        (outputs(), taps(120, 74), None, ["mismatch run b"]),
        (outputs(20), taps(120, 74, wrong_when_lowered=True), None, ["mismatch lower b"]),
        (outputs(), taps(74, 120, -7), None, ["mismatch run a", "mismatch run c"]),
        (outputs(), taps(74), RIGHT, ["mismatch lower a tosa"]),
        (outputs(written=(WRONG,)), taps(120), None, ["mismatch run written input"]),
        (outputs(20), [], None, ["mismatch run"]),
        (outputs(20, wrong_when_lowered=True), [], None, ["mismatch lower"]),
        (outputs(), taps(120, None), None, ["unchecked run uncompared"]),
        (outputs(20), taps(120, None), None, ["unchecked run uncompared", "mismatch run"]),
        (outputs(20, lost_buffers=("cache",)), taps(20), None, ["mismatch lower initial value"]),
        (outputs(frozen_buffers=("cache",)), taps(120), None, ["mismatch quantize state"]),
        (outputs(random=("output",)), taps(None), None, ["unchecked run random"]),
        (outputs(3, limit=-2), [], None, ["unchecked run quantization loss"]),
        (outputs(), taps(120), RIGHT, []),
        (outputs(), taps(120), WRONG, ["mismatch run npu"]),
    ],
)
def test_numbers(measured, layers, against_tosa, found):
    assert keys(judge_numbers(measured, layers, against_tosa)) == found


def test_nobody_is_offered_a_tolerance_for_noise():
    (finding,) = judge_numbers(outputs(), taps(-19))
    assert "would have passed" not in finding.message


def test_a_culprit_carries_its_figures():
    (finding,) = judge_numbers(outputs(), taps(121.5, 74.2))
    assert (finding.details.value, finding.details.limit, finding.details.unit) == (74.2, 90, "dB")
    assert "the layer before it is above 121 dB; `local_sqnr_db: 74` would have passed" in finding.message


@pytest.mark.parametrize(
    ("measured", "misdeclared", "found"),
    [
        (outputs(), (), []),
        (outputs(misplaced=SWAPPED), (), ["output_order run"]),
        (outputs(misplaced=SWAPPED, wrong_when_lowered=True), (), ["output_order lower"]),
        (None, ("delegate 0",), ["output_order lower"]),
    ],
)
def test_order(measured, misdeclared, found):
    assert keys(judge_order(measured, misdeclared)) == found


def test_export():
    assert keys(judge_export([RIGHT])) == []
    assert keys(judge_export([RIGHT, WRONG])) == ["mismatch export"]
