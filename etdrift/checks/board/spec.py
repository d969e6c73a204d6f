"""Holds an Ethos-U program to the board that it will run on, and not to what Vela was told."""

from collections.abc import Iterable, Iterator

from etdrift.case import Case
from etdrift.checks.board import FIT_BOARD
from etdrift.compare.failures import judge_failure
from etdrift.errors import NotSimulatedError, StreamError
from etdrift.findings import SAFE_DEFAULTS, Details, Finding, Kind, unchecked
from etdrift.pipeline.attempt import Attempt
from etdrift.pte.board import Board
from etdrift.pte.streams import Objection
from etdrift.registry.backends import backend_of
from etdrift.registry.checks import CheckSpec
from etdrift.registry.runners import Capability, runner_of
from etdrift.results import CaseResult
from etdrift.vocabulary import CheckName, Stage


def _uses_the_npu(case: Case, result: CaseResult) -> bool:
    return bool(backend_of(case.target).npu_compiler and result.figures.partitions)


def _after_lower(attempt: Attempt) -> None:
    if not _uses_the_npu(attempt.case, attempt.result):
        return
    target = attempt.case.target
    # A device refuses a scratch area that is too large for it, so it needs no default.
    on_device = runner_of(target).has(Capability.EXTERNAL)
    device_decides = on_device and not Board.of_target(target.options).states("scratch_bytes")
    with attempt.required(Stage.LOWER):
        faults = FIT_BOARD(attempt.worker)
    kept = (each for each in faults if not (device_decides and getattr(each, "code", None) == "scratch"))
    attempt.conclude(CheckName.BOARD, judge_fit(kept))


def judge_fit(faults: Iterable[Objection]) -> Iterator[Finding]:
    """Of findings with one code only the first is kept, so the greatest need comes first."""
    for fault in sorted(faults, key=lambda each: -(getattr(each, "needed", None) or 0)):
        if isinstance(fault, NotSimulatedError):
            message = f"a partition was not checked against the board, since etdrift cannot read {fault}"
            yield unchecked(CheckName.BOARD, "unread blob", message, Stage.LOWER)
        elif isinstance(fault, StreamError):
            yield judge_failure(fault, Stage.LOWER).with_details(check=CheckName.BOARD, new_in=SAFE_DEFAULTS)
        else:
            unit = "sram_bytes" if fault.needed else None
            details = Details(None, fault.needed, fault.available, unit, new_in=SAFE_DEFAULTS)
            code = f"{CheckName.BOARD}/{fault.code}"
            yield Finding(Kind.CHECK_FAILED, Stage.LOWER, str(fault), code=code, details=details)


SPEC = CheckSpec(
    name="board",
    implementation="etdrift.checks.board.measure",
    always=True,
    applies=_uses_the_npu,
    after_lower=_after_lower,
    any_stage=True,
)
