from dataclasses import replace

import pytest

from etdrift.case import Limits
from etdrift.checks.layers.spec import with_added_noise
from etdrift.checks.limits import spec as limits_check
from etdrift.results import Figures, GenerationRow
from tests.compare.measured import BUILT, outputs, taps

VELA = replace(BUILT, sram_bytes=500, npu_cycles_estimated=100)
SCORED = Figures(metric_name="top1", metric_eager=0.91, metric_runtime=0.90)


def judged(limits, built=VELA, cycles=None, measured=None, figures=SCORED):
    limits = Limits(**limits)
    return [
        *limits_check.judge_size(limits, built),
        *limits_check.judge_cycles(limits, built, cycles),
        *limits_check.judge_loss(limits, (measured or outputs()).rows),
        *limits_check.judge_metric(limits, figures),
    ]


@pytest.mark.parametrize(
    ("name", "met", "missed", "value"),
    [
        ("pte_bytes", 1000, 999, 1000),
        ("cpu_ops", 2, 1, 2),
        ("sram_bytes", 500, 499, 500),
        ("npu_cycles", 100, 99, 100),
        ("float_sqnr_db", 30, 30.1, 30),
        ("metric", 0.9, 0.901, 0.9),
        ("metric_drop", 0.01, 0.009, 0.01),
    ],
)
def test_a_limit_is_met_exactly_at_its_value(name, met, missed, value):
    assert judged({name: met}) == []
    (finding,) = judged({name: missed})
    assert (finding.kind, finding.code, finding.details.limit) == ("over_budget", name, missed)
    assert finding.details.value == pytest.approx(value)


@pytest.mark.parametrize("name", ["sram_bytes", "npu_cycles", "float_sqnr_db", "metric", "metric_drop"])
def test_a_limit_that_cannot_be_measured_is_an_error(name):
    (finding,) = judged({name: 1}, BUILT, measured=outputs(float_db=None), figures=Figures())
    assert (finding.kind, finding.code) == ("error", name)


def test_counted_cycles_win_over_the_estimate():
    assert judged({"npu_cycles": 50}, cycles=50) == []
    assert "on the NPU's counter" in judged({"npu_cycles": 100}, cycles=101)[0].message


def test_a_metric_of_nan_is_over_both_limits():
    figures = replace(SCORED, metric_runtime=float("nan"))
    assert len(judged({"metric": 0.5, "metric_drop": 0.5}, figures=figures)) == 2


def test_added_noise_is_what_a_layer_has_beyond_those_that_feed_it():
    added = [row.added_noise for row in with_added_noise(taps(40, 50, 30))]
    assert added == pytest.approx([1e-4, 0, 1e-3 - 1e-5])


@pytest.mark.parametrize(
    ("departures", "found"), [((None, None), []), ((None, 5), []), ((None, 4, 2), ["is 2 on prompt 2"])]
)
def test_a_text_that_never_departs_meets_any_limit_on_the_first_departure(departures, found):
    rows = [
        GenerationRow(prompt, "", 3 if at is None else 8, at, 0.1, 0.1, None, 1.0, 2.0, 2.0, "", "")
        for prompt, at in enumerate(departures)
    ]
    findings = list(limits_check.judge_generations(Limits(first_departure=5), rows))
    assert len(findings) == len(found)
    assert all(words in each.message for each, words in zip(findings, found, strict=True))
