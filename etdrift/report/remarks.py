"""What a summary says besides the failures, in the order in which it says it."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from etdrift.case import CaseKey
from etdrift.findings import Kind
from etdrift.history.analysis.changes import delta_db
from etdrift.history.queries.summary import CaseSummary, CoreDifference, RunSummary
from etdrift.history.storage.rows import FIRST_RUN, FindingRow, UnchangedRow
from etdrift.report import wording
from etdrift.results import Shortcuts
from etdrift.vocabulary import Status, Triage

_RUINED = (
    "the backend is right, and quantization itself has lost most of an output; "
    "look at the calibration, or set `limits: {float_sqnr_db: 20}` to fail on this"
)
_UNBOUNDED = "without history, these are excused however bad they get; put these entries in their place"
_NAMED = 3
_HALF_SUMS = "a true loss on these cores, and no fault of the backend; keep the layers in float32 to avoid it"
_SHORTCUTS_OFF = (
    "with etdrift's shortcuts, these cases built other bytes than a plain script does; "
    "the run went on without them, and its results are those of plain builds"
)
_OTHER_KERNELS = "one program takes other kernels on each, which may round otherwise"


class Remark(NamedTuple):
    key: CaseKey
    text: str = ""  # one line


@dataclass(frozen=True)
class Section:
    title: str
    remarks: Sequence[Remark]
    cause: str | None = None
    good: bool = False
    reason: str | None = None  # what holds for all its cases
    urgent: bool = False  # it is never folded away


def news(summary: RunSummary) -> list[Section]:
    cases = summary.cases
    passing = [Remark(case.key, each) for case in cases for each in case.row.expected_passing]
    # A case's first run is no news.
    edited = [
        Remark(case.key, case.row.new_series)
        for case in cases
        if case.row.new_series and case.row.new_series != FIRST_RUN
    ]
    return _filled(
        *_by_cause("Fixed", _fixes(cases), good=True),
        Section("Expected to fail, but did not: take these out of `expected`", passing),
        *_by_cause("Changes within their limits", _changes(cases)),
        Section("New series", edited),
    )


def gaps(summary: RunSummary) -> list[Section]:
    """What the run did not look at, and what a pass leaves unsaid."""
    cases = summary.cases
    unchecked = [Remark(case.key, _first_line(each)) for case in cases for each in _unchecked(case)]
    unbounded = [
        Remark(case.key, entry)
        for case in cases
        for each in case.failures
        if each.expected_reason and each.data.held_to and not case.row.previous_run_id
        if (entry := wording.entry_to_paste(case, each))
    ]
    uncompared = [
        Remark(case.key)
        for case in cases
        if summary.run.against and case.figures.runner and not case.row.previous_run_id
    ]
    ruined = [Remark(case.key, f"{case.row.float_sqnr_db:z.1f} dB") for case in cases if case.far_from_eager]
    lossy = [
        Remark(case.key, notice.message)
        for case in cases
        for notice in case.notices
        if notice.kind is Kind.PRECISION_LOSS and case.status is Status.PASS
    ]
    still_open = [
        Remark(case.key, wording.placed(each.finding))
        for case in cases
        for each in case.unseen
        if each.finding.triage is not Triage.EXPECTED
    ]
    elsewhere = [Remark(key, wording.placed(found[0])) for key, found in summary.open_elsewhere.items()]
    settled = [_last_result(each) for each in summary.unchanged if not each.open_failure]
    differed = [Remark(case.key) for case in cases if case.figures.shortcuts is Shortcuts.DIFFERED]
    skipped: dict[str | None, list[Remark]] = {}
    stood_in: dict[str, list[Remark]] = {}
    for case in cases:
        if case.stand_in:
            stood_in.setdefault(case.stand_in, []).append(Remark(case.key))
        if case.status is Status.SKIPPED:
            skipped.setdefault(case.row.skip_reason, []).append(Remark(case.key))
    return _filled(
        Section("Not run", [Remark(key) for key in summary.not_run], urgent=True),
        Section("Shortcuts turned off", differed, reason=_SHORTCUTS_OFF, urgent=True),
        Section("Still failing, in cases that this run does not have", elsewhere, urgent=True),
        Section(
            "Still failing, and not run again",
            [_last_result(each) for each in summary.still_failing],
            urgent=True,
        ),
        Section("Not run again", settled, reason="nothing that they depend on has changed"),
        Section("Not compared with a baseline", uncompared, reason="the other store has no result for these"),
        Section("Still open", still_open, reason="this run did not look for these, or they show by chance"),
        Section("Expected, with no bound", unbounded, reason=_UNBOUNDED),
        Section("Not checked", unchecked),
        Section("Passed, but far from eager", ruined, reason=_RUINED),
        Section("Predictions that differ from eager's", list(_flips(summary))),
        Section("Passed, with sums in float16", lossy, reason=_HALF_SUMS),
        Section("Cores that disagree", list(_core_differences(summary)), reason=_OTHER_KERNELS),
        *(Section("Run on a stand-in", each, reason=reason) for reason, each in stood_in.items()),
        *(Section("Skipped", each, reason=reason) for reason, each in skipped.items()),
    )


def _unchecked(case: CaseSummary) -> Iterator[str]:
    said = [each.message for each in case.notices if each.kind is Kind.UNCHECKED]
    yield from said
    for check in case.checks:
        if check.ran and check.reason and not any(each in check.reason for each in said):
            yield f"the `{check.name}` check: {check.reason}"


def _last_result(row: UnchangedRow) -> Remark:
    return Remark(row.key, wording.last_result(row))


def notices(case: CaseSummary) -> list[FindingRow]:
    """That the values changed is no second piece of news beside their being wrong, or right again."""
    wrong = any(each.kind is Kind.MISMATCH and each.triage is Triage.NEW for each in case.failures)
    mended = bool(case.fixes) and _accuracy_change(case) >= 0
    return [each for each in case.notices if not ((wrong or mended) and each.code in ("outputs", "layers"))]


def _flips(summary: RunSummary) -> Iterator[Remark]:
    for case in summary.cases:
        if (found := summary.classifications.get(case.key)) and found.flips:
            total = sum(each.predictions for each in found.classes)
            flips = [f"{each.sample} ({each.eager} -> {each.runtime})" for each in found.flips[:_NAMED]]
            flips += ["..."] * (found.flip_count > _NAMED)
            text = f"{found.flip_count:,} of {total:,}: {', '.join(flips)}"
            falls = [
                f"{each.label} ({each.eager:.2f} -> {each.runtime:.2f})"
                for each in found.classes[:_NAMED]
                if each.runtime < each.eager
            ]
            yield Remark(case.key, text + (f"; accuracy falls most in {', '.join(falls)}" if falls else ""))


def _core_differences(summary: RunSummary) -> Iterator[Remark]:
    """Each case against the first before it, in the suite's order, that it differs from."""
    cases = {case.key: case for case in summary.cases}
    earlier: dict[CaseKey, list[tuple[CaseSummary, CoreDifference]]] = {}
    for each in summary.core_differences:
        pair = (
            CaseKey(each.model, each.target, each.toolchain),
            CaseKey(each.model, each.other_target, each.toolchain),
        )
        if all(key in cases for key in pair):
            earlier.setdefault(pair[1], []).append((cases[pair[0]], each))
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
        yield Remark(case.key, text)


def _fixes(cases: Sequence[CaseSummary]) -> Iterator[tuple[str | None, Remark]]:
    for case in cases:
        for fix in case.fixes:
            finding = fix.finding
            where = f" in layer {finding.layer}" if finding.layer else ""
            since = f", failing since {finding.since:%Y-%m-%d}" if finding.since else ""
            yield fix.cause, Remark(case.key, f"{finding.kind}{where}{since}")


def _changes(cases: Sequence[CaseSummary]) -> Iterator[tuple[str | None, Remark]]:
    """The largest fall in accuracy first, since a long list is cut."""
    for case in sorted(cases, key=_accuracy_change):
        for notice in notices(case):
            if notice.kind not in (Kind.UNCHECKED, Kind.PRECISION_LOSS):
                yield notice.cause, Remark(case.key, _first_line(notice.message))


def _accuracy_change(case: CaseSummary) -> float:
    before, now = case.row.previous.previous_float_sqnr_db, case.row.float_sqnr_db
    return 0.0 if before is None or now is None else delta_db(before, now)


def _by_cause(title: str, found: Iterable[tuple[str | None, Remark]], *, good: bool = False) -> list[Section]:
    groups: dict[str | None, list[Remark]] = {}
    for cause, remark in found:
        groups.setdefault(cause, []).append(remark)
    return [Section(title, each, cause and wording.explained(cause), good) for cause, each in groups.items()]


def _filled(*sections: Section) -> list[Section]:
    return [section for section in sections if section.remarks]


def _first_line(text: str) -> str:
    return text.partition("\n")[0]
