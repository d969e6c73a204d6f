"""Each story is a model's nights. They share their runs, since a run costs far more than a case."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import pytest

from etdrift.case import Case, DriftLimits, Expected, Limits
from etdrift.findings import NO_DELEGATE, Finding, Kind, failing, unchecked
from etdrift.history.analysis import changes
from etdrift.history.queries.summary import CaseSummary
from etdrift.history.recording import begin_run
from etdrift.history.storage.store import Store
from etdrift.report.wording import headline, tally, verdict
from etdrift.results import CaseResult, IoRow
from etdrift.vocabulary import Check, CheckName, FailOn, Stage
from tests.history.nights import (
    MISMATCH,
    NO_NETWORK,
    case,
    night,
    query,
    record_run,
    request,
    result,
    unloaded,
)

BROKEN = Finding(Kind.ERROR, Stage.LOAD, "the factory raised", code="ValueError")
UNSTEADY = Finding(Kind.NONDETERMINISTIC_RUN, Stage.RUN, "two runs differ")
EXPECTING = case(expected=(Expected(Kind.MISMATCH, "an old kernel"),))
NO_LAYERS = replace(result(layers_matched=0), layers=())
SKIPPED = replace(
    result(runner=None), skip_reason="no FVP", stages_done=frozenset(Stage) - {Stage.RUN}, checks_done={}
)
UNTAPPED = unchecked(CheckName.LAYERS, "layers", "the tapped build crashed")
IDLE = unchecked(CheckName.DELEGATION, NO_DELEGATE, "nothing was delegated", Stage.PARTITION)
WRONG_OUTPUTS = Finding(Kind.MISMATCH, Stage.RUN, "the output is wrong")
OTHER_BYTES = Finding(Kind.NONDETERMINISTIC_BUILD, Stage.PARTITION, "two builds differ")
OVERFLOW = Finding(Kind.BUFFER_OVERFLOW, Stage.LOWER, "the plan is unsound", code="overlap")
TOO_LARGE = Finding(Kind.OVER_BUDGET, Stage.LOWER, "too large", code="pte_bytes")
OUTPUTS_ONLY = case(checks=frozenset({Check.OUTPUTS}))
BUDGET = case(limits=Limits(pte_bytes=1, cpu_ops=9))


class Night(NamedTuple):
    result: CaseResult
    says: str
    case: Case = case()


def quantized(scale: float, weights: str = "a") -> CaseResult:
    return replace(result(weights=weights), io=(IoRow("forward", "input", "x", "int8", scale, 0),))


def untapped(*findings: Finding) -> CaseResult:
    return replace(NO_LAYERS, findings=findings)


def limited(*findings: Finding) -> CaseResult:
    measured = result(*findings)
    return replace(measured, checks_done={**measured.checks_done, CheckName.LIMITS: None})


def wrong_by(decibels: float) -> CaseResult:
    return result(MISMATCH.with_details(value=decibels, unit="dB"))


def with_pass(measured: CaseResult, digest: str) -> CaseResult:
    return replace(measured, causes={"pass passes.py:fold": digest})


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
        Night(replace(result(MISMATCH), flaky=frozenset({MISMATCH.key})), "fail, new mismatch"),
        Night(result(MISMATCH), "fail, flaky mismatch"),
    ],
    "a check is lost": [
        PASS,
        Night(untapped(UNTAPPED), "fail, new unchecked"),
        Night(untapped(UNTAPPED), "fail, known unchecked"),
        Night(result(), "pass, fixed unchecked"),
    ],
    "a check breaks off": [
        Night(untapped(failing(UNTAPPED)), "fail, new unchecked"),
        Night(untapped(failing(UNTAPPED)), "fail, known unchecked"),
        Night(NO_LAYERS, "pass", OUTPUTS_ONLY),
    ],
    "a lost check breaks off": [
        PASS,
        Night(untapped(UNTAPPED), "fail, new unchecked"),
        Night(untapped(failing(UNTAPPED)), "fail, known unchecked"),
        Night(result(), "pass, fixed unchecked"),
    ],
    "an idle target is allowed": [
        Night(result(failing(IDLE)), "fail, new unchecked"),
        Night(result(IDLE), "pass, notice unchecked", case(allow_idle_target=True)),
    ],
    "a check that never ran": [Night(untapped(UNTAPPED), "pass, notice unchecked")] * 2,
    "a check is switched off": [PASS, Night(NO_LAYERS, "pass", OUTPUTS_ONLY), PASS],
    "newly skipped": [
        PASS,
        Night(SKIPPED, "skipped, new unchecked"),
        Night(SKIPPED, "skipped, known unchecked"),
        Night(result(), "pass, runs again"),
    ],
    "a stream that faults loses no check": [
        PASS,
        Night(replace(result(OVERFLOW, runner=None), checks_done={}), "fail, new buffer_overflow"),
    ],
    "the tosa alone does not clear vela": [
        Night(result(MISMATCH.with_details(fault_of="vela")), "fail, new mismatch"),
        Night(result(), "pass, open mismatch"),
    ],
    "always skipped": [Night(SKIPPED, "skipped")] * 2,
    "a limit is removed": [
        Night(limited(TOO_LARGE), "fail, new over_budget", BUDGET),
        Night(limited(), "pass, open over_budget", case(limits=Limits(cpu_ops=9))),
        Night(limited(), "pass, fixed over_budget", BUDGET),
    ],
    "checks are switched off": [
        Night(result(OVERFLOW, OTHER_BYTES), "fail, new buffer_overflow, new nondeterministic_build"),
        Night(result(), "pass, open buffer_overflow, open nondeterministic_build", OUTPUTS_ONLY),
    ],
    "drift is switched off": [
        PASS,
        Night(result(db=30), "fail, new drift"),
        Night(result(db=30), "pass, open drift", case(drift=DriftLimits(sqnr_db=None))),
    ],
    "a wrong layer loses its name": [
        FAILS,
        Night(untapped(WRONG_OUTPUTS), "fail, known mismatch, open mismatch", OUTPUTS_ONLY),
        Night(result(), "pass, fixed mismatch"),
    ],
    "wrong outputs get a layer": [
        Night(untapped(WRONG_OUTPUTS), "fail, new mismatch", OUTPUTS_ONLY),
        Night(result(MISMATCH), "fail, known mismatch"),
    ],
    "the tosa was wrong all along": [
        FAILS,
        Night(result(replace(MISMATCH, stage=Stage.LOWER, code="tosa")), "fail, known mismatch"),
    ],
    "known drift gets worse": [
        PASS,
        Night(result(db=36), "fail, new drift"),
        Night(result(db=34), "fail, known drift"),
        Night(result(db=32), "fail, new drift"),
        Night(result(db=32), "fail, known drift"),
    ],
    "a known cost gets worse": [
        PASS,
        Night(result(pte_bytes=10_600), "fail, new cost_increase"),
        Night(result(pte_bytes=40_000), "fail, new cost_increase"),
    ],
    "a wrong layer gets worse": [
        Night(wrong_by(74), "fail, new mismatch"),
        Night(wrong_by(73), "fail, known mismatch"),
        Night(wrong_by(5), "fail, new mismatch"),
    ],
    "a build differs by chance": [
        Night(result(OTHER_BYTES), "fail, new nondeterministic_build"),
        Night(result(release="1.7.0"), "pass, open nondeterministic_build"),
        Night(result(OTHER_BYTES, release="1.8.0"), "fail, flaky nondeterministic_build"),
        Night(result(release="1.8.0"), "pass, open nondeterministic_build"),
        Night(result(OTHER_BYTES, release="1.9.0"), "fail, flaky nondeterministic_build"),
    ],
    "an edit makes builds agree": [
        Night(with_pass(result(OTHER_BYTES), "a"), "fail, new nondeterministic_build"),
        Night(with_pass(result(), "b"), "pass, fixed nondeterministic_build"),
    ],
    "builds agree for long": [
        Night(result(OTHER_BYTES), "fail, new nondeterministic_build"),
        *[Night(result(), "pass, open nondeterministic_build")] * 4,
        Night(result(), "pass, fixed nondeterministic_build"),
    ],
    "retrained": [
        Night(result(metric_name="top1", metric_runtime=1.0), "pass"),
        *(
            Night(
                result(weights="b", metric_name="top1", metric_runtime=0.725),
                says,
                case(drift=DriftLimits(metric=0.02)),
            )
            for says in ("fail, new drift, changed weights", "fail, known drift")
        ),
    ],
    "other samples": [
        PASS,
        Night(
            replace(result(db=30), identity=replace(result().identity, inputs_digest="others")),
            "pass, changed inputs; accuracy against eager 40.0 -> 30.0 dB",
        ),
    ],
    "not fixed by not looking": [
        FAILS,
        Night(unloaded(BROKEN), "error, new error, open mismatch"),
        Night(NO_LAYERS, "pass, fixed error, open mismatch", OUTPUTS_ONLY),
        Night(SKIPPED, "skipped, new unchecked, open mismatch"),
        Night(result(MISMATCH), "fail, known mismatch, runs again"),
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
            "fail, new drift, new delegation_loss, changed weights; accuracy against eager 40.0 -> 20.0 dB",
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
    words += ["runs again" for _ in summary.resumed]
    words += [f"open {each.finding.kind}" for each in summary.unseen]
    words += ["expected passes" for _ in summary.row.expected_passing]
    return ", ".join(words + [each for each in [summary.row.new_series] if each and each != "first run"])


class Played(NamedTuple):
    store: Store
    nights: Mapping[str, list[CaseSummary]]


@pytest.fixture(scope="module")
def played(tmp_path_factory: pytest.TempPathFactory) -> Played:
    store = Store.create(tmp_path_factory.mktemp("stories"))
    nights: dict[str, list[CaseSummary]] = {name: [] for name in STORIES}
    for index in range(max(map(len, STORIES.values()))):
        tonight = {name: story[index] for name, story in STORIES.items() if index < len(story)}
        results = [
            (replace(each.case, model=case(name).model), each.result) for name, each in tonight.items()
        ]
        for summary in record_run(store, results).cases:
            nights[summary.key.model].append(summary)
    return Played(store, nights)


@pytest.mark.parametrize("name", STORIES)
def test_story(played: Played, name: str) -> None:
    assert [said(each) for each in played.nights[name]] == [night.says for night in STORIES[name]]


def test_drift_names_its_layer_and_its_cause(played: Played) -> None:
    before, after = played.nights["upgrade"]
    cause = "executorch 1.6.0 -> 1.7.0; the build first differs at quantize"
    rows = query(
        played.store, "SELECT previous_run_id, layer, delta_db, cause FROM drift WHERE model = 'upgrade'"
    )
    assert rows == [(before.owner.run_id, "blocks.0.act", -10.0, cause)]
    assert after.failures[0].layer == "blocks.0.act"


def test_a_known_failure_keeps_its_first_night(played: Played) -> None:
    nights = played.nights["not fixed by not looking"]
    assert nights[-1].failures[0].since_run_id == nights[0].owner.run_id


def test_a_failure_that_shows_by_chance_has_its_frequency_and_blames_no_upgrade(played: Played) -> None:
    first, *_, last = played.nights["a build differs by chance"]
    (failure,) = last.failures
    assert (failure.since_run_id, failure.cause) == (first.owner.run_id, None)
    assert headline(failure).endswith("in 3 of 5 runs")


def test_retraining_is_the_cause_of_what_it_lost(played: Played) -> None:
    assert played.nights["retrained"][1].failures[0].cause.startswith("weights")


def test_a_model_that_stops_loading_is_not_called_nondeterministic(played: Played) -> None:
    assert "to load" in played.nights["drift across a broken night"][1].failures[0].cause


def test_a_failure_is_new_until_a_finished_run_has_reported_it(store: Store) -> None:
    with begin_run(store, request(store, [case(), case("never run")])) as run:
        run.record(case(), result(MISMATCH))
    nights = [night(store, result(MISMATCH)) for _ in range(2)]
    assert [said(each) for each in nights] == ["fail, new mismatch", "fail, known mismatch"]
    assert nights[1].failures[0].since_run_id == run.run_id


def test_what_a_new_check_finds_says_so(store: Store, monkeypatch: pytest.MonkeyPatch) -> None:
    with monkeypatch.context() as patch:
        patch.setattr(changes, "__version__", "0.1.0")
        night(store, result())
    (failure,) = night(store, result(MISMATCH.with_details(new_in="0.2.0"), release="1.7.0")).failures
    assert failure.cause.startswith("the check is new in etdrift 0.2.0")


def test_every_summary_says_what_keeps_a_pass_from_being_plain(store: Store) -> None:
    summary = record_run(store, [(case("lossy"), result(db=8)), (case("blind"), untapped(UNTAPPED))])
    caveats = "1 far from eager, 1 not fully checked"
    assert (tally(summary), verdict(summary)) == (f"2 passed ({caveats})", f"no failure; {caveats}")
    assert [summary.exit_status({each}) for each in (FailOn.ANY, FailOn.UNCHECKED)] == [0, 1]


def test_messages_name_what_moved(played: Played) -> None:
    assert "aten.gelu (+2)" in played.nights["falls back"][1].failures[0].message
    assert "input x: scale 0.5 -> 0.25" in played.nights["scales"][1].notices[0].message
    assert "the baseline" in played.nights["creep"][3].failures[0].message


def test_views_agree_with_the_stories(played: Played) -> None:
    still_open = {model for (model,) in query(played.store, "SELECT model FROM open_failures")}
    assert still_open == {
        name for name, story in STORIES.items() if re.search("fail|error|open", story[-1].says)
    }
    steadiness = "SELECT runs, distinct_outputs, flaky_rate FROM determinism WHERE model = 'comes and goes'"
    assert query(played.store, steadiness) == [(4, 1, 0.25)]
    assert query(played.store, "FROM drift WHERE model IN ('healthy', 'never repeats', 'slower')") == []
