"""Verdicts on the state that methods share."""

from etdrift.checks.calls import MATCH_CALLS, WrongCall
from etdrift.compare import wording
from etdrift.compare.failures import judge_failure
from etdrift.errors import ProgramError
from etdrift.findings import FINER_CHECKS, Finding, vacuous
from etdrift.pipeline.attempt import Attempt
from etdrift.registry.checks import CheckSpec
from etdrift.vocabulary import CheckName, Stage

_CALLS_SHOWN = 5


def _measure(attempt: Attempt) -> None:
    if attempt.outputs.has_calls:
        with attempt.optional(CheckName.CALLS, "the `calls` were not run"):
            try:
                wrong = MATCH_CALLS(attempt.worker)
                attempt.conclude(CheckName.CALLS, [_judge_call(wrong)] if wrong else [])
            except ProgramError as error:
                attempt.conclude(CheckName.CALLS, [judge_failure(error, Stage.RUN, "in the `calls`, ")])
    elif shared := attempt.outputs.shared_buffers:
        message = (
            f"its methods share the buffer {wording.listing(shared)}, and each ran alone, "
            "so the sharing was not checked: give `calls`, a list of (method, inputs)"
        )
        attempt.add([vacuous(CheckName.CALLS, "shared state", message)])


def _judge_call(call: WrongCall) -> Finding:
    wrong, earlier = call.comparison, ", ".join(call.earlier[-_CALLS_SHOWN:])
    where = f"call {wrong.sample} of `calls`" + (f", after {earlier}" if earlier else "")
    stage, error = Stage.RUN, wording.describe_error(wrong)
    if call.unshared:
        stage = Stage.LOWER
        error = (
            f"{wording.against_limit(wrong.score)}. {wrong.method} does not see what another method wrote to "
            f"{wording.listing(call.unshared)}: each has a copy of its own. "
            "Lower with `MemoryPlanningPass(share_mutable_buffers=True)`"
        )
    message = f"{where}: {wording.output_label(wrong.name, wrong.method)}: {error}"
    return wrong.mismatch(stage, message, "calls", check=CheckName.CALLS, new_in=FINER_CHECKS)


SPEC = CheckSpec(
    name="calls",
    implementation="etdrift.checks.calls.measure",
    always=True,
    after=("outputs", "bounds"),
    measure=_measure,
)
