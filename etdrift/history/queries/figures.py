"""The figures that history follows from night to night. Each has the name of its column in a view."""

import math
from dataclasses import dataclass
from typing import Any

from etdrift.compare.limits import OUTPUT_SQNR_DB

# Above this an SQNR is float32's rounding, and moves by many dB with the order of a sum.
NOISE_FLOOR_DB = OUTPUT_SQNR_DB["float32"]
# Less would print as no change.
VISIBLE_DB = 0.05


@dataclass(frozen=True)
class Tracked:
    name: str
    label: str
    unit: str = ""
    better: int = -1  # the sign of an improvement
    # A move of this size ranks like any other figure's. With None, it has a chart and its moves are no news.
    notable: float | None = None
    relative: bool = False  # `notable` is a share of the value

    def text(self, value: Any) -> str:
        if value is None:
            return ""
        if self.unit == "dB":
            return "exact" if value == math.inf else f"{value:.1f} dB"
        return f"{value:{',' if isinstance(value, int) else '.4g'}} {self.unit}".rstrip()

    def has_moved(self, before: float, after: float) -> bool:
        if self.unit == "dB":
            return abs(after - before) >= VISIBLE_DB
        return self.text(before) != self.text(after)

    def size(self, before: float, after: float) -> float:
        """In units of `notable`. An improvement is positive."""
        if self.unit == "dB":
            before, after = min(before, NOISE_FLOOR_DB), min(after, NOISE_FLOOR_DB)
        step = (self.notable or math.inf) * ((abs(before) or 1) if self.relative else 1)
        size = self.better * (after - before) / step
        return (math.inf if math.isfinite(after) else -math.inf) if math.isnan(size) else size

    def difference(self, before: float, after: float) -> str:
        change = after - before
        if not math.isfinite(change):
            return ""
        if self.unit == "dB":
            return f"{change:+.1f} dB"
        share = f" ({change / before:+.1%})" if before and self.relative else ""
        return f"{change:{'+,' if isinstance(change, int) else '+.3g'}}{share}"


def _cost(name: str, label: str, unit: str = "") -> Tracked:
    return Tracked(name, label, unit, notable=0.05, relative=True)


FIGURES = {
    each.name: each
    for each in (
        Tracked("float_sqnr_db", "SQNR against eager", "dB", 1, 3.0),
        Tracked("sqnr_db", "backend's SQNR", "dB", 1),
        Tracked("median_float_sqnr_db", "median sample's SQNR", "dB", 1),
        Tracked("metric_runtime", "metric", "", 1, 0.01),
        Tracked("metric_quantized", "metric, quantized", "", 1),
        Tracked("metric_eager", "metric, eager", "", 1),
        Tracked("kl", "KL divergence", notable=0.01),
        _cost("perplexity", "perplexity"),
        Tracked("top1_agreement", "top-1 agreement", "", 1, 0.05),
        Tracked("first_departure", "tokens before a departure", "", 1, 8),
        _cost("pte_bytes", ".pte size", "bytes"),
        _cost("planned_bytes", "planned memory", "bytes"),
        _cost("sram_bytes", "SRAM", "bytes"),
        _cost("flash_bytes", "flash", "bytes"),
        _cost("npu_cycles", "NPU cycles"),
        _cost("npu_cycles_estimated", "NPU cycles, estimated"),
        Tracked("cpu_ops", "operators on the CPU", notable=1),
        _cost("cpu_macs", "multiply-adds on the CPU"),
        Tracked("delegated_ops", "delegated operators", "", 1),
        Tracked("partitions", "partitions"),
        Tracked("latency_ms", "latency", "ms"),
        Tracked("layers_matched", "layers matched", "", 1),
        Tracked("seconds", "time to check", "s"),
    )
}
