"""What an entry of `expected` excuses, night by night. The stories share their runs."""

import json
import math
import re
from dataclasses import replace

import pytest

from etdrift.case import Bound, Expected
from etdrift.errors import UserError
from etdrift.findings import Finding, Kind, failing, unchecked
from etdrift.history.analysis import changes, triage
from etdrift.history.analysis.expectations import Excuse
from etdrift.history.storage.store import Store
from etdrift.report.markdown import summary_markdown
from etdrift.report.terminal.summary import print_summary
from etdrift.report.wording import entry_to_paste
from etdrift.suite.loading import load_suite
from etdrift.vocabulary import CheckName, Stage
from tests.history.nights import case, night, record_run, result


def wrong(value=80.0, layer="stem", unit="dB", stage=Stage.RUN):
    return Finding(Kind.MISMATCH, stage, "wrong", layer).with_details(value=value, unit=unit)


def error(code, stage=Stage.RUN, layer=None):
    return Finding(Kind.ERROR, stage, "it raised", layer, code)


def unsteady(code):
    return Finding(Kind.NONDETERMINISTIC_RUN, Stage.RUN, "two runs differ", code=code)


def large(value, name="pte_bytes"):
    return Finding(Kind.OVER_BUDGET, Stage.LOWER, "too large", code=name).with_details(value=value, unit=name)


ANY = Expected(Kind.MISMATCH, "an old kernel")
TO_77 = replace(ANY, bound=Bound(77, "dB"))
ERRS = Expected(Kind.ERROR, "reported")
HEAD = wrong(layer="head")
# Each night has the entries, the failures, and what becomes of each of those.
STORIES = {
    "it stays as it was": [([ANY], [wrong(80)], "expected"), ([ANY], [wrong(78)], "expected")],
    "it gets worse, and stays a failure until it recovers": [
        ([ANY], [wrong(80)], "expected"),
        ([ANY], [wrong(-4)], "new"),
        ([ANY], [wrong(-4)], "known"),
        ([ANY], [wrong(79)], "expected"),
        ([ANY], [wrong(math.nan)], "new"),
    ],
    "small steps add up": [
        ([ANY], [wrong(db)], said) for db, said in [(80, "expected"), (78, "expected"), (76, "new")]
    ],
    "it returns worse after a fix": [
        ([ANY], [wrong(80)], "expected"),
        ([ANY], [], ""),
        ([ANY], [], ""),
        ([ANY], [wrong(-4)], "new"),
    ],
    "it worsens on the night of its entry": [([], [wrong(80)], "new"), ([ANY], [wrong(-4)], "new")],
    "an edit of the entry accepts the worse figure": [
        ([ANY], [wrong(80)], "expected"),
        ([ANY], [wrong(-4)], "new"),
        ([replace(ANY, reason="worse now")], [wrong(-4)], "expected"),
    ],
    "a bound needs no history": [([TO_77], [wrong(-4)], "new"), ([TO_77], [wrong(77)], "expected")],
    "a bound overrules history": [
        ([replace(ANY, bound=Bound(20, "dB"))], [wrong(db)], "expected") for db in (80, 21)
    ],
    "a wider entry beside the old one": [
        ([TO_77], [wrong(80)], "expected"),
        ([TO_77, replace(ANY, bound=Bound(-7, "dB"))], [wrong(-4)], "expected"),
    ],
    "a bound of another unit": [([TO_77], [wrong(3, unit="steps")], "new")],
    "rounding becomes whole steps": [
        ([ANY], [wrong(0.4, unit="share")], "expected"),
        ([ANY], [wrong(40, unit="steps")], "new"),
    ],
    "whole steps become rounding": [
        ([ANY], [wrong(7, unit="steps")], "expected"),
        ([ANY], [wrong(0.4, unit="share")], "expected"),
        ([ANY], [wrong(11, unit="steps")], "new"),
    ],
    "two layers at once": [
        ([ANY], [wrong(), HEAD], "expected new"),
        ([ANY], [wrong(), HEAD], "expected known"),
    ],
    "a further layer before it": [([ANY], [HEAD], "expected"), ([ANY], [wrong(), HEAD], "new expected")],
    "another layer in its place": [
        ([ANY], [wrong()], "expected"),
        ([ANY], [HEAD], "new"),
        ([ANY], [HEAD], "known"),
        ([ANY], [HEAD], "known"),
    ],
    "another stage": [([ANY], [wrong()], "expected"), ([ANY], [wrong(stage=Stage.LOWER)], "new")],
    "a new entry is for the old failure": [([], [HEAD], "new"), ([ANY], [wrong(), HEAD], "new expected")],
    "the entry that names a layer goes first": [
        ([ANY, replace(ANY, layer="stem")], [wrong(), HEAD], "expected expected")
    ],
    "a glob excuses each layer": [
        ([replace(ANY, layer="*")], [wrong()], "expected"),
        ([replace(ANY, layer="*")], [wrong(), HEAD], "expected expected"),
        ([replace(ANY, layer="*")], [wrong(5), HEAD], "new expected"),
    ],
    "another error": [([ERRS], [error("0x12")], "expected"), ([ERRS], [error("0x01")], "new")],
    "an error learns its layer, and then moves": [
        ([ERRS], [error("ValueError")], "expected"),
        ([ERRS], [error("ValueError", layer="stem")], "expected"),
        ([ERRS], [error("ValueError", layer="head")], "new"),
    ],
    "chance shows in another variation": [
        ([Expected(Kind.NONDETERMINISTIC_RUN, "a race")], [unsteady(code)], "expected")
        for code in ("repeat", "thread count")
    ],
    "a budget": [
        ([Expected(Kind.OVER_BUDGET, "for now")], failures, said)
        for failures, said in [
            ([large(1000)], "expected"),
            ([large(1040), large(9, "cpu_ops")], "expected new"),
            ([large(2000)], "new"),
        ]
    ],
}


@pytest.fixture(scope="module")
def nights(tmp_path_factory):
    store, nights = Store.create(tmp_path_factory.mktemp("excuses")), {name: [] for name in STORIES}
    for index in range(max(map(len, STORIES.values()))):
        tonight = [(name, *story[index]) for name, story in STORIES.items() if index < len(story)]
        results = [
            (case(name, expected=tuple(entries)), result(*found)) for name, entries, found, _ in tonight
        ]
        for summary in record_run(store, results).cases:
            nights[summary.key.model].append(summary)
    return nights


@pytest.mark.parametrize("name", STORIES)
def test_story(nights, name):
    for summary, (_, failures, said) in zip(nights[name], STORIES[name], strict=True):
        triages = {each.key: each.triage for each in summary.failures}
        assert " ".join(triages[each.key] for each in failures) == said


def test_a_refusal_says_why(nights):
    (worse,) = nights["it gets worse, and stays a failure until it recovers"][1].failures
    assert worse.message.endswith("`expected` excuses it only as far as 77 dB")
    moved = nights["another layer in its place"][1]
    assert moved.failures[0].message.endswith("is for that in layer stem")
    assert moved.row.expected_passing == ("mismatch: an old kernel",)


def test_a_gate_holds_an_entry_to_the_other_stores_figure(store, tmp_path):
    planned, gate = case(expected=(ANY,)), Store.create(tmp_path / "gate")
    night(store, result(wrong(80)), planned)
    nights = [night(gate, result(wrong(db)), planned, against=store.path) for db in (79, -4)]
    assert [each.failures[0].triage for each in nights] == ["expected", "new"]


def test_what_an_older_etdrift_excused_keeps_its_entry_and_its_figure(store, monkeypatch):
    cases = [case(name, expected=(ANY,)) for name in ("same", "worse", "two")]
    with monkeypatch.context() as patch:  # it excused all that matched, and noted no more than the reason
        patch.setattr(changes, "__version__", "0.2.0")
        patch.setattr(Excuse, "details", {})
        patch.setattr(
            triage,
            "find_excuses",
            lambda _, __, seen, ___: {each.finding.key: Excuse(ANY, within=True) for each in seen},
        )
        record_run(
            store, list(zip(cases, [result(wrong()), result(wrong()), result(wrong(), HEAD)], strict=True))
        )
    tonight = [result(wrong(15)), result(wrong(15), db=39), result(wrong(), HEAD)]
    same, worse, two = record_run(store, list(zip(cases, tonight, strict=True))).cases
    assert same.failed_as_expected  # its outputs are the same, so it is only measured otherwise
    for (failure,) in (worse.regressions, two.regressions):
        assert failure.cause == "the check is new in etdrift 0.3.0, and the fault may be older"
    assert night(store, result(wrong(5)), cases[0]).failures[0].triage == "new"


PASTED = [
    [wrong(77.83, "2.10")],
    [wrong(-math.inf, "0"), wrong(math.nan, "null"), wrong(7, "blocks[0]: a, b", "steps")],
    [wrong(0.43, None, "share")],
    [error("0x12"), error("ValueError", Stage.LOWER)],
    [large(123_456), large(1234, "cpu_ops")],
    [unsteady("thread count")],
    [failing(unchecked(CheckName.LAYERS, "layers", "the tapped build crashed"))],
]


def suite_with(folder, entries):
    models = "".join(f"  - {{name: m{index}, source: 'zoo:gated_ffn'}}\n" for index in range(len(PASTED)))
    expected = "".join(f"  {each}\n" for each in entries)
    (folder / "suite.yaml").write_text(f"targets: xnnpack-int8\nmodels:\n{models}expected:\n{expected}")
    return load_suite(folder / "suite.yaml").cases()


def run_of(store, cases, failures=PASTED):
    return record_run(store, [(each, result(*found)) for each, found in zip(cases, failures, strict=True)])


def test_the_printed_entries_work_as_they_are(store, tmp_path, capsys):
    first = run_of(store, suite_with(tmp_path, []))
    print_summary(first, store)
    entries = re.findall(r"add to `expected`:\n +(.*)", capsys.readouterr().out)
    assert len(entries) == sum(map(len, PASTED)) and entries[0] in summary_markdown(first)
    assert 'layer: "2.10", bound: "74.8 dB"' in entries[0]

    cases = suite_with(tmp_path, entries)
    assert [run_of(each, cases).exit_status() for each in (store, Store.create(tmp_path / "fresh"))] == [0, 0]
    assert run_of(Store.create(tmp_path / "worse"), cases[:1], [[wrong(-4, "2.10")]]).exit_status() == 1


def test_an_entry_with_no_bound_and_no_history_is_printed_with_one(store, capsys):
    for _ in range(2):
        print_summary(record_run(store, [(case(expected=(ANY,)), result(wrong(80)))]), store)
    assert capsys.readouterr().out.count('bound: "77 dB", reason: "an old kernel"}') == 1


def test_verify_gets_its_entry_as_python(store):
    summary = night(store, result(wrong(80)))
    in_memory = replace(summary, row=replace(summary.row, definition='"etdrift_in_memory"'))
    assert json.loads(entry_to_paste(in_memory, summary.failures[0]))["bound"] == "77 dB"


@pytest.mark.parametrize(
    ("bound", "problem"),
    [("77", "a number, a space and its unit"), ("nan dB", "a number"), ("77 db", "did you mean 'dB'")],
)
def test_a_bad_bound_is_named(tmp_path, bound, problem):
    with pytest.raises(UserError, match=problem):
        suite_with(tmp_path, [f"- {{kind: mismatch, bound: {bound}, reason: r}}"])
