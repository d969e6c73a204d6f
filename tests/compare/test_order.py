import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from etdrift.compare.limits import Score
from etdrift.compare.metrics import difference
from etdrift.compare.pairing import find_misplaced, put_back


def misplaced(actual, expected):
    return find_misplaced(
        len(expected), lambda held, wanted: Score(difference(actual[held], expected[wanted]).sqnr_db(), 80)
    )


def tensors(count):
    return list(np.random.default_rng(count).normal(size=(count, 16)))


@given(st.integers(2, 7).flatmap(lambda count: st.permutations(range(count))))
def test_any_permutation_is_found_and_undone(order):
    expected = tensors(len(order))
    actual = [expected[home] * (1 + 1e-6) for home in order]
    holds = misplaced(actual, expected)
    assert holds == {position: home for position, home in enumerate(order) if position != home}
    assert all(np.allclose(value, expected[home]) for home, value in put_back(actual, holds).items())


@given(st.lists(st.integers(0, 4), min_size=5, max_size=5))
def test_duplicates_are_found_and_what_they_overwrote_stays_missing(sources):
    expected = tensors(5)
    actual = [expected[source] for source in sources]
    assert put_back(actual, misplaced(actual, expected)).keys() == set(sources)


def test_a_wrong_output_is_not_explained_as_another():
    first, second, noise = tensors(3)
    assert misplaced([noise, second], [first, second]) == {}


def test_outputs_that_are_nearly_alike_are_not_taken_for_a_swap():
    base, noise = tensors(2)
    expected = [base, base + 4e-5 * noise]
    assert misplaced([base + 1.1e-4 * noise, expected[1]], expected) == {}
