"""What the charts draw of one case. Each chart takes one record, whose lists are the columns of its rows."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

from etdrift.findings import Kind
from etdrift.history.queries.case_details import Moment
from etdrift.history.queries.summary import CaseSummary
from etdrift.report.printable import printable
from etdrift.results import LayerRow
from etdrift.vocabulary import LayerStatus, Status

Record = dict[str, Any]

# JSON has no infinity. The charts draw this on a line of its own, which is named "exact".
INFINITE = 1e9
LOCAL, LIMIT, OVER = "local", "local limit", "over its limit"
ACCUMULATED, EAGER, BACKEND, FAILED = "accumulated", "against eager", "backend error", "failed"
_NAMED_LAYERS = 24
_DB_TICKS = 6
# Without a least range, a hundredth of a dB would fill the whole height.
_LEAST_RANGE_DB = 4.0
# Version labels are this share of the width apart. The other marks have only their tooltips.
_LABEL_SPACING = 1 / 20


def layer_record(case: CaseSummary, layers: Sequence[LayerRow]) -> Record:
    """A layer that has a limit in steps is judged in steps, so its local figure in dB is not drawn."""
    methods = len({layer.method for layer in layers}) > 1
    local = [None if _in_steps(layer) else layer.local_sqnr_db for layer in layers]
    accumulated = [layer.sqnr_db for layer in layers]
    quantized = any(layer.float_sqnr_db not in (None, layer.sqnr_db) for layer in layers)
    eager = [layer.float_sqnr_db if quantized else None for layer in layers]
    limits = [layer.limit_db for layer in layers]
    steps = [layer.local_steps if _in_steps(layer) else None for layer in layers]
    step_limits = [layer.limit_steps for layer in layers]
    columns = {"local": local, "accumulated": accumulated, "eager": eager, "limit": limits}
    over = [layer for layer in layers if layer.status is LayerStatus.FAIL]
    series = {LOCAL: local, ACCUMULATED: accumulated, EAGER: eager, LIMIT: limits}
    marked, mark = _marked(case, layers)
    stride = math.ceil(len(layers) / _NAMED_LAYERS)
    return {
        "index": list(range(len(layers))),
        "layer": [printable(f"{each.method}: {each.layer}" if methods else each.layer) for each in layers],
        "op": [printable(layer.op) for layer in layers],
        "dtype": [layer.dtype for layer in layers],
        "status": [layer.status.value for layer in layers],
        "reason": [printable(layer.reason or "") for layer in layers],
        **{name: _numbers(values) for name, values in columns.items()},
        "steps": _numbers(steps, nan=INFINITE),
        "stepLimit": _numbers(step_limits),
        "hasSteps": any(value is not None for value in steps),
        "stepTicks": _step_ticks([*steps, *step_limits]),
        "stepSeries": [LOCAL, LIMIT, *([OVER] if any(map(_in_steps, over)) else [])],
        "series": _present(series) + ([] if all(map(_in_steps, over)) else [OVER]),
        "count": len(layers),
        "xTicks": list(range((marked or 0) % stride, len(layers), stride)),
        "marked": marked,
        "markLabel": mark,
        **_decibel_axis(value for values in columns.values() for value in values),
    }


def trend_record(moments: Sequence[Moment]) -> Record:
    eager = [moment.float_sqnr_db for moment in moments]
    failed = [moment.status in (Status.FAIL, Status.ERROR) for moment in moments]
    one_week = (moments[-1].started_at.date() - moments[0].started_at.date()).days < 7
    return {
        "index": [moment.nth for moment in moments],
        "run": [moment.run_id for moment in moments],
        "date": [f"{each.started_at:{'%m-%d %H:%M' if one_week else '%Y-%m-%d'}}" for each in moments],
        "status": [moment.status.value for moment in moments],
        "failed": failed,
        "eager": _numbers(eager),
        "backend": _numbers(moment.sqnr_db for moment in moments),
        "change": [printable(moment.change or "") for moment in moments],
        "upgrade": [printable(", ".join(moment.upgrades)) for moment in moments],
        "upgradeLabel": _spaced_labels(moments),
        "series": _present({EAGER: eager}) + ([FAILED] if any(failed) else []),
        "count": moments[-1].nth + 1,
        "xTicks": [moment.nth for moment in moments if moment.mark],
        **_decibel_axis(eager),
    }


def _in_steps(layer: LayerRow) -> bool:
    return layer.limit_steps is not None


def _marked(case: CaseSummary, layers: Sequence[LayerRow]) -> tuple[int | None, str]:
    """The culprit, or else the first layer whose values changed."""
    blamed = {finding.layer for finding in case.findings if finding.kind is Kind.MISMATCH}
    changed = {finding.layer for finding in case.findings if finding.kind is Kind.DRIFT}
    for index, layer in enumerate(layers):
        if layer.layer in blamed and layer.status is LayerStatus.FAIL:
            return index, printable(f"culprit: {layer.layer} ({layer.op})")
    for index, layer in enumerate(layers):
        if layer.layer in changed:
            return index, printable(f"first change: {layer.layer}")
    return None, ""


def _present(series: dict[str, list[float | None]]) -> list[str]:
    return [name for name, values in series.items() if any(value is not None for value in values)]


def _numbers(values: Iterable[float | None], nan: float = -INFINITE) -> list[float | None]:
    """`nan` stands for NaN, which is as bad as a figure can be."""
    return [
        None
        if value is None
        else nan
        if math.isnan(value)
        else round(max(-INFINITE, min(INFINITE, value)), 2)
        for value in values
    ]


def _decibel_axis(values: Iterable[float | None]) -> Record:
    measured = [value for value in values if value is not None]
    finite = [value for value in measured if math.isfinite(value)]
    exact, lost = math.inf in measured, any(not value > -math.inf for value in measured)
    if not finite:
        return {"yTicks": [0, 1], "yLabels": ["-inf" if lost else "", "exact" if exact else ""]}
    low, high = min(finite), max(finite)
    margin = max((_LEAST_RANGE_DB - (high - low)) / 2, (high - low) / 50)
    least = (high - low + 2 * margin) / _DB_TICKS
    step = next(size * 10**power for power in range(10) for size in (1, 2, 5) if size * 10**power >= least)
    first, last = math.floor((low - margin) / step) - lost, math.ceil((high + margin) / step) + exact
    ticks = [step * count for count in range(first, last + 1)]
    labels = list(map(str, ticks))
    labels[0], labels[-1] = "-inf" if lost else labels[0], "exact" if exact else labels[-1]
    return {"yTicks": ticks, "yLabels": labels}


def _step_ticks(values: Iterable[float | None]) -> list[int]:
    highest = max((value for value in values if value is not None and math.isfinite(value)), default=1)
    ticks = [0, 1, 2] if highest < 16 else [0, 1, 4]
    while ticks[-1] <= highest:
        ticks.append(ticks[-1] * (2 if highest < 16 else 4))
    return ticks


def _spaced_labels(moments: Sequence[Moment]) -> list[str]:
    labels, free_below = [], math.inf
    for moment in reversed(moments):
        fits = bool(moment.upgrades) and moment.nth <= free_below
        labels.append(printable(moment.upgrades[0]) if fits else "")
        if fits:
            free_below = moment.nth - _LABEL_SPACING * moments[-1].nth
    return labels[::-1]
