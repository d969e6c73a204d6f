"""The program stays inside its buffers: in its plan, at the bounds of its shapes, and in guarded memory."""

from collections.abc import Mapping
from typing import Any

from etdrift.case import Case
from etdrift.checks.bounds import verdicts
from etdrift.compare.failures import judge_failure
from etdrift.errors import InputWrittenError, OverrunError, ProgramError, ProgramTimeoutError
from etdrift.findings import Details, FindingKey, vacuous
from etdrift.pipeline.attempt import Attempt
from etdrift.registry.checks import CheckSpec
from etdrift.registry.runners import Capability
from etdrift.results import CaseResult
from etdrift.vocabulary import CheckName, Stage

_NO_PROBE = "no input at the bounds of the dynamic shapes could be made that the model itself takes"


def _measure(attempt: Attempt) -> tuple[verdicts.Probe, ...]:
    probes: tuple[verdicts.Probe, ...] = ()
    with attempt.optional(CheckName.BOUNDS, "the bounds of the dynamic shapes were not probed"):
        if attempt.built.dynamic:
            probes = verdicts.PROBE_BOUNDS(attempt.worker)
            if not any(probe.within_bounds for probe in probes):
                attempt.add([vacuous(CheckName.BOUNDS, "no probe", _NO_PROBE)])
        attempt.conclude(CheckName.BOUNDS)
    if attempt.runner.has(Capability.GUARDED_MEMORY):
        with attempt.optional(CheckName.BOUNDS, "its memory was not watched"):
            _watch_memory(attempt)
    return probes


def _watch_memory(attempt: Attempt) -> None:
    try:
        attempt.add(verdicts.judge_memory(verdicts.WATCH_MEMORY(attempt.worker)))
    except ProgramTimeoutError:
        raise
    except ProgramError as error:
        context = "" if isinstance(error, OverrunError | InputWrittenError) else "with its arenas filled, "
        attempt.add([judge_failure(error, Stage.RUN, context)], CheckName.BOUNDS)


def _conclude(attempt: Attempt, measured: Mapping[str, Any]) -> None:
    wrong_anyway = any(each.kind.traits.wrong_values for each in attempt.result.failures)
    attempt.add(verdicts.judge_probes(measured[CheckName.BOUNDS], wrong_anyway))


def _looked_for(case: Case, result: CaseResult, key: FindingKey, details: Details, ran: bool) -> bool:
    """The memory plan is read before anything runs."""
    return CheckName.BOUNDS in case.checks if key.stage is Stage.LOWER else ran


SPEC = CheckSpec(
    name="bounds",
    implementation="etdrift.checks.bounds.measure",
    default=True,
    after=("outputs", "determinism"),
    after_lower=lambda attempt: attempt.add(verdicts.judge_plan(attempt.built)),
    measure=_measure,
    conclude=_conclude,
    looked_for=_looked_for,
)
