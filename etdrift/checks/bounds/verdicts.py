"""Verdicts on a program's buffers."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from etdrift.compare import wording
from etdrift.compare.failures import explain_error
from etdrift.compare.measurements import Built, Comparison, Slot
from etdrift.errors import EtdriftError, ProgramCrashError, ProgramTimeoutError
from etdrift.findings import AT_THE_BOUNDS, GUARDS, PAST_THE_BOUNDS, Details, Finding, Kind, vacuous
from etdrift.protocol import WorkerCall
from etdrift.vocabulary import CheckName, Stage


@dataclass(frozen=True)
class Probe:
    """One execution at, or past, the bounds of the dynamic shapes."""

    shapes: list[list[list[int]]]  # of each input, for each call
    within_bounds: bool
    error: EtdriftError | None = None
    wrong: Comparison | None = None


@dataclass(frozen=True)
class Watched:
    """What one method's runs in filled arenas showed, with each instruction's writes watched."""

    uninitialized: tuple[Slot, ...] = ()  # these depend on what the arenas were filled with
    unwatched: tuple[str, ...] = ()  # why some method has guards only at its arenas' ends


PROBE_BOUNDS = WorkerCall[[], tuple[Probe, ...]]("probe_bounds")
WATCH_MEMORY = WorkerCall[[], list[Watched]]("watch_memory")


def judge_plan(built: Built) -> Iterator[Finding]:
    for code in dict(built.plan_faults):
        first, *others = (message for each, message in built.plan_faults if each == code)
        more = f" (and {len(others)} more: `etdrift check` lists them)" if others else ""
        message = f"the memory plan is unsound: {first}{more}"
        yield Finding(Kind.BUFFER_OVERFLOW, Stage.LOWER, message, code=code)


def judge_memory(methods: Sequence[Watched]) -> Iterator[Finding]:
    if slots := [slot for each in methods for slot in each.uninitialized]:
        labels = dict.fromkeys(wording.output_label(each.output, each.method) for each in slots)
        outputs = wording.listing(list(labels))
        message = (
            f"a read of uninitialized memory: {outputs}, sample {slots[0].sample}, has other values when the "
            "arenas start as 0xFF than as zeros. Some tensor is read before all of it is written"
        )
        yield Finding(Kind.UNINITIALIZED_READ, Stage.RUN, message, code=GUARDS)
    if reasons := [reason for each in methods for reason in each.unwatched]:
        message = f"{wording.listing(reasons)}, so only the ends of its arenas were guarded"
        yield vacuous(CheckName.BOUNDS, "unwatched", message, partial=True)


def judge_probes(probes: Sequence[Probe], wrong_anyway: bool) -> Iterator[Finding]:
    """Past the bounds, a clean error passes. A program that is `wrong_anyway` is not blamed on its shapes."""
    findings = (_judge_probe(probe, wrong_anyway) for probe in probes)
    yield from {finding.key: finding for finding in reversed(list(filter(None, findings)))}.values()


def _judge_probe(probe: Probe, wrong_anyway: bool) -> Finding | None:
    where = AT_THE_BOUNDS if probe.within_bounds else PAST_THE_BOUNDS
    if isinstance(probe.error, ProgramCrashError | ProgramTimeoutError):
        kind, what = Kind.BUFFER_OVERFLOW, f"were not refused: {probe.error}"
    elif probe.error and probe.within_bounds:
        reason = explain_error(probe.error)
        too_small = "resize" in reason.lower() or "capacity" in reason.lower()
        kind, what = Kind.BUFFER_OVERFLOW if too_small else Kind.ERROR, f"were refused: {reason}"
    elif probe.wrong and not wrong_anyway:
        kind = Kind.MISMATCH if probe.within_bounds else Kind.BUFFER_OVERFLOW
        what = f"gave a wrong answer and no error: {wording.describe_output(probe.wrong)}"
    else:
        return None
    shapes = " and ".join(", ".join(map(str, call)) for call in probe.shapes)
    message = f"inputs of {shapes}, {where} of the dynamic shapes, {what}"
    return Finding(kind, Stage.RUN, message, code=where, details=Details(shapes=probe.shapes))
