"""Measures one record of a case against an earlier one: accuracy, delegation and cost."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from statistics import median_low

from etdrift.case import AUTO, Auto, DriftLimits
from etdrift.compare.generations import WORSE
from etdrift.compare.limits import OUTPUT_SQNR_DB
from etdrift.compare.metric_falls import allowed_drift
from etdrift.findings import SAFE_DEFAULTS, Kind
from etdrift.history.analysis.changes import delta_db, edited_parts
from etdrift.history.storage.records import Record
from etdrift.results import Figures, IoRow, OperatorRow, OutputRow
from etdrift.vocabulary import Stage

ACCURACY = "float_sqnr_db"
# Segments are padded to 128 bytes, so a program of a few kilobytes can gain this much from nothing.
_PADDING_BYTES = 256
_OPERATORS_SHOWN = 6
# A float model's divergence and perplexity move by less than this with the order of a sum.
_ROUNDING = 1e-4


@dataclass(frozen=True)
class Measure:
    """One figure beside its earlier value."""

    kind: Kind
    stage: Stage
    code: str
    text: str
    changed: bool
    worse: bool  # and worth a notice
    over_limit: bool
    value: float
    limit: float | None  # None when it is switched off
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


def measure(before: Record, after: Record, limits: DriftLimits) -> list[Measure]:
    """Has an entry for each figure that both records measured."""
    edited = edited_parts(before.row.parts, after.row.parts)
    # Other samples are harder or easier by themselves.
    only_samples = "inputs" in edited and set(edited) <= {"inputs", "calibration data"}
    accuracy = [*_accuracy(before, after, limits.sqnr_db), *_metric(before, after, limits.metric)]
    accuracy += _generations(before.row.figures, after.row.figures, limits)
    return [
        *([] if only_samples else accuracy),
        *_delegation(before, after, limits.cpu_ops),
        *_costs(before, after, limits),
    ]


def accuracy_delta(before: Record, after: Record) -> float | None:
    """Of the output that fared worst, among those that moved."""
    deltas = [each.delta for each in _accuracies(before.outputs, after.outputs)]
    return min(filter(None, deltas), default=0.0) if deltas else None


def worst(values: Sequence[float | None]) -> float | None:
    return min(
        (-math.inf if math.isnan(value) else value for value in values if value is not None), default=None
    )


def median_sample(outputs: Sequence[OutputRow]) -> float | None:
    """SQNR against eager. A sample counts by its worst output."""
    samples: dict[tuple[str, int], list[float | None]] = {}
    for row in outputs:
        samples.setdefault((row.method, row.sample), []).append(row.float_sqnr_db)
    figures = [figure for figure in map(worst, samples.values()) if figure is not None]
    return median_low(figures) if figures else None


def counts_otherwise(old: Figures, new: Figures) -> bool:
    """The earlier `cpu_ops` is of the lowered graph, and the later of the file."""
    return old.graph_cpu_ops is None and new.graph_cpu_ops is not None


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


def _accuracy(before: Record, after: Record, limit: float | None) -> Iterator[Measure]:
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
    yield Measure(Kind.DRIFT, Stage.RUN, ACCURACY, text, False, False, over, fallen.after, limit)


def _metric(before: Record, after: Record, setting: float | Auto | None) -> Iterator[Measure]:
    old, new = before.row.figures, after.row.figures
    if old.metric_runtime is None or new.metric_runtime is None or old.metric_name != new.metric_name:
        return
    limit = allowed_drift(old, new) if isinstance(setting, str) else setting
    fall = round(old.metric_runtime - new.metric_runtime, 12)  # so that 0.91 - 0.90 is not over 0.01
    lost = math.isnan(new.metric_runtime) and not math.isnan(old.metric_runtime)
    over = limit is not None and (fall > limit or lost)
    text = f"{new.metric_name} {old.metric_runtime:.4g} -> {new.metric_runtime:.4g}"
    text += f", a fall of more than {limit:.3g}" if over and not lost else ""
    yield Measure(
        Kind.DRIFT,
        Stage.RUN,
        "metric",
        text,
        abs(fall) > 0 or lost,
        fall > 0 or lost,
        over,
        new.metric_runtime,
        limit,
        SAFE_DEFAULTS if setting == AUTO else None,
    )


def _generations(before: Figures, after: Figures, limits: DriftLimits) -> Iterator[Measure]:
    for name, sign in WORSE.items():
        old, new = getattr(before, name), getattr(after, name)
        if old is None or new is None:
            continue
        in_percent = hasattr(limits, f"{name}_percent")
        limit = getattr(limits, f"{name}_percent" if in_percent else name)
        worse = sign * (new - old) > _ROUNDING * max(1, abs(old))
        over = (
            worse and limit is not None and sign * (new - old) > (old * limit / 100 if in_percent else limit)
        )
        text = f"{name} {old:.4g} -> {new:.4g}" + (f", limit {limit:g}{'%' * in_percent}" if over else "")
        yield Measure(Kind.DRIFT, Stage.RUN, name, text, worse, worse, over, new, limit)


def _delegation(before: Record, after: Record, limit: int | None) -> Iterator[Measure]:
    old, new = before.row.figures, after.row.figures
    if recounted := counts_otherwise(old, new):
        new = replace(new, cpu_ops=new.graph_cpu_ops)
    if old.cpu_ops is None or new.cpu_ops is None:
        return
    gained = new.cpu_ops - old.cpu_ops
    # With no delegate on either side nothing fell back: the graph is decomposed differently.
    worse = gained > 0 and (old.delegated_ops, new.delegated_ops) != (0, 0)
    over = worse and limit is not None and gained > limit
    text = f"operators on the CPU {old.cpu_ops} -> {new.cpu_ops}"
    if fallen := _fallen_back(before.operators, after.operators, only_known=recounted):
        text += f": {fallen}"
    yield Measure(
        Kind.DELEGATION_LOSS, Stage.PARTITION, "cpu_ops", text, gained != 0, worse, over, new.cpu_ops, limit
    )


def _fallen_back(before: Sequence[OperatorRow], after: Sequence[OperatorRow], only_known: bool) -> str:
    earlier = {row.op: row.cpu for row in before}
    after = [row for row in after if row.op in earlier or not only_known]
    gains = sorted((earlier.get(row.op, 0) - row.cpu, row.op) for row in after)
    names = [f"{op} (+{-loss})" for loss, op in gains if loss < 0]
    more = len(names) - _OPERATORS_SHOWN
    return ", ".join(names[:_OPERATORS_SHOWN]) + (f" and {more} more" if more > 0 else "")


def _cpu_work(before: Record, after: Record) -> str:
    """Cycles that left the NPU for the CPU are no gain."""
    old, new = before.row.figures.cpu_macs, after.row.figures.cpu_macs
    return (
        "" if old is None or new in (None, old) else f", while the CPU's multiply-adds go {old:,} -> {new:,}"
    )


def _costs(before: Record, after: Record, limits: DriftLimits) -> Iterator[Measure]:
    for code, stage, limit in (
        ("pte_bytes", Stage.LOWER, limits.pte_bytes_percent),
        ("planned_bytes", Stage.LOWER, limits.planned_bytes_percent),
        ("sram_bytes", Stage.LOWER, limits.planned_bytes_percent),
        ("npu_cycles_estimated", Stage.LOWER, limits.npu_cycles_percent),
        ("npu_cycles", Stage.RUN, limits.npu_cycles_percent),
        ("latency_ms", Stage.RUN, limits.latency_percent),
    ):
        old, new = getattr(before.row.figures, code), getattr(after.row.figures, code)
        if old is None or new is None:
            continue
        slack = _PADDING_BYTES if code == "pte_bytes" and limit else 0
        over = limit is not None and new - old > max(old * limit / 100, slack)
        repeats = code != "latency_ms"  # a timing differs every night, which is no news
        style = "," if repeats else ".3g"
        text = f"{code} {old:{style}} -> {new:{style}}" + (f" ({(new - old) / old:+.1%})" if old else "")
        text += f", limit {limit:g}%" if over else ""
        if code.startswith("npu_cycles") and new != old:
            text += _cpu_work(before, after)
        yield Measure(
            Kind.COST_INCREASE,
            stage,
            code,
            text,
            repeats and new != old,
            repeats and new > old,
            over,
            new,
            limit,
        )
