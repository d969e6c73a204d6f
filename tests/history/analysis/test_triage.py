"""Each story is a model's nights. They share their runs, since a run costs far more than a case."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import pytest

from etdrift.case import Case, DriftLimits, Expected
from etdrift.findings import Finding, Kind
from etdrift.history.queries.summary import CaseSummary
from etdrift.history.storage.store import Store
from etdrift.results import CaseResult, IoRow
from etdrift.vocabulary import Check, Stage
from tests.history.nights import MISMATCH, NO_NETWORK, case, query, record_run, result, unloaded

BROKEN = Finding(Kind.ERROR, Stage.LOAD, "the factory raised", code="ValueError")
UNSTEADY = Finding(Kind.NONDETERMINISTIC_RUN, Stage.RUN, "two runs differ")
EXPECTING = case(expected=(Expected(Kind.MISMATCH, "an old kernel"),))
NO_LAYERS = replace(result(layers_matched=0), layers=())
SKIPPED = replace(result(runner=None), skip_reason="no FVP", stages_done=frozenset(Stage) - {Stage.RUN})


class Night(NamedTuple):
    result: CaseResult
    says: str
    case: Case = case()


def quantized(scale: float, weights: str = "a") -> CaseResult:
    return replace(result(weights=weights), io=(IoRow("forward", "input", "x", "int8", scale, 0),))


def shifted() -> CaseResult:
    """One more tap in front, which moves every position."""
    healthy = result()
    layers = (replace(healthy.layers[0], layer="extra"), *healthy.layers)
    return replace(healthy, layers=tuple(replace(each, position=n) for n, each in enumerate(layers)))


PASS = Night(result(), "pass")
FAILS = Night(result(MISMATCH), "fail, new mismatch")
STORIES: Mapping[str, Sequence[Night]] = {
    "healthy": [PASS, PASS, PASS],
    "known by identity, not text": [
        FAILS,
        Night(result(replace(MISMATCH, message="other words")), "fail, known mismatch"),
        Night(result(release="1.7.0"), "pass, fixed mismatch"),
        Night(result(MISMATCH, release="1.8.0"), "fail, new mismatch"),
    ],
    "comes and goes": [
        FAILS,
        Night(result(), "pass, fixed mismatch"),
        PASS,
        Night(result(MISMATCH), "fail, flaky mismatch"),
    ],
    "second try passed": [
        Night(replace(result(MISMATCH), flaky=frozenset({MISMATCH.key})), "fail, flaky mismatch")
    ],
    "not fixed by not looking": [
        FAILS,
        Night(unloaded(BROKEN), "error, new error"),
        Night(NO_LAYERS, "pass, fixed error", case(checks=frozenset({Check.OUTPUTS}))),
        Night(SKIPPED, "skipped"),
        Night(result(MISMATCH), "fail, known mismatch"),
    ],
    "machine fault": [PASS, *[Night(unloaded(NO_NETWORK), "error, machine error")] * 2, PASS],
    "expected": [
        Night(result(MISMATCH), "fail, expected mismatch", EXPECTING),
        Night(result(release="1.7.0"), "pass, fixed mismatch, expected passes", EXPECTING),
    ],
    "no reason given": [Night(unloaded(), "error, new error")],
    "creep": [
        PASS,
        Night(result(db=38.8), "pass, notice drift"),
        Night(result(db=37.6), "pass, notice drift"),
        Night(result(db=36.4), "fail, new drift"),
        Night(result(db=36.4), "fail, known drift"),
    ],
    "a gain that is lost stays lost": [
        PASS,
        Night(result(db=50), "pass, notice drift"),
        Night(result(db=42), "fail, new drift"),
        Night(result(db=42), "fail, known drift"),
        Night(result(db=49), "pass, notice drift, fixed drift"),
    ],
    "above the noise floor": [
        Night(result(db=float("inf")), "pass"),
        Night(result(db=120), "pass, notice drift"),
        Night(result(db=70), "fail, new drift"),
    ],
    "drift across a broken night": [
        PASS,
        Night(unloaded(BROKEN), "error, new error"),
        Night(result(db=30), "fail, new drift, fixed error"),
    ],
    "edited and undone": [
        PASS,
        Night(
            result(db=20, weights="b", cpu_ops=3),
            "pass, changed weights; accuracy against eager 40.0 -> 20.0 dB",
        ),
        Night(result(db=30), "fail, new drift"),
    ],
    "falls back": [PASS, Night(result(cpu_ops=2), "fail, new delegation_loss")],
    "falls back within its limit": [
        PASS,
        Night(result(cpu_ops=2), "pass, notice delegation_loss", case(drift=DriftLimits(cpu_ops=2))),
    ],
    "no delegate to lose": [Night(result(cpu_ops=n, delegated_ops=0), "pass") for n in (4, 5)],
    "grows": [
        PASS,
        Night(result(pte_bytes=10_400), "pass, notice cost_increase"),
        Night(result(pte_bytes=10_400), "pass"),
        Night(result(pte_bytes=10_800), "fail, new cost_increase"),
    ],
    "slower": [Night(result(latency_ms=ms), "pass") for ms in (1.0, 9.0)],
    "metric": [
        Night(result(metric_name="top1", metric_runtime=0.91), "pass"),
        Night(
            result(metric_name="top1", metric_runtime=0.90),
            "pass, notice drift",
            case(drift=DriftLimits(metric=0.01)),
        ),
        Night(
            result(metric_name="top1", metric_runtime=0.89),
            "fail, new drift",
            case(drift=DriftLimits(metric=0.01)),
        ),
    ],
    "never repeats": [
        Night(result(UNSTEADY), "fail, new nondeterministic_run"),
        Night(result(UNSTEADY, db=40.1), "fail, known nondeterministic_run"),
    ],
    "scales": [
        Night(quantized(0.5), "pass"),
        Night(quantized(0.25, weights="b"), "pass, notice drift, changed weights"),
        Night(quantized(0.25, weights="b"), "pass"),
    ],
    "one more tap": [PASS, Night(shifted(), "pass")],
    "upgrade": [PASS, Night(result(db=30, release="1.7.0"), "fail, new drift")],
}


def said(summary: CaseSummary) -> str:
    words = [summary.status.value]
    words += [f"{each.triage or 'machine'} {each.kind}" for each in summary.failures]
    words += [f"notice {each.kind}" for each in summary.notices]
    words += [f"fixed {each.finding.kind}" for each in summary.fixes]
    words += ["expected passes" for _ in summary.row.expected_passing]
    return ", ".join(words + [each for each in [summary.row.new_series] if each and each != "first run"])


class Told(NamedTuple):
    store: Store
    nights: Mapping[str, list[CaseSummary]]


@pytest.fixture(scope="module")
def told(tmp_path_factory: pytest.TempPathFactory) -> Told:
    store = Store.create(tmp_path_factory.mktemp("stories"))
    nights: dict[str, list[CaseSummary]] = {name: [] for name in STORIES}
    for index in range(max(map(len, STORIES.values()))):
        tonight = {name: story[index] for name, story in STORIES.items() if index < len(story)}
        results = [
            (replace(each.case, model=case(name).model), each.result) for name, each in tonight.items()
        ]
        for summary in record_run(store, results).cases:
            nights[summary.key.model].append(summary)
    return Told(store, nights)


@pytest.mark.parametrize("name", STORIES)
def test_story(told: Told, name: str) -> None:
    assert [said(each) for each in told.nights[name]] == [night.says for night in STORIES[name]]


def test_drift_names_its_layer_and_its_cause(told: Told) -> None:
    before, after = told.nights["upgrade"]
    cause = "executorch 1.6.0 -> 1.7.0; the build first differs at quantize"
    rows = query(
        told.store, "SELECT previous_run_id, layer, delta_db, cause FROM drift WHERE model = 'upgrade'"
    )
    assert rows == [(before.owner.run_id, "blocks.0.act", -10.0, cause)]
    assert after.failures[0].layer == "blocks.0.act"


def test_a_known_failure_keeps_its_first_night(told: Told) -> None:
    nights = told.nights["not fixed by not looking"]
    assert nights[-1].failures[0].since_run_id == nights[0].owner.run_id


def test_messages_name_what_moved(told: Told) -> None:
    assert "aten.gelu (+2)" in told.nights["falls back"][1].failures[0].message
    assert "input x: scale 0.5 -> 0.25" in told.nights["scales"][1].notices[0].message
    assert "the baseline" in told.nights["creep"][3].failures[0].message


def test_views_agree_with_the_stories(told: Told) -> None:
    still_open = {model for (model,) in query(told.store, "SELECT model FROM open_failures")}
    assert still_open == {name for name, story in STORIES.items() if not story[-1].says.startswith("pass")}
    steadiness = "SELECT runs, distinct_outputs, flaky_rate FROM determinism WHERE model = 'comes and goes'"
    assert query(told.store, steadiness) == [(4, 1, 0.25)]
    assert query(told.store, "FROM drift WHERE model IN ('healthy', 'never repeats', 'slower')") == []
