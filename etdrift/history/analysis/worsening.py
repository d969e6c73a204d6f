"""Says when a known failure has become news again."""

import math

from etdrift.case import DriftLimits
from etdrift.findings import Details

_DEFAULTS = DriftLimits()
_PERCENTAGES = {
    "pte_bytes": "pte_bytes_percent",
    "planned_bytes": "planned_bytes_percent",
    "sram_bytes": "planned_bytes_percent",
    "npu_cycles": "npu_cycles_percent",
    "npu_cycles_estimated": "npu_cycles_percent",
    "latency_ms": "latency_percent",
}


def has_worsened(earlier: Details, now: Details, limits: DriftLimits) -> bool:
    """By more than its drift limit since it was last told of, so that small steps add up."""
    told, value = told_value(earlier), now.value
    if told is None or value is None or earlier.unit != now.unit:
        return False
    decibels = _DEFAULTS.sqnr_db if limits.sqnr_db is None else limits.sqnr_db
    assert decibels is not None
    match now.unit:
        case "dB" | "float_sqnr_db":
            return value < told - decibels
        case "steps":
            return value > max(told + 1, told * math.pow(10, decibels / 20))
        case "cpu_ops":
            return value > told + (limits.cpu_ops or 0)
        case "metric" | "metric_drop":
            fall = told - value if now.unit == "metric" else value - told
            limit = now.limit if limits.metric is None and now.unit == "metric_drop" else limits.metric
            return limit is not None and round(fall, 12) > limit
        case str(unit) if unit in _PERCENTAGES:
            percent = getattr(limits, _PERCENTAGES[unit])
            percent = getattr(_DEFAULTS, _PERCENTAGES[unit]) if percent is None else percent
            return percent is not None and value > told * (1 + percent / 100)
    return False


def told_value(details: Details) -> float | None:
    return details.value if details.told is None else details.told
