"""The figures that history follows, and how they are shown. Each has the name of its column in a view."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from etdrift.compare.limits import OUTPUT_SQNR_DB
from etdrift.history.storage.rows import CaseRow
from etdrift.history.storage.schema import to_columns

# Above this an SQNR is float32's rounding, and moves by many dB with the order of a sum.
NOISE_FLOOR_DB = OUTPUT_SQNR_DB["float32"]
# Less would print as no change.
VISIBLE_DB = 0.05
_BARS = "▁▂▃▄▅▆▇█"
_MOST_BARS = 60
# Without a least range, a hundredth of a dB would fill a sparkline's whole height.
_LEAST_RANGE_DB = 1.0


@dataclass(frozen=True)
class Figure:
    name: str
    label: str
    unit: str = ""
    better: int = -1  # the sign of an improvement
    # The unit in which its moves are ranked among other figures'. With None, its moves are not listed.
    notable: float | None = None
    relative: bool = False  # `notable` is a share of the value

    def text(self, value: Any) -> str:
        if value is None:
            return ""
        if self.unit == "dB":
            return "exact" if value == math.inf else f"{value:.1f} dB"
        return f"{value:{',' if isinstance(value, int) else '.4g'}} {self.unit}".rstrip()


@dataclass(frozen=True)
class Move:
    """A figure in two runs."""

    figure: Figure
    before: float
    after: float

    @property
    def visible(self) -> bool:
        if self.figure.unit == "dB":
            return abs(self.after - self.before) >= VISIBLE_DB
        return self.figure.text(self.before) != self.figure.text(self.after)

    @property
    def improved(self) -> bool:
        return self.figure.better * (self.after - self.before) > 0

    @property
    def size(self) -> float:
        """In units of the figure's `notable`. An improvement is positive."""
        figure, before, after = self.figure, self.before, self.after
        if figure.unit == "dB":
            before, after = min(before, NOISE_FLOOR_DB), min(after, NOISE_FLOOR_DB)
        step = (figure.notable or math.inf) * ((abs(before) or 1) if figure.relative else 1)
        size = figure.better * (after - before) / step
        return (math.inf if math.isfinite(after) else -math.inf) if math.isnan(size) else size

    @property
    def difference(self) -> str:
        if not math.isfinite(change := self.after - self.before):
            return ""
        if self.figure.unit == "dB":
            return f"{change:+.1f} dB"
        share = f" ({change / self.before:+.1%})" if self.before and self.figure.relative else ""
        return f"{change:{'+,' if isinstance(change, int) else '+.3g'}}{share}"

    def __str__(self) -> str:
        values = " -> ".join(map(self.figure.text, (self.before, self.after)))
        return ", ".join(filter(None, (f"{self.figure.label} {values}", self.difference)))


def _cost(name: str, label: str, unit: str = "") -> Figure:
    return Figure(name, label, unit, notable=0.05, relative=True)


FIGURES = {
    each.name: each
    for each in (
        Figure("float_sqnr_db", "SQNR against eager", "dB", 1, 3.0),
        Figure("sqnr_db", "backend's SQNR", "dB", 1),
        Figure("median_float_sqnr_db", "median sample's SQNR", "dB", 1),
        Figure("metric_runtime", "metric", "", 1, 0.01),
        Figure("metric_quantized", "metric, quantized", "", 1),
        Figure("metric_eager", "metric, eager", "", 1),
        Figure("kl", "KL divergence", notable=0.01),
        _cost("perplexity", "perplexity"),
        Figure("top1_agreement", "top-1 agreement", "", 1, 0.05),
        Figure("first_departure", "tokens before a departure", "", 1, 8),
        _cost("pte_bytes", ".pte size", "bytes"),
        _cost("planned_bytes", "planned memory", "bytes"),
        _cost("sram_bytes", "SRAM", "bytes"),
        _cost("flash_bytes", "flash", "bytes"),
        _cost("npu_cycles", "NPU cycles"),
        _cost("npu_cycles_estimated", "NPU cycles, estimated"),
        Figure("cpu_ops", "operators on the CPU", notable=1),
        _cost("cpu_macs", "multiply-adds on the CPU"),
        Figure("delegated_ops", "delegated operators", "", 1),
        Figure("partitions", "partitions"),
        Figure("latency_ms", "latency", "ms"),
        Figure("layers_matched", "layers matched", "", 1),
        Figure("seconds", "time to check", "s"),
    )
}
sqnr_text = FIGURES["float_sqnr_db"].text
# The costs that a run's summary shows, with their labels there.
_COSTS = {
    "cpu_ops": "operators on the CPU",
    "cpu_macs": "multiply-adds on the CPU",
    "pte_bytes": ".pte bytes",
    "planned_bytes": "planned bytes",
    "sram_bytes": "SRAM bytes",
    "npu_cycles": "NPU cycles",
    "npu_cycles_estimated": "NPU cycles, estimated",
}


def case_moves(row: CaseRow) -> Iterator[Move]:
    """A case's accuracy and costs, each with its value in the run that the case was compared with."""
    figures = [
        replace(FIGURES["float_sqnr_db"], label="accuracy against eager"),
        replace(FIGURES["metric_runtime"], label=row.figures.metric_name or "metric"),
        *(_cost(name, label) for name, label in _COSTS.items()),
    ]
    values = to_columns(row)
    for figure in figures:
        now, before = values[figure.name], values[f"previous_{figure.name}"]
        if now is not None:
            yield Move(figure, now if before is None else before, now)


def sparkline(values: Sequence[float | None], figure: Figure = FIGURES["float_sqnr_db"]) -> str:
    """Where a bar stands for several runs it shows the worst, so that one bad night is not averaged away."""
    count = min(len(values), _MOST_BARS)
    spans = [
        values[index * len(values) // count : (index + 1) * len(values) // count] for index in range(count)
    ]
    worst = min if figure.better > 0 else max
    bars = [worst((value for value in span if value is not None), default=None) for span in spans]
    finite = [value for value in bars if value is not None and math.isfinite(value)]
    high = max(finite, default=0.0)
    low = min([*finite, high - (_LEAST_RANGE_DB if figure.unit == "dB" else 0)])
    top = len(_BARS) - (2 if math.inf in bars else 1)  # exact stands above every finite figure

    def bar(value: float | None) -> str:
        if value is None:
            return " "
        if not math.isfinite(value):
            return _BARS[-1 if value > 0 else 0]
        return _BARS[round((value - low) / (high - low) * top) if high > low else 0]

    return "".join(map(bar, bars))
