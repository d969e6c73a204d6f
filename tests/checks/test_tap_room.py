"""A board whose memory pools hold only so many taps."""

from types import SimpleNamespace

import pytest

from etdrift.checks.layers import matcher as matching
from etdrift.errors import ProgramError


def matched(monkeypatch, sizes, room):
    """Each tap's layer, with the reason if it was not compared."""

    def match_group(self, group, *_):
        if sum(tap.nbytes for tap in group) > room:
            raise ProgramError("the scratch pool is exhausted", "pool_exhausted")
        return [
            SimpleNamespace(failed=False, row=SimpleNamespace(layer=tap.layer, reason=None)) for tap in group
        ]

    monkeypatch.setattr(matching, "isolated", lambda function: function())
    monkeypatch.setattr(matching.LayerMatcher, "_match_group", match_group)
    matcher = object.__new__(matching.LayerMatcher)
    matcher.executable = SimpleNamespace(runner=SimpleNamespace(tap_room_bytes=None))
    matcher.method, matcher.case = SimpleNamespace(name="forward"), SimpleNamespace(tap_budget_bytes=2**20)
    matcher.taps = [
        SimpleNamespace(
            layer=layer, op="add", position=0, occurrence=0, nbytes=size, outputs=[0] * (layer == "out")
        )
        for layer, size in sizes.items()
    ]
    return [(each.row.layer, each.row.reason) for each in matcher._match_all()]


def test_taps_are_halved_until_they_fit_and_keep_their_order(monkeypatch):
    assert matched(monkeypatch, {"a": 6, "b": 6, "huge": 11, "c": 3, "out": 1}, room=10) == [
        ("a", None),
        ("b", None),
        ("huge", "the runner has no room for it"),
        ("c", None),
        ("out", None),
    ]


def test_no_room_for_the_real_outputs_is_an_error(monkeypatch):
    with pytest.raises(ProgramError, match="exhausted"):
        matched(monkeypatch, {"out": 11}, room=10)
