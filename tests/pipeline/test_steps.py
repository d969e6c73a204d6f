"""The outcome of each check, given what a stand-in for the worker answers or raises."""

from contextlib import suppress
from dataclasses import replace

import pytest

from etdrift.case import Limits
from etdrift.checks.bounds.verdicts import Probe
from etdrift.compare.measurements import Executed
from etdrift.errors import MachineError, ProgramCrashError, RunnerUnavailableError, WorkerError
from etdrift.history.analysis.observation import check_rows
from etdrift.pipeline import steps
from etdrift.pipeline.attempt import Attempt, CaseStoppedError
from etdrift.vocabulary import Check
from tests.compare.measured import BUILT, outputs, taps
from tests.history.nights import case

CRASH = ProgramCrashError("the process died of SIGSEGV", "SIGSEGV")
DYNAMIC = replace(BUILT, dynamic=True)
HEALTHY = {
    "quantize": (),
    "rewrites": (),
    "lower": BUILT,
    "run": Executed("host", ({},)),
    "run_on_more_threads": None,
    "match_outputs": outputs(),
    "probe_bounds": (Probe([[[8]]], within_bounds=True),),
    "match_layers": taps(120, 120),
}


class StandIn:
    def __init__(self, answers):
        self._answers = HEALTHY | answers

    def __getattr__(self, name):
        def answer(*_):
            if isinstance(self._answers[name], Exception):
                raise self._answers[name]
            return self._answers[name]

        return answer


def judged(answers, **settings):
    planned = case(**settings)
    attempt = Attempt(planned, None, None, {}, None)
    attempt.worker, attempt.child = StandIn(answers), None
    attempt.untimed = lambda _: attempt.worker
    with suppress(CaseStoppedError):
        for step in (steps.lower, steps.run, steps.match):
            step(attempt)
    return attempt.result, {row.name: row for row in check_rows(planned, attempt.result)}


@pytest.mark.parametrize(
    ("answers", "status", "outcomes"),
    [
        ({}, "pass", "passed passed passed"),
        ({"lower": DYNAMIC}, "pass", "passed passed passed"),
        ({"match_layers": taps(120, 70)}, "fail", "passed failed passed"),
        ({"match_layers": taps(120, 70), "match_outputs": outputs(20)}, "fail", "failed failed passed"),
        ({"match_layers": CRASH}, "fail", "passed not_run passed"),
        ({"match_layers": CRASH, "match_outputs": outputs(20)}, "fail", "failed not_run passed"),
        ({"match_layers": MachineError("killed")}, "error", "passed not_run passed"),
        ({"lower": DYNAMIC, "probe_bounds": RunnerUnavailableError("no")}, "pass", "passed passed not_run"),
        ({"lower": DYNAMIC, "probe_bounds": (Probe([[[9]]], False, CRASH),)}, "fail", "passed passed failed"),
        ({"lower": replace(BUILT, plan_faults=(("overlap", "a and b"),))}, "fail", "passed passed failed"),
        ({"lower": DYNAMIC, "probe_bounds": ()}, "pass", "passed passed not_run"),
        ({"match_outputs": outputs(not_finite=("the output",))}, "fail", "not_run passed passed"),
        ({"match_outputs": outputs(constant=("the output",))}, "pass", "not_run passed passed"),
        ({"match_layers": taps(120, 120, blank=True)}, "pass", "passed not_run passed"),
        ({"lower": WorkerError("no")}, "error", "not_run not_run not_run"),
        ({"run": CRASH}, "error", "not_run not_run not_run"),
        ({"run": RunnerUnavailableError("no Vulkan")}, "skipped", "not_run not_run not_run"),
    ],
)
def test_outcomes_of_outputs_layers_and_bounds(answers, status, outcomes):
    result, checks = judged(answers)
    assert result.status == status
    assert " ".join(checks[name].outcome for name in ("outputs", "layers", "bounds")) == outcomes
    assert all(row.reason for row in checks.values() if row.outcome == "not_run")


def test_a_check_that_is_switched_off_is_not_called_and_says_so():
    result, checks = judged({"match_layers": CRASH}, checks=frozenset({Check.OUTPUTS}))
    assert result.findings == ()
    assert (checks["layers"].outcome, checks["layers"].requested) == ("not_run", False)


def test_only_a_case_with_limits_has_that_check():
    assert "limits" not in judged({})[1]
    assert [judged({}, limits=Limits(cpu_ops=n))[1]["limits"].outcome for n in (1, 2)] == ["failed", "passed"]


def test_a_runner_is_named_only_once_it_has_executed():
    assert [judged(answers)[0].figures.runner for answers in ({}, {"run": CRASH})] == ["host", None]
