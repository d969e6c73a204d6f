"""Measures one record of a case against an earlier one: accuracy, delegation and cost."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from decimal import ROUND_CEILING, ROUND_FLOOR, Context
from statistics import median_low

from etdrift.case import AUTO, Auto, Bound, DriftLimits
from etdrift.compare.limits import OUTPUT_SQNR_DB, allowed_drift, allowed_fall
from etdrift.compare.measurements import WORSE
from etdrift.findings import SAFE_DEFAULTS, UNITS, Kind
from etdrift.history.analysis.changes import delta_db, differ, edited_parts
from etdrift.history.storage import upgrades
from etdrift.history.storage.records import CaseRecord
from etdrift.results import Figures, IoRow, OutputRow
from etdrift.vocabulary import Stage

ACCURACY = "float_sqnr_db"
# Segments are padded to 128 bytes, so a program of a few kilobytes can gain this much from nothing.
_PADDING_BYTES = 256
_OPERATORS_SHOWN = 6
# A float model's divergence and perplexity move by less than this with the order of a sum.
_ROUNDING = 1e-4
# The figures whose drift limit is a percentage, each with that limit's name.
_PERCENTAGES = {
    "pte_bytes": "pte_bytes_percent",
    "planned_bytes": "planned_bytes_percent",
    "sram_bytes": "planned_bytes_percent",
    "npu_cycles": "npu_cycles_percent",
    "npu_cycles_estimated": "npu_cycles_percent",
    "latency_ms": "latency_percent",
    "kl": "kl_percent",
    "perplexity": "perplexity_percent",
}
# A failure gets worse by one drift limit at a time. These stand in for the limits that are switched off.
_STEPS = DriftLimits(latency_percent=100, perplexity_percent=10, top1_agreement=0.1, first_departure=2)
_BOUND_DIGITS = 3


@dataclass(frozen=True)
class Measure:
    """One figure beside its earlier value."""

    code: str
    text: str
    value: float
    limit: float | None  # None when it is switched off
    over_limit: bool
    changed: bool = False
    worse: bool = False  # and worth a notice
    kind: Kind = Kind.DRIFT
    stage: Stage = Stage.RUN
    new_in: str | None = None  # the release that gave it a limit by default


@dataclass(frozen=True)
class _Accuracy:
    output: str
    before: float
    after: float
    floor: float

    @property
    def delta(self) -> float:
        return delta_db(self.before, self.after)


def measure(before: CaseRecord, after: CaseRecord, limits: DriftLimits) -> list[Measure]:
    """Compares each figure that both records measured."""
    edited = edited_parts(before.row.parts, after.row.parts)
    # Accuracy on other samples cannot be compared, since those are harder or easier by themselves.
    only_samples = "inputs" in edited and set(edited) <= {"inputs", "calibration data"}
    accuracy = [*_accuracy(before, after, limits.sqnr_db), *_metric(before, after, limits.metric)]
    accuracy += _generations(before.row.figures, after.row.figures, limits)
    costs = [
        *_delegation(before, after, limits.cpu_ops),
        *_costs(before.row.figures, after.row.figures, limits),
    ]
    return costs if only_samples else accuracy + costs


def bound_for(value: float | None, unit: str | None, limits: DriftLimits, figures: Figures) -> Bound | None:
    """The value made worse by one drift limit. It is rounded outward, so that another CPU stays within it."""
    if value is None or unit is None or unit not in UNITS:
        return None
    sign = UNITS[unit]
    if not math.isfinite(value):
        return Bound(sign * math.inf if math.isnan(value) else value, unit)
    worst = round(value + sign * _margin(value, unit, limits, figures), 12)
    context = Context(_BOUND_DIGITS, ROUND_CEILING if sign > 0 else ROUND_FLOOR)
    return Bound(worst if unit == "cpu_ops" else float(context.create_decimal(repr(worst))), unit)


def accuracy_delta(before: CaseRecord, after: CaseRecord) -> float | None:
    """The change in dB of the output that fared worst, among those that moved."""
    deltas = [each.delta for each in _accuracies(before.outputs, after.outputs)]
    return min(filter(None, deltas), default=0.0) if deltas else None


def worst(values: Sequence[float | None]) -> float | None:
    return min(
        (-math.inf if math.isnan(value) else value for value in values if value is not None), default=None
    )


def median_sample(outputs: Sequence[OutputRow]) -> float | None:
    """The median over the samples of the SQNR against eager. A sample counts by its worst output."""
    samples: dict[tuple[str, int], list[float | None]] = {}
    for row in outputs:
        samples.setdefault((row.method, row.sample), []).append(row.float_sqnr_db)
    figures = [figure for figure in map(worst, samples.values()) if figure is not None]
    return median_low(figures) if figures else None


def io_changes(before: Sequence[IoRow], after: Sequence[IoRow]) -> list[str]:
    earlier = {(row.method, row.direction, row.name): row for row in before}
    changes = []
    for new in after:
        old = earlier.get((new.method, new.direction, new.name), new)
        moved = [
            f"{name.replace('_', ' ')} {getattr(old, name):{style}} -> {getattr(new, name):{style}}"
            for name, style in (("dtype", ""), ("scale", ".9g"), ("zero_point", "d"))
            if getattr(old, name) != getattr(new, name)
        ]
        if moved:
            label = f"the {new.name}" if new.name == new.direction else f"{new.direction} {new.name}"
            changes.append(f"{label}: {', '.join(moved)}")
    return changes


def _accuracies(before: Sequence[OutputRow], after: Sequence[OutputRow]) -> list[_Accuracy]:
    """Each output's worst sample, among the samples that both records have."""
    earlier = {(row.method, row.output, row.sample): row.float_sqnr_db for row in before}
    pairs: dict[tuple[str, str, str], list[tuple[float | None, float | None]]] = {}
    for row in after:
        old = earlier.get((row.method, row.output, row.sample))
        if old is not None and row.float_sqnr_db is not None:
            pairs.setdefault((row.method, row.output, row.dtype), []).append((old, row.float_sqnr_db))
    found = []
    for (method, output, dtype), samples in pairs.items():
        old, new = (worst(side) or 0.0 for side in zip(*samples, strict=True))
        name = output if method == "forward" else f"{output} of {method}"
        found.append(_Accuracy(name, old, new, OUTPUT_SQNR_DB.get(dtype, math.inf)))
    return found


def _accuracy(before: CaseRecord, after: CaseRecord, limit: float | None) -> Iterator[Measure]:
    outputs = _accuracies(before.outputs, after.outputs)
    if not outputs:
        return
    # Above the floor, the figure is the dtype's rounding and moves by many dB with the order of a sum.
    audible = [each for each in outputs if min(each.before, each.after) <= each.floor]
    fallen = min(audible or outputs, key=lambda each: each.delta)
    over = bool(audible) and limit is not None and fallen.delta < -limit
    whose = "" if fallen.output == "output" else f" of output {fallen.output}"
    text = f"accuracy{whose} against eager {fallen.before:.1f} -> {fallen.after:.1f} dB"
    text += f", a fall of more than {limit:g} dB" if over else ""
    yield Measure(ACCURACY, text, fallen.after, limit, over)


def _metric(before: CaseRecord, after: CaseRecord, setting: float | Auto | None) -> Iterator[Measure]:
    old, new = before.row.figures, after.row.figures
    if old.metric_runtime is None or new.metric_runtime is None or old.metric_name != new.metric_name:
        return
    limit = allowed_drift(old, new) if isinstance(setting, str) else setting
    fall = round(old.metric_runtime - new.metric_runtime, 12)  # so that 0.91 - 0.90 is not over 0.01
    lost = math.isnan(new.metric_runtime) and not math.isnan(old.metric_runtime)
    over = limit is not None and (fall > limit or lost)
    text = f"{new.metric_name} {old.metric_runtime:.4g} -> {new.metric_runtime:.4g}"
    text += f", a fall of more than {limit:.3g}" if over and not lost else ""
    changed, worse = abs(fall) > 0 or lost, fall > 0 or lost
    new_in = SAFE_DEFAULTS if setting == AUTO else None
    yield Measure("metric", text, new.metric_runtime, limit, over, changed, worse, new_in=new_in)


def _generations(before: Figures, after: Figures, limits: DriftLimits) -> Iterator[Measure]:
    for name, sign in WORSE.items():
        old, new = getattr(before, name), getattr(after, name)
        if old is None or new is None:
            continue
        limit, unit = getattr(limits, _PERCENTAGES.get(name, name)), "%" if name in _PERCENTAGES else ""
        loss = sign * (new - old)
        worse = loss > _ROUNDING * max(1, abs(old))
        over = worse and limit is not None and loss > (old * limit / 100 if unit else limit)
        text = f"{name} {old:.4g} -> {new:.4g}" + (f", limit {limit:g}{unit}" if over else "")
        yield Measure(name, text, new, limit, over, worse, worse)


def _delegation(before: CaseRecord, after: CaseRecord, limit: int | None) -> Iterator[Measure]:
    after = upgrades.with_operators_counted_like(before, after)
    old, new = before.row.figures, after.row.figures
    if old.cpu_ops is None or new.cpu_ops is None:
        return
    gained = new.cpu_ops - old.cpu_ops
    # With no delegate on either side nothing fell back: the graph is decomposed differently.
    worse = gained > 0 and (old.delegated_ops, new.delegated_ops) != (0, 0)
    over = worse and limit is not None and gained > limit
    text = f"operators on the CPU {old.cpu_ops} -> {new.cpu_ops}"
    earlier = {row.op: row.cpu for row in before.operators}
    gains = sorted((earlier.get(row.op, 0) - row.cpu, row.op) for row in after.operators)
    if names := [f"{op} (+{-loss})" for loss, op in gains if loss < 0]:
        more = len(names) - _OPERATORS_SHOWN
        text += f": {', '.join(names[:_OPERATORS_SHOWN])}" + (f" and {more} more" if more > 0 else "")
    yield Measure(
        "cpu_ops", text, new.cpu_ops, limit, over, gained != 0, worse, Kind.DELEGATION_LOSS, Stage.PARTITION
    )


def _costs(before: Figures, after: Figures, limits: DriftLimits) -> Iterator[Measure]:
    before = replace(before, sram_bytes=upgrades.comparable_sram_bytes(before, after))
    for code in (
        "pte_bytes",
        "planned_bytes",
        "sram_bytes",
        "npu_cycles_estimated",
        "npu_cycles",
        "latency_ms",
    ):
        old, new, limit = getattr(before, code), getattr(after, code), getattr(limits, _PERCENTAGES[code])
        if old is None or new is None:
            continue
        slack = _PADDING_BYTES if code == "pte_bytes" and limit else 0
        over = limit is not None and new - old > max(old * limit / 100, slack)
        repeats = code != "latency_ms"  # a timing differs every night, which is no news
        style = "," if repeats else ".3g"
        text = f"{code} {old:{style}} -> {new:{style}}" + (f" ({(new - old) / old:+.1%})" if old else "")
        text += f", limit {limit:g}%" if over else ""
        changed, macs = repeats and new != old, (before.cpu_macs, after.cpu_macs)
        if changed and code.startswith("npu_cycles") and differ(*macs):  # work may have moved to the CPU
            text += f", while the CPU's multiply-adds go {macs[0]:,} -> {macs[1]:,}"
        stage = Stage.RUN if code in ("npu_cycles", "latency_ms") else Stage.LOWER
        yield Measure(code, text, new, limit, over, changed, changed and new > old, Kind.COST_INCREASE, stage)


def _margin(value: float, unit: str, limits: DriftLimits, figures: Figures) -> float:
    def limit(name: str) -> float:
        own = getattr(limits, name)
        return float(getattr(_STEPS, name) if own is None else own)

    match unit:
        case "dB" | "float_sqnr_db":
            return limit("sqnr_db")
        case "steps":
            return max(1, value * (math.pow(10, limit("sqnr_db") / 20) - 1))
        case "share":  # each wrong value adds as much noise power
            return value * (math.pow(10, limit("sqnr_db") / 10) - 1)
        case "metric" | "metric_drop":
            if isinstance(limits.metric, int | float):
                return limits.metric
            return allowed_fall(value if unit == "metric" else (figures.metric_eager or 0) - value, figures)
        case _ if unit in _PERCENTAGES:
            return value * limit(_PERCENTAGES[unit]) / 100
    return limit(unit)
