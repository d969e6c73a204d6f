"""Faults that fit a whole tensor's limit, beside the rounding that they must not be taken for."""

import numpy as np
import pytest

from etdrift.checks.layers import rounding
from etdrift.checks.layers.selection import harmless_subset
from etdrift.compare.diagnosis import diagnose
from etdrift.compare.limits import LOCAL_SQNR_DB, Conditioning, FloatRule
from etdrift.compare.metrics import Span, difference
from etdrift.compare.slices import worst_part

SHAPES = [(1,), (3,), (1, 10), (2, 3, 5), (1, 16, 8, 8)]
IMAGE = np.random.default_rng(0).normal(size=(1, 600, 6, 6))
CHANNEL, ROW = np.arange(600)[:, None, None] == 599, np.arange(6)[:, None] == 5


def rounding_flaw(actual, unrounded, tally=None):
    tally = tally or rounding.RoundingTally()
    tally.add(actual, np.rint(unrounded))
    return tally.judge(actual, unrounded, rounding.tie_width("int8", {"conv2d"}))


@pytest.mark.parametrize("shape", SHAPES)
def test_right_kernels_raise_no_alarm_at_any_size(shape):
    draws = np.random.default_rng(1)
    for _ in range(200):
        exact = draws.normal(0, 30, shape)
        assert not rounding_flaw(np.rint(exact + draws.normal(0, 0.005, shape)), exact)
        averages = draws.integers(-400, 400, shape) / 4  # a quarter of them are ties, and all go up
        assert not rounding_flaw(np.floor(averages + 0.5), averages)


@pytest.mark.parametrize(
    ("kernel", "words"),
    [
        (np.floor, " 0 are too high"),
        (np.trunc, "of its values are not the nearest step"),
        (lambda values: np.rint(values) + 1, "21,600 are too high"),
        (lambda values: np.rint(values + 0.25), "and 0 too low"),
        (lambda values: np.rint(values) + CHANNEL, "in channel 599"),
        (lambda values: np.where(ROW, np.ceil(values), np.rint(values)), "in the slice [:, :, 5, :]"),
    ],
)
def test_an_error_within_one_step_is_found(kernel, words):
    assert words in rounding_flaw(kernel(30 * IMAGE), 30 * IMAGE).text


def test_small_tensors_add_up_over_samples():
    tally = rounding.RoundingTally()
    flaws = [rounding_flaw(np.array([5.0]), np.array([4.1]), tally) for _ in range(3)]
    assert [bool(each) for each in flaws] == [False, False, True]


@pytest.mark.parametrize(
    ("dtype", "ops", "table_error", "limit"),
    [
        ("int8", {"reciprocal"}, 0, 1),
        ("int16", {"conv2d", "relu"}, 0, 4),
        ("int16", {"reciprocal"}, 6.6, 11),
        ("int16", {"reciprocal"}, float("inf"), 64),
        ("int16", {"upsample_bilinear2d"}, 0, 64),
    ],
)
def test_step_limits_go_by_operator(dtype, ops, table_error, limit):
    assert rounding.step_limit(dtype, ops, table_error) == limit


@pytest.mark.parametrize(("shift", "found"), [(0, False), (1, True)])
def test_a_stretch_may_round_otherwise_and_not_shift(shift, found):
    draws = np.random.default_rng(2)
    expected, actual, *redone = (
        np.rint(30 * IMAGE[:, :8] + draws.normal(0, 0.3, (1, 8, 6, 6))) for _ in range(6)
    )
    assert bool(rounding.stretch_bias(actual + shift, expected, redone)) is found


def slice_flaw(actual, expected, slack=0.0):
    error = difference(actual, expected)
    rule = FloatRule("float16", LOCAL_SQNR_DB, None, Conditioning(slack=slack))
    score = rule.score(error)
    assert score.passed
    return worst_part(actual, expected, error, score, rule)


@pytest.mark.parametrize("shape", SHAPES)
def test_float_rounding_raises_no_alarm_even_around_outliers(shape):
    draws = np.random.default_rng(3)
    for _ in range(100):
        exact = draws.normal(size=shape) * draws.lognormal(0, 2, shape[-1])
        assert not slice_flaw(exact * (1 + draws.normal(0, 7e-4, shape)), exact)


def test_one_wrong_channel_or_value_is_found_and_placed():
    assert slice_flaw(IMAGE + 0.02 * CHANNEL, IMAGE).text.startswith("channel 599")
    one = np.zeros(IMAGE.shape)
    one[0, 7, 1, 2] = 0.055 * max(1, abs(IMAGE[0, 7, 1, 2]))
    assert slice_flaw(IMAGE + one, IMAGE).text.startswith("the value at [0, 7, 1, 2]")


def test_ties_of_dynamic_quantization_may_all_lie_in_one_slice():
    assert not slice_flaw(IMAGE + 0.02 * CHANNEL, IMAGE, slack=0.02 / 600**0.5)


@pytest.mark.parametrize(
    ("actual", "expected", "words"),
    [
        (IMAGE, IMAGE.clip(0, 6), "a clamp was lost"),
        (IMAGE.clip(-1, 1), IMAGE, "it saturates"),
        (IMAGE + CHANNEL, IMAGE, "only channel 599"),
        (np.array([1, 88.78]), np.array([1, np.nan]), "at [1], is 88.78 and should be nan"),
    ],
)
def test_descriptions(actual, expected, words):
    assert words in diagnose(actual, expected)


def test_a_tensor_that_was_overwritten_is_neither_saturated_nor_scaled():
    assert diagnose(np.random.default_rng(4).normal(0, 1e-3, IMAGE.shape), IMAGE) is None


@pytest.mark.parametrize(
    ("samples", "constant", "nothing_finite"),
    [
        ([[1, 2]], False, False),
        ([[3]], False, False),
        ([[3], [4]], False, False),
        ([[0]], True, False),
        ([[3, 3], [3, 3]], True, False),
        ([[np.nan, np.inf]], False, True),
        ([[]], False, False),
    ],
)
def test_a_reference_may_give_nothing_to_look_at(samples, constant, nothing_finite):
    span = Span()
    for sample in samples:
        span.add(np.array(sample, float))
    assert (span.constant, span.nothing_finite) == (constant, nothing_finite)


@pytest.mark.parametrize("harmful", [{0}, {37}, {5, 90}])
def test_the_search_keeps_every_tap_but_those_that_change_the_outputs(harmful):
    assert set(harmless_subset(range(100), harmful.isdisjoint, 600)) == set(range(100)) - harmful
