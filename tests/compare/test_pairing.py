from itertools import permutations

from hypothesis import given
from hypothesis import strategies as st

from etdrift.compare.pairing import Form, assignment, pair

FORMS = st.builds(
    Form, st.sampled_from([(), (4,), (4, 8), (8, 4)]), st.sampled_from(["float32", "int8", "bool"])
)


def partners(recorded: list[Form], expected: list[Form]) -> list[int | None]:
    return [pairing.partner for pairing in pair(recorded, expected, [range(len(expected))] * len(recorded))]


def test_shape_then_dtype_decide() -> None:
    expected = [Form((4,), "float32"), Form((4,), "int8"), Form((None, 2), "float32")]
    assert partners([Form((9, 2), "float32"), Form((4,), "int8"), Form((4,), "float32")], expected) == [
        2,
        1,
        0,
    ]


def test_int8_pairs_with_float_when_nothing_else_fits() -> None:
    assert partners([Form((4,), "int8")], [Form((4,), "bool"), Form((4,), "float32")]) == [1]


def test_equal_forms_stay_ambiguous_and_cost_only_their_rows() -> None:
    forms = [Form((4,), "float32"), Form((4,), "float32"), Form((2,), "float32")]
    pairings = pair([*forms, Form((3,), "float32")], forms, [range(3)] * 4)
    assert [pairing.partner for pairing in pairings] == [None, None, 2, None]
    assert [pairing.ambiguous for pairing in pairings] == [True, True, False, False]


def test_a_known_partner_leaves_the_other_one() -> None:
    forms = [Form((4,), "float32")] * 2
    assert [pairing.partner for pairing in pair(forms, forms, [{0, 1}, {0}])] == [1, 0]


@given(st.lists(FORMS, max_size=6), st.data())
def test_a_partner_is_always_the_true_one(expected: list[Form], data: st.DataObject) -> None:
    truth = data.draw(st.permutations(range(len(expected))))
    allowed = [{true} | data.draw(st.sets(st.sampled_from(truth))) for true in truth]
    for true, pairing in zip(truth, pair([expected[true] for true in truth], expected, allowed), strict=True):
        assert true in pairing.candidates
        assert pairing.partner == true or (pairing.partner is None and expected.count(expected[true]) > 1)


@given(st.lists(FORMS, max_size=6), st.lists(FORMS, max_size=6))
def test_partners_fit_and_are_not_shared(recorded: list[Form], expected: list[Form]) -> None:
    found = [
        (form, index)
        for form, index in zip(recorded, partners(recorded, expected), strict=True)
        if index is not None
    ]
    assert all(form.fits(expected[index]) for form, index in found)
    assert len({index for _, index in found}) == len(found)


@given(st.lists(st.sets(st.integers(0, 3)), min_size=4, max_size=4))
def test_an_assignment_is_found_whenever_there_is_one(allowed: list[set[int]]) -> None:
    valid = [list(order) for order in permutations(range(4)) if all(map(set.__contains__, allowed, order))]
    assert assignment(allowed) in (valid or [None])
    if [0, 1, 2, 3] in valid:
        assert assignment(allowed) == [0, 1, 2, 3]
