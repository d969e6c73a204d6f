"""The search, on a model whose roundings add their noise until all their layers are raised."""

import math

import pytest

from etdrift.advice.adviser import aimed_higher
from etdrift.advice.search import Raised, Search
from etdrift.case import Quantization
from etdrift.compare.sensitivity import Effect, Goal, Quality, Site

WORK = {"a": 100, "b": 100, "c": 10_000, "d": 10, "e": 10}


def effect(layers, sqnr, part="activations"):
    return Effect(Site(layers[0], part, tuple(layers)), sqnr)


def found(effects, goal, has_int16=False, has_time=lambda: True):
    def meets(raised):
        wide = {"activations": raised.int16 | raised.skip, "weights": raised.skip}
        left = [each for each in effects if not wide[each.site.part].issuperset(each.site.layers)]
        return -10 * math.log10(sum(10 ** (-each.sqnr_db / 10) for each in left) + 1e-9) >= goal

    search = Search(effects, WORK, has_int16, has_time)
    enough = search.enough(meets, Raised())
    return enough and search.pruned(meets, enough, Raised())


@pytest.mark.parametrize(
    ("effects", "goal", "skip"),
    [
        ([effect("ab", 3), effect("bc", 40), effect("de", 45)], 30, "ab"),
        ([effect("a", 20), effect("d", 20), effect("c", 60)], 30, "ad"),
        ([effect("c", 23), effect("d", 25), effect("e", 25)], 22, "de"),
        ([effect("c", 5), effect("d", 40), effect("e", 40)], 30, "c"),
    ],
    ids=[
        "both sides of a tensor",
        "neither alone is enough",
        "two cheap for one dear",
        "no more than needed",
    ],
)
def test_the_cheapest_layers_that_meet_the_goal(effects, goal, skip):
    assert found(effects, goal) == Raised(skip=frozenset(skip))


def test_a_layer_that_is_paid_for_already_makes_its_other_tensor_cheap():
    search = Search([effect("cd", 0), effect("ce", 30), effect("a", 25)], WORK, False, lambda: True)
    assert search.enough(lambda raised: len(raised.skip) > 2, Raised()) == Raised(skip=frozenset("cde"))


def test_on_an_npu_only_weights_need_float():
    effects = [effect("ab", 3), effect("d", 10, "weights"), effect("e", 50, "weights")]
    assert found(effects, 30, has_int16=True) == Raised(frozenset("ab"), frozenset("d"))


def test_a_goal_out_of_reach_or_of_time_has_no_answer():
    effects = [effect("a", 10), effect("d", 10)]
    assert found(effects, 100) is None
    assert found(effects, 30, has_time=lambda: False) is None


def test_cheap_layers_can_be_spared_the_pruning():
    search, raised = Search([], WORK, False, lambda: True), Raised(skip=frozenset("acd"))
    assert search.pruned(lambda left: "a" in left.skip, raised, Raised(), 0.1) == Raised(skip=frozenset("ad"))


def test_the_users_own_layers_stay():
    options = Raised(frozenset("ab"), frozenset("b")).applied_to(Quantization(skip=("z*",)))
    assert (options.skip, options.int16) == (("z*", "b"), ("a",))


def test_after_a_near_miss_the_search_aims_past_the_goal():
    goal = Goal(12.0, 0.9)
    assert aimed_higher(goal, goal, Quality(11.5, 0.95)) == Goal(13.5, 0.9)
    assert aimed_higher(goal, goal, Quality(12.5, 0.95)) == aimed_higher(goal, goal, None) == goal
    agreeing = Goal(top1_agreement=0.9)
    assert aimed_higher(agreeing, agreeing, Quality(5, top1_agreement=0.5)) == Goal(top1_agreement=1.0)


def test_a_layer_with_many_weights_is_dear_in_float():
    search = Search([], WORK, False, lambda: True, {"a": 1, "b": 999})
    assert search.cost(Raised(skip=frozenset("b"))) > search.cost(Raised(skip=frozenset("c")))


@pytest.mark.parametrize("quality", [None, Quality(math.nan, 1), Quality(30), Quality(30, 0.89)])
def test_what_was_not_measured_meets_no_goal(quality):
    assert not Goal(12.0, 0.9).met_by(quality) and Goal(12.0, 0.9).met_by(Quality(math.inf, 0.9))
