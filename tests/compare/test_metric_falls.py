"""The default limits on a metric: a real fall fails, and noise on few samples does not."""

import math
import random
from dataclasses import replace

import pytest

from etdrift.case import DriftLimits, Limits
from etdrift.checks.limits.spec import judge_metric
from etdrift.compare.limits import allowed_drift
from etdrift.errors import UserError
from etdrift.history.storage.store import Store
from etdrift.results import Figures
from etdrift.suite.loading import load_suite
from tests.history.nights import case, record_run, result
from tests.support import write_suite

# Name, samples, chance, the score before and after; and whether that fails from eager, and between runs.
FALLS = [
    ("top1", 20, None, 0.95, 0.10, True, True),
    ("top1", 4, None, 1.0, 0.0, True, True),
    ("top1", 4, None, 1.0, 0.5, False, False),
    ("top1", 1, None, 1.0, 0.0, False, False),
    ("top1", 20, None, 0.95, 0.85, False, False),
    ("top1", 100, None, 0.95, 0.80, True, True),
    ("top1", 50_000, None, 0.76, 0.75, False, False),
    ("top1", 50_000, None, 0.76, 0.73, False, True),
    ("top1", 20, None, 0.10, 0.95, False, False),
    ("percent", 20, 10.0, 95.0, 10.0, True, True),
    ("percent", 20, 10.0, 95.0, 85.0, False, False),
    ("tiny", 20, None, 0.0095, 0.001, True, True),
    ("negated_error", 20, -2.0, -1e-12, -1e-4, False, False),
    ("negated_error", 20, -2.0, -1e-12, -1.5, True, True),
    ("loss", 20, 2.0, 0.5, 0.01, False, False),
    ("psnr", 20, 0.0, math.inf, 40.0, False, False),
    ("f1", 20, 0.1, 0.9, math.nan, True, True),
]


def figures(name, samples, chance, eager, runtime):
    names = ("metric_name", "metric_samples", "metric_chance", "metric_eager", "metric_runtime")
    return dict(zip(names, (name, samples, chance, eager, runtime), strict=True))


@pytest.mark.parametrize("fall", FALLS)
def test_from_eager_to_the_runtime(fall):
    found = judge_metric(Limits(), Figures(**figures(*fall[:5])))
    assert [each.code for each in found] == (["metric_drop"] if fall[5] else [])


@pytest.mark.parametrize("weights", ["a", "retrained"])
def test_between_runs(tmp_path, weights):
    store = Store.create(tmp_path)
    for at, given in ((3, "a"), (4, weights)):
        scores = [result(weights=given, **figures(*each[:3], each[at], each[at])) for each in FALLS]
        summary = record_run(store, [(case(str(index)), each) for index, each in enumerate(scores)])
    assert [bool(each.regressions) for each in summary.cases] == [each[6] for each in FALLS]


@pytest.mark.parametrize("limits", [Limits(metric_drop=None), Limits(metric_drop=0.9), Limits(metric=0.05)])
def test_a_limit_of_the_users_takes_the_defaults_place(limits):
    assert list(judge_metric(limits, Figures(**figures(*FALLS[0][:5])))) == []


@pytest.mark.parametrize("samples", [3, 10, 30, 300])
@pytest.mark.parametrize("accuracy", [0.5, 0.9])
def test_two_equally_good_models_seldom_trip_it(samples, accuracy):
    draw = random.Random(0).random

    def trained():
        score = sum(draw() < accuracy for _ in range(samples)) / samples
        return Figures(metric_name="top1", metric_samples=samples, metric_runtime=score)

    pairs = [(trained(), trained()) for _ in range(1000)]
    assert sum(a.metric_runtime - b.metric_runtime > allowed_drift(a, b) for a, b in pairs) <= 25


@pytest.mark.parametrize(("written", "read"), [("auto", "auto"), (None, None), (0.02, 0.02)])
def test_the_suite_sets_both(tmp_path, written, read):
    model = {"source": "zoo:gated_ffn", "limits": {"metric_drop": written}, "drift": {"metric": written}}
    (only,) = load_suite(
        write_suite(tmp_path, models=[model], targets="portable", drift={"metric": 1})
    ).cases()
    assert (only.limits, only.drift) == (Limits(metric_drop=read), replace(DriftLimits(), metric=read))


@pytest.mark.parametrize("written", [-1, "much", math.inf])
def test_a_bad_limit_has_one_message(tmp_path, written):
    suite = write_suite(tmp_path, models=["zoo:gated_ffn"], targets="portable", drift={"metric": written})
    with pytest.raises(UserError, match=r"^[^\n]*metric: must be[^\n]*$"):
        load_suite(suite)
