"""A factory's `calls`: several methods in turn on one loaded program, so that they share its buffers."""

from etdrift.checks.calls.verdicts import MATCH_CALLS, judge_calls, judge_sharing
from etdrift.compare.failures import judge_failure
from etdrift.errors import ProgramError
from etdrift.pipeline.attempt import Attempt
from etdrift.registry.checks import CheckSpec
from etdrift.vocabulary import CheckName, Stage


def _measure(attempt: Attempt) -> None:
    if not attempt.outputs.has_calls:
        attempt.add(judge_sharing(attempt.outputs.shared_buffers))
        return
    with attempt.optional(CheckName.CALLS, "the `calls` were not run"):
        try:
            attempt.conclude(CheckName.CALLS, judge_calls(MATCH_CALLS(attempt.worker)))
        except ProgramError as error:
            attempt.conclude(CheckName.CALLS, [judge_failure(error, Stage.RUN, "in the `calls`, ")])


SPEC = CheckSpec(
    name="calls",
    implementation="etdrift.checks.calls.measure",
    always=True,
    after=("outputs", "bounds"),
    measure=_measure,
)
