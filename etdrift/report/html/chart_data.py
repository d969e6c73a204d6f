"""The records that charts and their tables are drawn from: a case's nights, and its layers in one run."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any

from etdrift.findings import Kind
from etdrift.history.analysis.observation import is_acceptable
from etdrift.history.queries.figures import Figure, Move
from etdrift.history.queries.timelines import NOT_RUN, Change, Timeline
from etdrift.history.storage.rows import FindingRow
from etdrift.history.storage.upgrades import Columns
from etdrift.report import wording
from etdrift.support.text import printable
from etdrift.vocabulary import LayerStatus, Severity, Stage, Status, Triage

# A night in one letter, which is also its class in the style sheet.
MARKS = {
    "n": "new failure",
    "k": "known or flaky failure",
    "m": "fault of the machine",
    "s": "skipped",
    "x": "not run",
    "e": "failed as expected",
    "a": "failed, and was accepted",
    "c": "passed, with a change",
    "u": "passed, not fully checked",
    "p": "passed",
}
_ACCEPTED = "accepted"
_FAILURES_OF_A_NIGHT = 5
_FAILED = (Status.FAIL.value, Status.ERROR.value)
# The names of a layer chart's series.
LOCAL, LIMIT, OVER = "local", "local limit", "over its limit"
ACCUMULATED, EAGER = "accumulated", "against eager"
# JSON has no infinity. The charts draw this on a line of its own, which is named "exact".
INFINITE = 1e18
_TICKS = 5
# Without a least range, a hundredth of a dB would fill the whole height.
_LEAST_RANGE_DB = 4.0

_text = lru_cache(maxsize=2**15)(printable)  # the same names come night after night


def night_marks(line: Timeline) -> str:
    plain = {Status.PASS.value: "p", Status.SKIPPED.value: "s", NOT_RUN: "x"}
    marks = [plain.get(status, "m") for status in line["status"]]
    for change in line.changes:
        if change.moves or change.cause:
            marks[change.night] = marks[change.night].replace("p", "c")
    for night, (failures, unchecked) in enumerate(zip(line["failures"], line["unchecked"], strict=True)):
        if failures:
            marks[night] = _failure_mark(
                {_label(line, night, each) for each in night_failures(line, night) if not each.is_skip},
                marks[night],
            )
        elif unchecked:
            marks[night] = marks[night].replace("p", "u")
    return "".join(marks)


def night_failures(line: Timeline, night: int) -> list[FindingRow]:
    """The most urgent first, with only the columns that a timeline has."""
    return [
        FindingRow(
            Kind(each["kind"]),
            Severity.FAILURE,
            each["stage"] and Stage(each["stage"]),
            each["layer"],
            each["code"],
            each["message"],
            each["triage"] and Triage(each["triage"]),
            cause=each["cause"],
        )
        for each in line["failures"][night] or ()
    ]


def failed_nights(line: Timeline) -> list[int]:
    return [int(status in _FAILED) for status in line["status"]]


def night_record(line: Timeline) -> dict[str, Any]:
    return {
        "run": line["run_id"],
        "time": [micros // 10**6 for micros in line["started_at"]],
        "backfills": sum(line["backfilled"]),
        "marks": night_marks(line),
        "failed": failed_nights(line),
        "version": line["executorch_version"],
        "failures": {night: _failures(line, night) for night, each in enumerate(line["failures"]) if each},
        "upgrades": {night: printable(text) for night, text in line.upgrades.items()},
        "skipped": {night: printable(reason) for night, reason in enumerate(line["skip_reason"]) if reason},
        "firstChanged": {night: printable(layer) for night, layer in enumerate(line["layer"]) if layer},
        "figures": {name: figure_record(line, name) for name in line.figures},
        "changes": list(map(_change_record, line.changes)),
    }


def _change_record(change: Change) -> dict[str, Any]:
    moves = [
        {
            "figure": each.figure.name,
            "text": arrows(str(each)),
            "worse": each.size < 0,
            "better": each.size > 0,
        }
        for each in change.moves
    ]
    notes, cause = arrows("; ".join(change.notes)), arrows(wording.explained(change.cause))
    return {"night": change.night, "moves": moves, "notes": notes, "cause": cause}


def figure_record(line: Timeline, name: str) -> dict[str, Any]:
    figure = line.figure(name)
    decibels = figure.unit == "dB"
    values = numbers(line.figures[name], digits=2 if decibels else 9 if name == "kl" else 5)
    moved = {
        change.night: wording.explained(change.cause).partition(";")[0]
        for change in line.changes
        if _has_moved(figure, line.figures[name], change)
    }
    noted = sorted({**line.upgrades, **moved}.items())
    return {
        "label": printable(figure.label),
        "unit": figure.unit,
        "value": values,
        "notedAt": [night for night, _ in noted],
        "note": [arrows(text) for _, text in noted],
        "moved": [night in moved for night, _ in noted],
        **value_axis(values, decibels=decibels),
    }


def failure_counts(line: Timeline) -> list[str]:
    kinds = Counter(
        kind
        for night, failures in enumerate(line["failures"])
        if failures
        for kind in {each.what if each.is_skip else each.kind for each in night_failures(line, night)}
    )
    runs = wording.counted(len(line) - line["status"].count(NOT_RUN), "run")
    return [f"{kind} in {count:,} of {runs}" for kind, count in sorted(kinds.items())]


def _has_moved(figure: Figure, values: Sequence[Any], change: Change) -> bool:
    if figure.notable or figure.unit in ("ms", "s"):  # a timing differs every night
        return any(each.figure == figure for each in change.moves)
    before, after = values[change.night - 1], values[change.night]
    return None not in (before, after) and Move(figure, before, after).visible


def _label(line: Timeline, night: int, failure: FindingRow) -> str | None:
    """Its triage, unless it has been accepted since."""
    settled = line["accepted"][night] and is_acceptable(failure.kind, failure.code)
    return _ACCEPTED if settled and failure.triage is not Triage.EXPECTED else failure.triage


def _failure_mark(labels: set[str | None], otherwise: str) -> str:
    if Triage.NEW in labels:
        return "n"
    if otherwise == "s":
        return otherwise
    if labels & {Triage.KNOWN, Triage.FLAKY}:
        return "k"
    return "m" if None in labels else "a" if _ACCEPTED in labels else "e"


def _failures(line: Timeline, night: int) -> list[dict[str, str]]:
    return [
        {
            "title": printable(
                f"{each.what}{f', layer {each.layer}' if each.layer else ''} "
                f"({_label(line, night, each) or 'a fault of the machine'})"
            ),
            "message": printable(each.message),
            "cause": arrows(wording.explained(each.cause or "")),
        }
        for each in night_failures(line, night)[:_FAILURES_OF_A_NIGHT]
    ]


def arrows(text: str) -> str:
    return printable(text).replace(" -> ", " \N{RIGHTWARDS ARROW} ")


def layer_record(layers: Columns) -> dict[str, Any]:
    """A layer that has a limit in steps is judged in steps, so its local figure in dB is not drawn."""
    in_steps = [limit is not None for limit in layers["limit_steps"]]
    over = [at for at, status in enumerate(layers["status"]) if status == LayerStatus.FAIL]
    accumulated, eager = numbers(layers["sqnr_db"]), numbers(layers["float_sqnr_db"])
    quantized = any(ours not in (None, theirs) for ours, theirs in zip(eager, accumulated, strict=True))
    decibels = {
        LOCAL: numbers(
            None if steps else value for steps, value in zip(in_steps, layers["local_sqnr_db"], strict=True)
        ),
        ACCUMULATED: accumulated,
        EAGER: eager if quantized else [],
        LIMIT: numbers(layers["limit_db"]),
    }
    steps = numbers(
        (value if steps else None for steps, value in zip(in_steps, layers["local_steps"], strict=True)),
        nan=INFINITE,
    )
    step_limits = numbers(layers["limit_steps"])
    drawn = [name for name, values in decibels.items() if values.count(None) < len(values)]
    return {
        "name": list(map(_text, layers["layer"])),
        "layer": _labels(layers),
        "op": list(map(_text, layers["op"])),
        "dtype": layers["dtype"],
        "status": layers["status"],
        "reason": [_text(reason or "") for reason in layers["reason"]],
        "local": decibels[LOCAL],
        "accumulated": accumulated,
        "eager": eager,
        "limit": decibels[LIMIT],
        "steps": steps,
        "stepLimit": step_limits,
        "quantized": quantized,
        "hasSteps": steps.count(None) < len(steps),
        "stepTicks": step_ticks([*steps, *step_limits]),
        "stepSeries": [LOCAL, LIMIT, *([OVER] if any(in_steps[at] for at in over) else [])],
        "series": drawn + ([] if all(in_steps[at] for at in over) else [OVER]),
        "culprit": over[0] if over else None,
        **value_axis((value for values in decibels.values() for value in values), decibels=True),
    }


def _labels(layers: Columns) -> list[str]:
    """A fused layer goes by all its modules."""
    names = [
        " + ".join(modules) if modules and len(modules) > 1 else layer
        for layer, modules in zip(layers["layer"], layers["modules"], strict=True)
    ]
    if len(set(layers["method"])) > 1:
        names = [f"{method}: {name}" for method, name in zip(layers["method"], names, strict=True)]
    return list(map(_text, names))


def numbers(values: Iterable[Any], digits: int = 2, nan: float = -INFINITE) -> list[Any]:
    """Rounds the values for JSON. `nan` takes the place of NaN, which is as bad as a figure can be."""

    def number(value: Any) -> Any:
        if -INFINITE < value < INFINITE:
            return round(value, digits)
        return nan if math.isnan(value) else math.copysign(INFINITE, value)

    return [None if value is None else number(value) for value in values]


def value_axis(values: Iterable[Any], *, decibels: bool) -> dict[str, Any]:
    """The ticks and labels of an axis for `numbers`. Infinite values get a tick of their own at its end."""
    measured = set(values) - {None}
    above, below = INFINITE in measured, -INFINITE in measured
    ends = "-inf" if decibels else "NaN", "exact" if decibels else "inf"
    if not (finite := measured - {INFINITE, -INFINITE}):
        return {"yTicks": [0, 1], "yLabels": [ends[0] if below else "", ends[1] if above else ""]}
    low, high = min(finite), max(finite)
    whole = decibels or isinstance(low, int)
    least_range = _LEAST_RANGE_DB if decibels else (0 if high > low else abs(high) / 10) or float(high == low)
    margin = max((least_range - (high - low)) / 2, (high - low) / 50)
    step = _round_step(max((high - low + 2 * margin) / _TICKS, whole))
    floor = low - margin if decibels or low < 0 else max(0, low - margin)
    counts = range(math.floor(floor / step) - below, math.ceil((high + margin) / step) + above + 1)
    ticks = [step * count for count in counts]
    labels = [
        f"{tick:,.{max(0, -math.floor(math.log10(step)))}f}" if step > 1e-5 else f"{tick:.3g}"
        for tick in ticks
    ]
    labels[0], labels[-1] = ends[0] if below else labels[0], ends[1] if above else labels[-1]
    return {"yTicks": ticks, "yLabels": labels}


def step_ticks(values: Iterable[Any]) -> list[int]:
    highest = max((value for value in values if value is not None and value < INFINITE), default=1)
    ticks = [0, 1, 2] if highest < 16 else [0, 1, 4]
    while ticks[-1] <= highest:
        ticks.append(ticks[-1] * (2 if highest < 16 else 4))
    return ticks


def _round_step(least: float) -> float:
    power = 10.0 ** math.floor(math.log10(least))
    return next(size * power for size in (1, 2, 5, 10, 20) if size * power >= least)
