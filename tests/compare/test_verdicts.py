"""Verdicts on measurements that no model on the installed release gives."""

import math

import numpy as np
import pytest

from etdrift.case import Tolerances
from etdrift.checks.bounds.verdicts import Probe, judge_probes
from etdrift.checks.determinism.rebuilds import locate_difference
from etdrift.checks.determinism.verdicts import judge_runs
from etdrift.compare.diagnosis import diagnose
from etdrift.compare.limits import (
    LOCAL_SQNR_DB,
    Conditioning,
    Difference,
    FloatRule,
    Score,
    score_quantized_output,
    score_steps,
)
from etdrift.compare.measurements import Comparison, Executed, Slot
from etdrift.errors import ProgramCrashError, ProgramError

VALUES = np.random.default_rng(0).normal(size=(4, 6, 5))
WRONG = Comparison("output", Score(3.0, 80.0))


def error_at(decibels):
    noise = 10 ** (-decibels / 20)
    return Difference(1.0, noise, noise)


@pytest.mark.parametrize(
    ("decibels", "dtype", "conditioning", "passed"),
    [
        (115, "float32", Conditioning(), True),
        (74, "float32", Conditioning(), False),
        (74, "float32", Conditioning(reduction=2048), False),
        (72, "float32", Conditioning(reduction=32 * 224 * 224), True),
        (61, "float16", Conditioning(), True),
        (45, "float16", Conditioning(), False),
        (200, "int64", Conditioning(), False),
    ],
)
def test_local_limits(decibels, dtype, conditioning, passed):
    assert FloatRule(dtype, LOCAL_SQNR_DB, None, conditioning).score(error_at(decibels)).passed is passed


@pytest.mark.parametrize(("steps", "passed"), [(0, True), (1.001, True), (2, False), (math.inf, False)])
def test_an_int8_layer_may_be_one_step_off(steps, passed):
    error = Difference(1.0, 0.01, steps * 0.05)
    assert score_steps(error, "int8", 0.05, Tolerances()).passed is passed


@pytest.mark.parametrize(("decibels", "passed"), [(27, True), (20, False)])
def test_a_quantized_output_is_judged_against_its_quantization_loss(decibels, passed):
    assert score_quantized_output(error_at(decibels), "int8", 0.001, 30.0, Tolerances()).passed is passed


@pytest.mark.parametrize(
    ("actual", "words"),
    [
        (VALUES + 0.5, "offset by 0.5"),
        (VALUES * 2 + 1, "scaled by 2 and offset by 1"),
        (np.full_like(VALUES, 7), "constant, 7"),
        (VALUES.transpose(0, 2, 1).reshape(VALUES.shape), "dim order [0, 2, 1]"),
        (np.where(VALUES.max() == VALUES, np.inf, VALUES), "1 of 120 values are infinite"),
        (
            np.where(VALUES[1, 2, 3] == VALUES, 9, VALUES),
            "only 1 of 120 values are off, the first at [1, 2, 3]",
        ),
    ],
)
def test_forms_of_error(actual, words):
    assert words in diagnose(actual, VALUES)


def test_plain_noise_has_no_form():
    assert diagnose(np.random.default_rng(1).normal(size=VALUES.shape), VALUES) is None


@pytest.mark.parametrize(
    ("probe", "kinds"),
    [
        (Probe([[[9]]], within_bounds=False, error=ProgramError("too large", "0x10")), []),
        (Probe([[[9]]], within_bounds=False), []),
        (Probe([[[9]]], within_bounds=False, error=ProgramCrashError("SIGSEGV")), ["buffer_overflow"]),
        (Probe([[[9]]], within_bounds=False, wrong=WRONG), ["buffer_overflow"]),
        (Probe([[[8]]], within_bounds=True, error=ProgramError("cannot resize")), ["buffer_overflow"]),
        (Probe([[[8]]], within_bounds=True, wrong=WRONG), ["mismatch"]),
    ],
)
def test_past_the_bounds_only_a_clean_error_or_a_right_answer_passes(probe, kinds):
    assert [finding.kind for finding in judge_probes([probe], wrong_anyway=False)] == kinds


def test_the_variation_that_moves_the_bits_is_named():
    same, other = {Slot("forward", 0, "output"): "a"}, {Slot("forward", 0, "output"): "b"}
    variations = [("thread count", "", same), ("fresh process", "", other)]
    assert [each.code for each in judge_runs(Executed("host", (same, same)), variations)] == ["fresh process"]


def test_a_difference_between_blobs_is_located_and_shown():
    found = locate_difference("blob", b"....build-1/model", b"....other-2/model")
    assert "from byte 4" in found and "'build-1/model' against 'other-2/model'" in found
