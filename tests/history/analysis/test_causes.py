"""A cause is what changed between two runs that could tell, and nothing more."""

from dataclasses import replace

import pytest

from etdrift.findings import Finding, Kind, failing, unchecked
from etdrift.history import recording
from etdrift.history.analysis import changes
from etdrift.history.storage.store import Store
from etdrift.report.markdown import summary_markdown
from etdrift.report.notification import notification_for
from etdrift.report.terminal.summary import print_summary
from etdrift.support.git import Checkout
from etdrift.vocabulary import Check, CheckName, Stage
from tests.history.nights import MISMATCH, case, night, record_run, result, unloaded

BROKEN = Finding(Kind.ERROR, Stage.LOAD, "the factory raised", code="ValueError")
BROKE_OFF = failing(unchecked(CheckName.LAYERS, "layers", "the tapped build crashed"))
UPGRADE, EDIT = "executorch 1.6.0 -> 1.7.0", "pass passes.py:fold a -> b"


def skipped(release="1.6.0"):
    return replace(unloaded(release=release), skip_reason="no FVP")


def with_pass(digest, *findings):
    return replace(result(*findings), causes={"pass passes.py:fold": digest})


def unmatched(*findings, **options):
    return replace(
        result(*findings, layers_matched=0, **options), layers=(), checks_done={Check.OUTPUTS: None}
    )


# The nights, and the last one's mismatch: its triage or "fixed", and its cause.
STORIES = {
    "upgraded while skipped": (
        [result(), skipped("1.7.0"), result(MISMATCH, release="1.7.0")],
        "new",
        UPGRADE,
    ),
    "edited while skipped": ([with_pass("a"), skipped(), with_pass("b", MISMATCH)], "new", EDIT),
    "upgraded while broken": (
        [result(), unloaded(BROKEN, release="1.7.0"), result(MISMATCH, release="1.7.0")],
        "new",
        UPGRADE,
    ),
    "never ran before": ([unloaded(BROKEN), result(MISMATCH, release="1.7.0")], "new", None),
    "fixed while skipped": ([result(MISMATCH), skipped("1.7.0"), result(release="1.7.0")], "fixed", UPGRADE),
    "fixed while not looked for": (
        [result(MISMATCH), unmatched(release="1.7.0"), result(release="1.7.0")],
        "fixed",
        UPGRADE,
    ),
    "an edit while skipped is not flaky": (
        [with_pass("a", MISMATCH), with_pass("a"), skipped(), with_pass("b", MISMATCH)],
        "new",
        EDIT,
    ),
    "a pass reads a file": ([result(MISMATCH, db=39), result(), result(MISMATCH, db=39)], "new", "nothing"),
}


@pytest.fixture(scope="module")
def last_nights(tmp_path_factory):
    store, last = Store.create(tmp_path_factory.mktemp("causes")), {}
    for index in range(4):
        results = [(case(name), story[index]) for name, (story, *_) in STORIES.items() if index < len(story)]
        last |= {each.key.model: each for each in record_run(store, results).cases}
    return last


@pytest.mark.parametrize("name", STORIES)
def test_story(last_nights, name):
    summary = last_nights[name]
    said = [(each.triage, each.cause) for each in summary.failures if each.kind is Kind.MISMATCH]
    said += [("fixed", each.fixed_by) for each in summary.fixes if each.finding.kind is Kind.MISMATCH]
    assert said == [STORIES[name][1:]]


def test_no_summary_guesses_at_nondeterminism(store, capsys):
    for outcome in (result(), skipped(), result(), result(MISMATCH, db=39)):
        summary = record_run(store, [(case(), outcome)])
        print_summary(summary, store)
        notification = notification_for(summary)
        for text in (
            capsys.readouterr().out,
            summary_markdown(summary),
            *([notification.text] if notification else []),
        ):
            assert "nondeterminism" not in text
    assert "What changed: `nothing on record`" in summary_markdown(summary)


@pytest.mark.parametrize(
    ("older", "after", "cause"),
    [
        ({"__version__": "0.2.0"}, result(), f"etdrift 0.2.0 -> {changes.__version__}"),
        ({"etdrift_digest": lambda: "old"}, result(), "etdrift's source old -> "),
        ({"__version__": "0.2.0"}, result(db=41), "suite commit one -> two"),
        ({}, result(), "suite commit one -> two"),
    ],
)
def test_an_upgrade_that_clears_a_false_alarm_is_its_cause(store, monkeypatch, older, after, cause):
    with monkeypatch.context() as patch:
        patch.setattr(recording, "read_checkout", lambda _: Checkout("one"))
        for name, value in older.items():
            patch.setattr(changes, name, value)
        night(store, result(MISMATCH))
    monkeypatch.setattr(recording, "read_checkout", lambda _: Checkout("two"))
    (fix,) = night(store, after).fixes
    assert cause in fix.fixed_by and ("suite commit" in fix.fixed_by) == ("suite commit" in cause)


def test_a_stricter_default_says_that_it_is_new_and_hides_no_other_change(store, monkeypatch):
    def scored(score, **options):
        return result(metric_name="top1", metric_runtime=score, metric_samples=100, **options)

    notice = unchecked(CheckName.LAYERS, "layers", "the tapped build crashed")
    before = {"gap": unmatched(notice), "lost": result(), "fell": scored(0.95), "later": scored(0.95)}
    after = {
        "gap": unmatched(BROKE_OFF),
        "lost": unmatched(BROKE_OFF, release="1.7.0"),
        "fell": scored(0.1, release="1.7.0"),
        "later": scored(0.95),
    }
    with monkeypatch.context() as patch:
        patch.setattr(changes, "__version__", "0.2.0")
        record_run(store, [(case(name), each) for name, each in before.items()])
    *summaries, _ = record_run(store, [(case(name), each) for name, each in after.items()]).cases
    gap, lost, fell = (each.failures[0].cause for each in summaries)
    assert gap == "the check is new in etdrift 0.3.0, and the fault may be older"
    assert [each.failures[0].triage for each in summaries] == ["known", "new", "new"]
    assert lost.startswith(UPGRADE)
    assert fell == f"{gap}; also changed: {UPGRADE}"
    assert night(store, scored(0.1, release="1.7.0"), case("later")).failures[0].cause == UPGRADE
