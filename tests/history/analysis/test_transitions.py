"""Brings about each row of the table with two made-up nights, and reads what the second one records."""

from dataclasses import replace
from datetime import UTC, datetime
from itertools import product
from types import SimpleNamespace

import pytest

from etdrift.case import Bound, Expected
from etdrift.findings import Finding, Kind, failing, unchecked
from etdrift.history.analysis import triage
from etdrift.history.analysis.baselines import Baselines
from etdrift.history.analysis.judge import Judge
from etdrift.history.analysis.transitions import TRANSITIONS, Observed, State, transition
from etdrift.history.storage.rows import Owner
from etdrift.support.git import Checkout
from etdrift.vocabulary import Severity, Stage, Triage
from tests.history.nights import MISMATCH, case, result

# A dash is a pair that cannot arise. `new` began in this run, and `still_new` in the one before.
# `known` keeps the figure that was reported, and `remeasured` does not.
# `open` says that this run does not have the failure.
TABLE = """
             NONE NOTICE     UNREPORTED NEW        KNOWN      FLAKY      EXPECTED      FIXED
FAILS        new  known      still_new  known      known      known      known         new
WORSE        -    known      still_new  worse      worse      worse      worse         new
REMEASURED   -    known      still_new  remeasured remeasured remeasured remeasured    new
INTERMITTENT -    -          still_new  flaky      flaky      flaky      flaky         flaky
EXCUSED      -    -          -          expected   expected   expected   -             -
EXCUSE_LOST  -    -          -          worse      new        new        -             -
PASSES       -    -          fixed      fixed      fixed      fixed      fixed         remembered
QUIET        -    -          open_new   open_flaky open_flaky open_flaky open_expected remembered
NOT_CHECKED  -    -          open_new   open_known open_known open_flaky open_expected remembered
WAIVED       -    -          forgotten  forgotten  forgotten  forgotten  forgotten     forgotten
EXPIRED      -    -          -          -          -          -          -             forgotten
"""
STATES, *LINES = map(str.split, TABLE.strip().splitlines())
CELLS = {
    (State[state], Observed[observed]): cell
    for observed, *cells in LINES
    for state, cell in zip(STATES, cells, strict=True)
}
POSSIBLE = [pair for pair, cell in CELLS.items() if cell != "-"]

GAP = failing(unchecked("layers", "layers", "the tapped build crashed"))
FAILURES = {
    Observed.QUIET: Finding(Kind.NONDETERMINISTIC_BUILD, Stage.PARTITION, "two builds differ"),
    Observed.WAIVED: GAP,
}
# An entry of `expected` acts on the state that the run's first observation led to.
BOUNDS = {Observed.EXCUSED: Bound(0, "dB"), Observed.EXCUSE_LOST: Bound(77, "dB")}
LEADS_TO = {State.NEW: Observed.WORSE, State.KNOWN: Observed.FAILS, State.FLAKY: Observed.INTERMITTENT}


def judged(run_id, planned, outcome, baselines):
    finder = SimpleNamespace(of=lambda *_: baselines, displaced=(), first_changed_layer=lambda *_: None)
    judge = Judge(finder, Checkout(), datetime.now(UTC), aside=False)
    return judge.judge(Owner(len(run_id), run_id, *planned.key), planned, outcome)[0]


def past_in(state, failure, observed):
    if state is State.NONE:
        return Baselines()
    severity = Severity.NOTICE if state is State.NOTICE else Severity.FAILURE
    repeated = False if observed is Observed.INTERMITTENT else None
    first = replace(failure, severity=severity).with_details(value=74.0, unit="dB", repeated=repeated)
    # Other outputs than the second night's keep an upgrade of etdrift from explaining the new figure.
    db = 41.0 if state is State.NOTICE and observed is not Observed.REMEASURED else 40.0
    record = judged("first", case(), result(first, db=db), Baselines())
    label, fixed = Triage.__members__.get(state.name, Triage.NEW), "first" if state is State.FIXED else None
    tracked = [
        replace(each, finding=replace(each.finding, triage=label), fixed_run_id=fixed)
        for each in record.tracked
    ]
    older = {"etdrift": "0.2.0"} if state is State.NOTICE or observed is Observed.REMEASURED else {}
    record = replace(record, tracked=tracked, causes=record.causes | older)
    return Baselines(record, record, unfinished_runs={"first"} if state is State.UNREPORTED else ())


def night_with(observed, failure):
    def wrong(decibels, release):
        return result(failure.with_details(value=decibels, unit="dB"), release=release)

    return {
        Observed.FAILS: wrong(73.0, "1.7.0"),
        Observed.WORSE: wrong(5.0, "1.7.0"),
        Observed.REMEASURED: wrong(5.0, "1.7.0"),
        Observed.INTERMITTENT: wrong(73.0, "1.6.0"),
        Observed.NOT_CHECKED: replace(result(), layers=(), checks_done={}),
        Observed.EXPIRED: result(release="1.7.0"),
    }.get(observed, result())


def recorded(record):
    if not record.tracked:
        return "forgotten"
    (entry,) = record.tracked
    finding = entry.finding
    if entry.fixed_run_id:
        return "fixed" if entry.fixed_run_id == "second" else "remembered"
    if entry.seen_run_id != "second":
        return f"open_{finding.triage}"
    assert record.findings == [finding]
    if finding.triage is Triage.NEW and finding.since_run_id == "second":
        return (
            "worse" if "has got worse since it was reported, when it was 74 dB" in finding.message else "new"
        )
    if finding.triage is Triage.EXPECTED:
        return finding.expected_reason and "expected"
    assert finding.since_run_id == "first"
    if finding.triage is Triage.KNOWN:
        return "known" if '"told":74.0' in finding.details else "remeasured"
    return "still_new" if finding.triage is Triage.NEW else finding.data.seen == 2 and finding.triage


def test_the_table_has_one_row_for_each_pair_that_can_arise():
    assert set(CELLS) == set(product(State, Observed))
    assert set(TRANSITIONS) == set(POSSIBLE)


@pytest.mark.parametrize(("before", "observed"), POSSIBLE, ids=lambda each: each.name)
def test_row(before, observed, monkeypatch):
    planned = case(checks=frozenset({"outputs"})) if observed is Observed.WAIVED else case()
    state, first = before, observed
    if observed in BOUNDS:
        planned = case(expected=(Expected(Kind.MISMATCH, "an old kernel", bound=BOUNDS[observed]),))
        state, first = State.EXPECTED, LEADS_TO[before]
    failure = GAP if state is State.NOTICE else FAILURES.get(first, MISMATCH)
    baselines, taken = past_in(state, failure, first), []
    monkeypatch.setattr(triage, "transition", lambda *pair: taken.append(pair) or transition(*pair))
    record = judged("second", planned, night_with(first, failure), baselines)
    assert taken[-1] == (before, observed)
    assert recorded(record) == CELLS[before, observed]
