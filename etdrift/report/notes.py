"""What a summary says besides the failures, in the order in which it says it."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from etdrift.case import CaseKey
from etdrift.compare.wording import listing
from etdrift.findings import FEEDBACK, Kind
from etdrift.history.analysis.changes import delta_db
from etdrift.history.queries.summary import CaseSummary, RunSummary
from etdrift.history.storage.rows import FIRST_RUN, FindingRow, TrackedRow, UnchangedRow
from etdrift.report import wording
from etdrift.report.memory import describe_peak
from etdrift.results import Shortcuts
from etdrift.vocabulary import Status, Triage

_FAIL_ON_IT = "To fail on this, set `limits: {float_sqnr_db: 20}`"
_PEAK = "the planned arenas take most of the SRAM; the view `planned_tensors` and the report have the plan"
_UNBOUNDED = "without history, these are excused however bad they get; put these entries in their place"
_NAMED = 3
_LEAST_PEAK_BYTES = 4096  # less is no concern on any board with an NPU
_IDLE_PASS = "it left these graphs as they were, so this run says nothing of what it does"
_HALF_SUMS = "a true loss on these cores, and no fault of the backend; keep the layers in float32 to avoid it"
_STREAMS = "how near the program stays to eager while each feeds back its own state"
_SHORTCUTS_OFF = (
    "with etdrift's shortcuts, these cases built other bytes than a plain script does; "
    "the run went on without them, and its results are those of plain builds"
)
_OTHER_KERNELS = "one program takes other kernels on each, which may round otherwise"


class Note(NamedTuple):
    key: CaseKey
    text: str = ""  # one line


@dataclass(frozen=True)
class Topic:
    """A heading, and a line for each case under it."""

    title: str
    notes: Sequence[Note]
    cause: str | None = None
    good: bool = False
    reason: str | None = None  # what holds for all its cases
    urgent: bool = False  # it is never folded away


def news(summary: RunSummary) -> list[Topic]:
    cases = summary.cases
    passing = [Note(case.key, each) for case in cases for each in case.row.expected_passing]
    series = (Note(case.key, case.row.new_series) for case in cases if case.row.new_series)
    edited = [each for each in series if each.text != FIRST_RUN]
    fixes = []
    for case in cases:
        for fix in case.fixes:
            since = f", failing since {fix.finding.since:%Y-%m-%d}" if fix.finding.since else ""
            fixes.append((fix.fixed_by, Note(case.key, fixed_what(fix) + since)))
    return _filled(
        *_by_cause("Fixed", fixes, good=True),
        Topic("No longer skipped", [Note(case.key) for case in cases if case.resumed], good=True),
        Topic("Accepted", [Note(case.key, accepted_how(case)) for case in cases if case.accepted], good=True),
        Topic("Expected to fail, but did not: take these out of `expected`", passing),
        *_by_cause("Changes within their limits", _changes(cases)),
        Topic("New series", edited),
    )


def gaps(summary: RunSummary) -> list[Topic]:
    """What the run did not look at, and what a pass leaves unsaid."""
    cases = summary.cases
    unchecked = [Note(case.key, each.partition("\n")[0]) for case in cases for each in _unchecked(case)]
    unbounded = [
        Note(case.key, entry)
        for case in cases
        for each in case.failures
        if each.expected_reason and each.data.held_to and not case.row.previous_run_id
        if (entry := wording.entry_to_paste(case, each))
    ]
    uncompared = [
        Note(case.key)
        for case in cases
        if summary.run.against and case.figures.runner and not case.row.previous_run_id
    ]
    ruined = wording.grouped(
        (_why_far(case), Note(case.key, f"{case.row.float_sqnr_db:z.1f} dB"))
        for case in cases
        if case.far_from_eager
    )
    losses = wording.grouped(
        (notice.code == FEEDBACK, Note(case.key, notice.message))
        for case in cases
        for notice in case.notices
        if notice.kind is Kind.PRECISION_LOSS and (case.status is Status.PASS or notice.code == FEEDBACK)
    )
    still_open = [
        Note(case.key, wording.placed(each.finding))
        for case in cases
        for each in case.unseen
        if each.finding.triage is not Triage.EXPECTED
    ]
    elsewhere = [Note(key, wording.placed(found[0])) for key, found in summary.open_elsewhere.items()]
    settled = [_last_result(each) for each in summary.unchanged if not each.open_failure]
    failing = [_last_result(each) for each in summary.still_failing]
    differed = [Note(case.key) for case in cases if case.figures.shortcuts is Shortcuts.DIFFERED]
    stood_in = wording.grouped((case.stand_in, Note(case.key)) for case in cases if case.stand_in)
    skips = ((case.row.skip_reason, Note(case.key)) for case in cases if case.status is Status.SKIPPED)
    return _filled(
        Topic("Not run", [Note(key) for key in summary.not_run], urgent=True),
        Topic("Shortcuts turned off", differed, reason=_SHORTCUTS_OFF, urgent=True),
        Topic("Still failing, in cases that this run does not have", elsewhere, urgent=True),
        Topic("Still failing, and not run again", failing, urgent=True),
        Topic("Not run again", settled, reason="nothing that they depend on has changed"),
        Topic("Not compared with a baseline", uncompared, reason="the other store has no result for these"),
        Topic("Still open", still_open, reason="this run did not look for these, or they show by chance"),
        Topic("Expected, with no bound", unbounded, reason=_UNBOUNDED),
        Topic("Not checked", unchecked),
        *(
            Topic("Passed, but far from eager", each, reason=f"{why}. {_FAIL_ON_IT}")
            for why, each in ruined.items()
        ),
        Topic("Predictions that differ from eager's", list(_flips(summary))),
        Topic("Passed, with sums in float16", losses.get(False, []), reason=_HALF_SUMS),
        Topic("Streams", losses.get(True, []), reason=_STREAMS),
        *_passes(summary),
        *_fallbacks(summary),
        Topic("At the peak of memory", list(_peaks(summary)), reason=_PEAK),
        Topic("Cores that disagree", list(_core_differences(summary)), reason=_OTHER_KERNELS),
        *(Topic("Run on a stand-in", each, reason=reason) for reason, each in stood_in.items()),
        *(Topic("Skipped", each, reason=reason) for reason, each in wording.grouped(skips).items()),
    )


def _why_far(case: CaseSummary) -> str:
    """The backend is right, so the loss is in what it was given to compute."""
    target = case.target_keys
    options = target.get("quantization")
    if target.get("half"):
        return "the model loses this in float16, whatever runs it; look for values near 65,504, or long sums"
    if options and options.get("group_size") is not None:
        return "rounding the weights loses this; try a smaller `group_size`, or `weights: int8`"
    if options:
        return (
            "rounding to integers loses this, and the backend is right; "
            "`etdrift advise` finds the layers and the cause, and tries remedies"
        )
    if target.get("quantize"):
        return (
            "your recipe's quantization loses this, and the backend is right; "
            "`etdrift advise` finds the layers, on a target with `quantization`"
        )
    return (
        "the backend is right at each layer, so the model came quantized, or it magnifies rounding errors; "
        "the view `layers` shows where `float_sqnr_db` falls"
    )


def _peaks(summary: RunSummary) -> Iterator[Note]:
    for case in summary.cases:
        figures, tensors = case.figures, summary.memory.get(case.owner.case_id)
        on_npu = figures.npu_cycles_estimated is not None
        if (
            tensors
            and on_npu
            and (figures.planned_bytes or 0) > max(_LEAST_PEAK_BYTES, (figures.sram_bytes or 0) / 2)
        ):
            yield Note(case.key, describe_peak(tensors))


def _unchecked(case: CaseSummary) -> Iterator[str]:
    said = [each.message for each in case.notices if each.kind is Kind.UNCHECKED]
    yield from said
    for check in case.checks:
        if check.ran and check.reason and not any(each in check.reason for each in said):
            yield f"the `{check.name}` check: {check.reason}"


def _last_result(row: UnchangedRow) -> Note:
    return Note(row.key, wording.last_result(row))


def notices(case: CaseSummary) -> list[FindingRow]:
    """The notices to show. That values changed is left out when they are newly wrong, or newly right."""
    wrong = any(each.kind is Kind.MISMATCH and each.triage is Triage.NEW for each in case.failures)
    mended = bool(case.fixes) and _accuracy_change(case) >= 0
    return [each for each in case.notices if not ((wrong or mended) and each.code in ("outputs", "layers"))]


def _flips(summary: RunSummary) -> Iterator[Note]:
    for case in summary.cases:
        if (found := summary.classifications.get(case.key)) and found.flips:
            total = sum(each.predictions for each in found.classes)
            flips = [f"{each.sample} ({each.eager} -> {each.runtime})" for each in found.flips[:_NAMED]]
            flips += ["..."] if found.flip_count > _NAMED else []
            text = f"{found.flip_count:,} of {total:,}: {', '.join(flips)}"
            falls = [
                f"{each.label} ({each.eager:.2f} -> {each.runtime:.2f})"
                for each in found.classes[:_NAMED]
                if each.runtime < each.eager
            ]
            yield Note(case.key, text + (f"; accuracy falls most in {', '.join(falls)}" if falls else ""))


def _passes(summary: RunSummary) -> Iterator[Topic]:
    """A pass that changed nothing was not tested, however green its cases are."""
    rows = ((case.key, row) for case in summary.cases for row in summary.passes.get(case.owner.case_id, ()))
    for name, cases in wording.grouped((row.name, (key, row.changed)) for key, row in rows).items():
        changed, total = [Note(key) for key, did in cases if did], wording.counted(len(cases), "case")
        if changed:
            yield Topic(f"The pass {name} changed {len(changed):,} of {total}", changed)
        else:
            idle = [Note(key) for key, _ in cases]
            yield Topic(f"The pass {name} changed 0 of {total}", idle, reason=_IDLE_PASS, urgent=True)


def _fallbacks(summary: RunSummary) -> Iterator[Topic]:
    """A topic for each remedy, and in it a line for each layer."""
    rows = [
        (case.key, row) for case in summary.cases for row in summary.fallbacks.get(case.owner.case_id, ())
    ]
    for remedy, found in wording.grouped((row.remedy, (key, row)) for key, row in rows).items():
        layers = wording.grouped(((key, row.layer, row.reason), row.op) for key, row in found)
        notes = [
            Note(key, f"layer {layer} ({listing(list(dict.fromkeys(ops)))}): {reason}")
            for (key, layer, reason), ops in layers.items()
        ]
        yield Topic(
            "Left on the CPU beside the NPU", notes, reason=f"to move such a layer to the NPU, {remedy}"
        )


def _core_differences(summary: RunSummary) -> Iterator[Note]:
    """Compares each case with the first one in the suite that it differs from."""
    cases = {case.key: case for case in summary.cases}
    earlier = wording.grouped(
        (CaseKey(each.model, each.other_target, each.toolchain), (other, each))
        for each in summary.core_differences
        if (other := cases.get(CaseKey(each.model, each.target, each.toolchain)))
    )
    for case in (case for case in summary.cases if case.key in earlier):
        other, difference = min(earlier[case.key], key=lambda pair: pair[0].row.position)
        text = f"differs from {other.row.cpu or other.key.target}"
        if difference.layer:
            method = "" if difference.method == "forward" else f" of {difference.method}"
            text += f" from layer {difference.layer}{method} on"
        ours, theirs = case.row.float_sqnr_db, other.row.float_sqnr_db
        if difference.same_outputs:
            text += "; the outputs are the same"
        elif ours is not None and theirs is not None:
            text += f"; {ours:z.1f} dB against {theirs:z.1f}"
        yield Note(case.key, text)


def accepted_how(case: CaseSummary) -> str:
    row = case.acceptance
    assert row is not None
    what = listing(list(dict.fromkeys(each.kind for each in case.accepted)))
    return (
        f"{what}, accepted by {row.accepted_by} on {row.accepted_at:%Y-%m-%d}: {' '.join(row.reason.split())}"
    )


def fixed_what(fix: TrackedRow) -> str:
    return fix.finding.title if fix.finding.layer else fix.finding.kind


def _changes(cases: Sequence[CaseSummary]) -> Iterator[tuple[str | None, Note]]:
    """The largest fall in accuracy first, since a long list is cut."""
    for case in sorted(cases, key=_accuracy_change):
        for notice in notices(case):
            if notice.kind not in (Kind.UNCHECKED, Kind.PRECISION_LOSS):
                yield notice.cause, Note(case.key, notice.first_line)


def _accuracy_change(case: CaseSummary) -> float:
    before, now = case.row.previous.previous_float_sqnr_db, case.row.float_sqnr_db
    return 0.0 if before is None or now is None else delta_db(before, now)


def _by_cause(title: str, found: Iterable[tuple[str | None, Note]], *, good: bool = False) -> list[Topic]:
    groups = wording.grouped(found)
    return [Topic(title, each, cause and wording.explained(cause), good) for cause, each in groups.items()]


def _filled(*topics: Topic) -> list[Topic]:
    return [topic for topic in topics if topic.notes]
