"""Says when a known or an expected failure has become news again."""

import math
from decimal import ROUND_CEILING, ROUND_FLOOR, Context

from etdrift.case import Bound, DriftLimits
from etdrift.compare.metric_falls import allowed_fall
from etdrift.findings import UNITS, Details
from etdrift.results import Figures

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
# A figure whose drift never fails still needs a step by which its failure counts as worse.
_STEPS = DriftLimits(latency_percent=100, perplexity_percent=10, top1_agreement=0.1, first_departure=2)
_DIGITS = 3


def has_worsened(earlier: Details, now: Details, limits: DriftLimits, figures: Figures) -> bool:
    """By more than its drift limit since it was last told of, so that small steps add up."""
    bound = bound_for(told_value(earlier), earlier.unit, limits, figures)
    return bound is not None and now.value is not None and not bound.holds(now.value, now.unit)


def told_value(details: Details) -> float | None:
    return details.value if details.told is None else details.told


def bound_for(value: float | None, unit: str | None, limits: DriftLimits, figures: Figures) -> Bound | None:
    """One drift limit worse than the value, rounded outward, so that another CPU stays within it."""
    if value is None or unit is None or unit not in UNITS:
        return None
    sign = UNITS[unit]
    if not math.isfinite(value):
        return Bound(sign * math.inf if math.isnan(value) else value, unit)
    worst = round(value + sign * _margin(value, unit, limits, figures), 12)
    context = Context(_DIGITS, ROUND_CEILING if sign > 0 else ROUND_FLOOR)
    return Bound(worst if unit == "cpu_ops" else float(context.create_decimal(repr(worst))), unit)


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
