"""The command, `verify` and pytest give one verdict. Each gets the same recorded run."""

from dataclasses import replace

import pytest
from typer.testing import CliRunner

import etdrift
from etdrift.case import Expected
from etdrift.cli import execution
from etdrift.cli.main import create_app
from etdrift.compare.failures import judge_idleness, judge_interruption
from etdrift.errors import (
    NotSimulatedError,
    ProgramCrashError,
    ProgramTimeoutError,
    RunnerUnavailableError,
    TapsInterfereError,
    TapsRoundError,
)
from etdrift.findings import NO_DELEGATE, NOTHING_QUANTIZED, Kind, unchecked
from etdrift.history.storage.store import Store
from etdrift.report.notes import gaps
from etdrift.vocabulary import CheckName, Stage
from tests.history.nights import MISMATCH, NO_NETWORK, case, record_run, result, unloaded
from tests.support import write_suite

pytestmark = pytest.mark.thorough

pytest_plugins = ["pytester"]
RULES = ("any", "new", "skipped", "unchecked")


def idle(check, code, allowed=False):
    return result(judge_idleness(unchecked(check, code, "it did nothing", Stage.PARTITION), allowed))


def interrupted(error, on_device=False):
    return result(judge_interruption(CheckName.LAYERS, "the layers were not matched", error, on_device))


LEFT_OUT = replace(result(), checks_done={**result().checks_done, CheckName.LAYERS: "one has no tap"})
SKIPPED = replace(unloaded(), skip_reason="no FVP")
# A case's nights, and its last one under each rule: it Passes, Fails, is eXcused, Skipped or Inconclusive.
TABLE = {
    "healthy": ([result()], "PPPP"),
    "wrong": ([result(MISMATCH)], "FFFF"),
    "known": ([result(MISMATCH)] * 2, "FXFF"),
    "expected": ([result(MISMATCH)], "XXXX"),
    "expected_then_skipped": ([replace(SKIPPED, findings=(MISMATCH,))], "SSFF"),
    "nothing_delegated": ([idle(CheckName.DELEGATION, NO_DELEGATE)], "FFFF"),
    "nothing_quantized": ([idle(CheckName.QUANTIZATION, NOTHING_QUANTIZED)], "FFFF"),
    "allowed_to_idle": ([idle(CheckName.DELEGATION, NO_DELEGATE, allowed=True)], "PPPF"),
    "check_crashed": ([interrupted(ProgramCrashError("SIGSEGV"))], "FFFF"),
    "check_timed_out": ([interrupted(ProgramTimeoutError("too slow"))], "FFFF"),
    "taps_out_of_order": ([interrupted(TapsInterfereError("no order"))], "FFFF"),
    "taps_change_a_device": ([interrupted(TapsRoundError("rounding"), on_device=True)], "FFFF"),
    "taps_change_a_rounding": ([interrupted(TapsRoundError("rounding"))], "PPPF"),
    "runner_cannot": ([interrupted(RunnerUnavailableError("no state"))], "PPPF"),
    "not_simulated": ([interrupted(NotSimulatedError("an operator"))], "PPPF"),
    "left_out": ([LEFT_OUT], "PPPF"),
    "skipped": ([SKIPPED], "SSFF"),
    "newly_skipped": ([result(), SKIPPED], "FFFF"),
    "machine": ([unloaded(NO_NETWORK)], "IIIF"),
}
STATUSES = {"P": 0, "X": 0, "S": 0, "F": 1, "I": 3}
OUTCOMES = {"P": "passed", "X": "xfailed", "S": "skipped", "F": "failed", "I": "failed"}


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    store = Store.create(tmp_path_factory.mktemp("agreement"))
    entry = (Expected(Kind.MISMATCH, "reported"),)
    cases = {name: case(name, expected=entry if name.startswith("expected") else ()) for name in TABLE}
    record_run(store, [(cases[name], nights[0]) for name, (nights, _) in TABLE.items() if nights[1:]])
    return store, record_run(store, [(cases[name], nights[-1]) for name, (nights, _) in TABLE.items()])


def run_with(summary, *names):
    cases = tuple(each for each in summary.cases if each.key.model in names)
    return replace(summary, cases=cases, run=replace(summary.run, planned_cases=len(cases)))


def test_a_summary_says_what_a_check_left_out(recorded):
    (section,) = gaps(run_with(recorded[1], "left_out"))
    assert [each.text for each in section.notes] == ["the `layers` check: one has no tap"]


@pytest.fixture
def library(recorded, monkeypatch):
    """The library's calls get the recorded case, beside a healthy one if they are `verify`'s."""
    store, summary = recorded

    def run_cases(suite, cases, options):
        return run_with(summary, cases[0].model.name, *(["healthy"] if suite.name == "verify" else []))

    monkeypatch.setattr("etdrift.api.run_cases", run_cases)
    monkeypatch.setattr("etdrift.library.pytest_cases.run_cases", run_cases)
    monkeypatch.setattr(Store, "open", lambda *_, **__: store)


@pytest.mark.parametrize("column", range(len(RULES)), ids=RULES)
def test_the_command_and_verify(recorded, library, monkeypatch, column):
    import torch

    rule, app, found = RULES[column], create_app(), {}
    for name in TABLE:
        summary = run_with(recorded[1], name, "healthy")
        monkeypatch.setattr(execution, "run_suite", lambda *_, ran=summary: ran)
        done = CliRunner().invoke(app, ["run", "smoke", "--no-record", "--fail-on", rule])
        assert done.exception is None or isinstance(done.exception, SystemExit)
        verified = etdrift.verify(torch.nn.ReLU(), torch.ones(1), name=name, fail_on=rule)
        found[name] = done.exit_code, verified.exit_status
    assert found == {name: (STATUSES[row[column]],) * 2 for name, (_, row) in TABLE.items()}


@pytest.mark.parametrize("column", range(len(RULES)), ids=RULES)
def test_pytest(library, pytester, column):
    models = [{"name": name, "source": "zoo:gated_ffn"} for name in TABLE]
    suite = write_suite(pytester.path, models=models, targets="portable")
    ran = pytester.inline_run("--etdrift", suite, "--etdrift-fail-on", RULES[column], "-W", "ignore")
    found = {
        each.head_line.partition(" /")[0]: "xfailed" if hasattr(each, "wasxfail") else each.outcome
        for each in ran.getreports("pytest_runtest_logreport")
        if each.when == "call"
    }
    assert found == {name: OUTCOMES[row[column]] for name, (_, row) in TABLE.items()}
