"""A case's nights, as the record that its charts and its table of changes are drawn from."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from etdrift.history.queries.figures import FIGURES, Tracked
from etdrift.history.queries.timelines import NOT_RUN, Change, Timeline
from etdrift.report import wording
from etdrift.report.html.axes import numbers, value_axis
from etdrift.report.printable import printable
from etdrift.vocabulary import Status, Triage

# A night in one letter, which is also its class in the style sheet.
MARKS = {
    "n": "new failure",
    "k": "known or flaky failure",
    "m": "fault of the machine",
    "s": "skipped",
    "x": "not run",
    "e": "failed as expected",
    "c": "passed, with a change",
    "u": "passed, not fully checked",
    "p": "passed",
}
_FAILURES_OF_A_NIGHT = 5
_FAILED = (Status.FAIL.value, Status.ERROR.value)


def night_marks(line: Timeline) -> str:
    plain = {Status.PASS.value: "p", Status.SKIPPED.value: "s", NOT_RUN: "x"}
    marks = [plain.get(status, "m") for status in line["status"]]
    for change in line.changes:
        if change.moves or change.cause:
            marks[change.night] = marks[change.night].replace("p", "c")
    for night, (failures, unchecked) in enumerate(zip(line["failures"], line["unchecked"], strict=True)):
        if failures:
            marks[night] = _failure_mark({each["triage"] for each in failures}, marks[night])
        elif unchecked:
            marks[night] = marks[night].replace("p", "u")
    return "".join(marks)


def failed_nights(line: Timeline) -> list[int]:
    return [int(status in _FAILED) for status in line["status"]]


def night_record(line: Timeline) -> dict[str, Any]:
    return {
        "run": line["run_id"],
        "time": [micros // 10**6 for micros in line["started_at"]],
        "marks": night_marks(line),
        "failed": failed_nights(line),
        "version": line["executorch_version"],
        "failures": {night: _failures(each) for night, each in enumerate(line["failures"]) if each},
        "upgrades": {night: printable(text) for night, text in line.upgrades.items()},
        "skipped": {night: printable(reason) for night, reason in enumerate(line["skip_reason"]) if reason},
        "firstChanged": {night: printable(layer) for night, layer in enumerate(line["layer"]) if layer},
        "figures": {name: figure_record(line, name) for name in line.figures},
        "changes": [
            {
                "night": change.night,
                "moves": [
                    {
                        "figure": each.figure.name,
                        "text": _arrows(str(each)),
                        "worse": each.size < 0,
                        "better": each.size > 0,
                    }
                    for each in change.moves
                ],
                "notes": _arrows("; ".join(change.notes)),
                "cause": _arrows(wording.explained(change.cause)),
            }
            for change in line.changes
        ],
        "counts": failure_counts(line),
    }


def figure_record(line: Timeline, name: str) -> dict[str, Any]:
    figure = FIGURES[name]
    decibels = figure.unit == "dB"
    values = numbers(line.figures[name], digits=2 if decibels else 9 if name == "kl" else 5)
    moved = {
        change.night: wording.explained(change.cause).partition(";")[0]
        for change in line.changes
        if _has_moved(figure, line.figures[name], change)
    }
    noted = sorted({**line.upgrades, **moved}.items())
    metric = (
        next(filter(None, reversed(line["metric_name"])), "metric") if name.startswith("metric") else "metric"
    )
    return {
        "label": printable(figure.label.replace("metric", metric)),
        "unit": figure.unit,
        "value": values,
        "notedAt": [night for night, _ in noted],
        "note": [_arrows(text) for _, text in noted],
        "moved": [night in moved for night, _ in noted],
        **value_axis(values, decibels=decibels),
    }


def failure_counts(line: Timeline) -> list[str]:
    kinds = Counter(
        kind for failures in line["failures"] if failures for kind in {each["kind"] for each in failures}
    )
    runs = wording.counted(len(line) - line["status"].count(NOT_RUN), "run")
    return [f"{kind} in {count:,} of {runs}" for kind, count in sorted(kinds.items())]


def _has_moved(figure: Tracked, values: Sequence[Any], change: Change) -> bool:
    if figure.notable or figure.unit in ("ms", "s"):  # a timing differs every night
        return any(each.figure is figure for each in change.moves)
    before, after = values[change.night - 1], values[change.night]
    return None not in (before, after) and figure.has_moved(before, after)


def _failure_mark(triages: set[str | None], otherwise: str) -> str:
    if Triage.NEW in triages:
        return "n"
    if otherwise == "s":
        return otherwise
    return "e" if triages == {Triage.EXPECTED} else "k" if triages & {Triage.KNOWN, Triage.FLAKY} else "m"


def _failures(failures: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
    return [
        {
            name: value and printable(wording.explained(value) if name == "cause" else value)
            for name, value in each.items()
        }
        for each in failures[:_FAILURES_OF_A_NIGHT]
    ]


def _arrows(text: str) -> str:
    return printable(text).replace(" -> ", " \N{RIGHTWARDS ARROW} ")
