"""The runtime may be as wrong against float64 as eager is, plus a margin."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.nn import functional

from etdrift.checks.outputs.verdicts import judge_numbers
from etdrift.compare.float64 import Recomputed, score_by_float64
from etdrift.compare.limits import LOCAL_SQNR_DB, Flaw, FloatRule, Score
from etdrift.compare.measurements import Comparison
from etdrift.compare.metrics import difference
from etdrift.worker.comparison import compare_floats
from etdrift.worker.reference.float64 import recomputed_outputs
from tests.checks.calling import Calling
from tests.compare.measured import outputs, taps

EXACT = np.random.default_rng(0).normal(size=(2, 40, 6, 6))
FLOAT32 = FloatRule("float32", LOCAL_SQNR_DB)


def noisy(decibels, seed):
    return EXACT + np.random.default_rng(seed).normal(0, 10 ** (-decibels / 20), EXACT.shape)


def passes(actual, eager, exact=EXACT, rule=FLOAT32):
    score = score_by_float64(actual, eager, Recomputed(exact, []), rule)
    return bool(score and score.passed)


@pytest.mark.parametrize(
    ("dtype", "runtime", "eager", "limit", "passed"),
    [
        ("float32", 43, 95, None, False),
        ("float32", 85, 95, None, True),
        ("float32", 85, 140, None, False),
        ("float32", 60, 70, None, True),
        ("float32", 55, 70, None, False),
        ("float32", 60, 70, 80, True),  # a looser limit of the user's takes nothing away
        ("float32", 60, 70, 100, False),
        ("float16", 74, 33, None, True),
        ("float16", 15, 33, None, False),
        ("float16", 45, 70, None, False),
    ],
)
def test_the_margin(dtype, runtime, eager, limit, passed):
    assert passes(noisy(runtime, 1), noisy(eager, 2), rule=FloatRule(dtype, LOCAL_SQNR_DB, limit)) is passed


def test_the_margin_is_not_for_one_channel_to_use_up():
    actual = EXACT.copy()
    actual[:, 7] = noisy(45, 1)[:, 7]
    assert FLOAT32.score(difference(actual, EXACT)).sqnr_db > 60
    assert not passes(actual, noisy(70, 2))


def test_a_channel_that_eager_gets_wrong_too_is_no_fault():
    actual, eager = EXACT.copy(), EXACT.copy()
    actual[:, 7], eager[:, 7] = noisy(45, 1)[:, 7], noisy(45, 2)[:, 7]
    assert passes(actual, eager)


@pytest.mark.parametrize(
    ("actual", "eager", "passed"),
    [(np.inf, np.inf, True), (9, np.inf, True), (1, np.inf, False), (np.nan, 9, False)],
)
def test_where_eager_overflows_the_runtime_has_that_or_the_true_value(actual, eager, passed):
    tensors = noisy(70, 1), noisy(70, 2), EXACT.copy()
    for tensor, value in zip(tensors, (actual, eager, 9), strict=True):
        tensor[0, 0, 0, 0] = value
    assert passes(*tensors) is passed


def judged(function, actual, *inputs, program=None):
    program = program or torch.export.export(Calling(function), inputs)
    recomputed = recomputed_outputs(program, [inputs], sequence=False)
    return compare_floats("", actual, function(*inputs), FLOAT32, lambda: recomputed(0, 0)).score.passed


def test_one_sum_that_cancels_may_be_added_up_in_order():
    lots, program = torch.Generator().manual_seed(0), None
    for _ in range(200):
        row, weight = torch.randn(2, 1, 768, generator=lots)
        row -= 0.9999 * (row @ weight.T) * weight / weight.square().sum()
        in_order = torch.from_numpy((row * weight).numpy().cumsum(dtype=np.float32)[-1:])[None]
        program = program or torch.export.export(Calling(functional.linear), (row, weight))
        assert judged(functional.linear, in_order, row, weight, program=program)
        assert not judged(functional.linear, in_order + 0.01, row, weight, program=program)


def test_an_operator_that_rounds_nothing_gets_no_allowance():
    halves = torch.arange(64) + 0.5
    assert not judged(torch.round, halves + 0.5, halves)


@pytest.mark.parametrize(
    ("score", "offer"),
    [
        (FLOAT32.score(difference(noisy(74.5, 1), EXACT)), "local_sqnr_db: 74"),
        (FLOAT32.score(difference(noisy(43, 1), EXACT)), None),
        (Score(95, 90, flaw=Flaw("", 30, 84, "dB", 36), tolerable_db=70), None),
        (Score(45.5, 50), "local_sqnr_db: 45"),
        (Score(25, 50), None),
        (Score(40, steps=3, limit_steps=1), "local_steps: 3"),
        (Score(40, steps=30, limit_steps=1), None),
    ],
)
def test_no_tolerance_is_offered_that_would_hide_a_gross_fault(score, offer):
    (finding,) = judge_numbers(outputs(), [replace(taps(0)[0], local=Comparison("a", score))])
    assert f"`{offer}` would have passed" in finding.message if offer else "would have" not in finding.message
