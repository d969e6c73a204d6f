"""Verdicts on the state that methods share."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from etdrift.compare import wording
from etdrift.compare.measurements import Comparison
from etdrift.findings import FINER_CHECKS, Finding, Kind, vacuous
from etdrift.protocol import WorkerCall
from etdrift.vocabulary import CheckName, Stage

_CALLS_SHOWN = 5


@dataclass(frozen=True)
class WrongCall:
    comparison: Comparison  # the first that is wrong. Its sample is the call's position
    earlier: tuple[str, ...]  # the methods of the calls before it
    unshared: tuple[str, ...]  # the runtime matches a reference in which each method has its own of these


MATCH_CALLS = WorkerCall[[], WrongCall | None]("match_calls")


def judge_calls(call: WrongCall | None) -> Iterator[Finding]:
    if call is None:
        return
    wrong, earlier = call.comparison, ", ".join(call.earlier[-_CALLS_SHOWN:])
    message = f"call {wrong.sample} of `calls`" + (f", after {earlier}" if earlier else "")
    message += f": {wording.output_label(wrong.name, wrong.method)}: {wording.against_limit(wrong.score)}"
    if call.unshared:
        message += (
            f". {wrong.method} does not see what another method wrote to "
            f"{wording.listing(call.unshared)}: each has a copy of its own. "
            "Lower with `MemoryPlanningPass(share_mutable_buffers=True)`"
        )
    else:
        message = wording.with_form(message, wrong)
    stage = Stage.LOWER if call.unshared else Stage.RUN
    details = replace(wrong.details, check=CheckName.CALLS, new_in=FINER_CHECKS)
    yield Finding(Kind.MISMATCH, stage, message, code="calls", details=details)


def judge_sharing(shared_buffers: Sequence[str]) -> Iterator[Finding]:
    """For a model with no `calls`."""
    if shared_buffers:
        message = (
            f"its methods share the buffer {wording.listing(shared_buffers)}, and each ran alone, "
            "so the sharing was not checked: give `calls`, a list of (method, inputs)"
        )
        yield vacuous(CheckName.CALLS, "shared state", message)
