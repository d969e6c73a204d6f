import math

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from etdrift.compare.metrics import difference, top_agreement

ANY_FLOATS = arrays(np.float32, st.integers(0, 20), elements=st.floats(width=32))
ORDINARY = arrays(np.float64, st.integers(1, 20), elements=st.floats(-1e6, 1e6))
SPECIAL = [np.nan, np.inf, -np.inf, np.finfo(np.float32).min]


@given(ANY_FLOATS)
def test_a_tensor_equals_itself_whatever_it_holds(values):
    error = difference(values, values.copy())
    assert (error.sqnr_db(), error.max_abs_err) == (math.inf, 0)


@given(ANY_FLOATS, st.data())
def test_a_figure_is_never_nan(expected, data):
    actual = data.draw(arrays(np.float32, expected.shape, elements=st.floats(width=32)))
    error = difference(actual, expected)
    assert not math.isnan(error.sqnr_db()) and not math.isnan(error.max_abs_err)


@given(ORDINARY, st.integers(1, 6), st.integers(-60, 60))
def test_a_relative_error_gives_its_decibels_at_any_scale(values, digits, exponent):
    assume(np.abs(values).max() > 1e-6)
    expected = values * 2.0**exponent
    assert difference(expected * (1 + 10.0**-digits), expected).sqnr_db() == pytest.approx(
        20 * digits, abs=1e-3
    )


@given(ORDINARY, st.sampled_from(SPECIAL))
def test_a_mask_hides_no_error_beside_it(values, mask):
    plain = difference(values + 1, values)
    masked = difference(np.append(values + 1, mask), np.append(values, mask))
    assert masked == plain


@given(ORDINARY, st.sampled_from(SPECIAL))
def test_a_special_value_on_one_side_is_a_total_error(values, special):
    ordinary, odd = np.append(values, 1.0), np.append(values, special)
    assert difference(ordinary, odd).sqnr_db() == -math.inf
    assert difference(odd, ordinary).sqnr_db() < -100


def test_large_integers_that_are_equal_as_doubles_still_differ():
    assert difference(np.array([2**60 + 1]), np.array([2**60])).sqnr_db() < math.inf


def test_shapes_are_never_broadcast():
    with pytest.raises(ValueError, match="shape"):
        difference(np.ones((1, 3)), np.ones((3, 3)))


@pytest.mark.parametrize(
    ("actual", "top1", "top2"),
    [([1, 2, 3], 1, 1), ([1, 3, 2], 0, 1), ([3, 2, 1], 0, 0), ([0, 0, 0], 0, 0), ([0, 0, np.nan], 0, 0)],
)
def test_agreement_asks_where_the_best_class_ranks(actual, top1, top2):
    pair = np.array([actual], dtype=float), np.array([[1.0, 2, 3]])
    assert (top_agreement(*pair, 1), top_agreement(*pair, 2)) == (top1, top2)
