"""A case's accuracy and cost, each beside its value in the run that the case was compared with."""

import math
from dataclasses import dataclass

from etdrift.history.analysis.changes import delta_db
from etdrift.history.queries.figures import FIGURES, VISIBLE_DB
from etdrift.history.queries.summary import CaseSummary
from etdrift.results import GenerationRow

_COSTS = {
    "cpu_ops": "operators on the CPU",
    "cpu_macs": "multiply-adds on the CPU",
    "pte_bytes": ".pte bytes",
    "planned_bytes": "planned bytes",
    "sram_bytes": "SRAM bytes",
    "npu_cycles": "NPU cycles",
    "npu_cycles_estimated": "NPU cycles, estimated",
}
# As the heads of narrow columns.
NPU_COSTS = {
    "npu_cycles_estimated": "Vela's cycles",
    "sram_bytes": "SRAM",
    "flash_bytes": "flash",
    "cpu_ops": "CPU ops",
    "cpu_macs": "CPU MACs",
}
GENERATION_FIGURES = ("departs at", "top-1", "KL", "backend's KL", "perplexity", "eager's")
_SQNR = FIGURES["float_sqnr_db"]


@dataclass(frozen=True)
class Figure:
    label: str
    now: str
    before: str | None = None  # set only when it moved
    change: str = ""
    worse: bool = False


def figures_of(case: CaseSummary) -> list[Figure]:
    """Those that were measured."""
    now, previous = case.figures, case.row.previous
    found = []
    if case.row.float_sqnr_db is not None:
        found.append(_accuracy(case.row.float_sqnr_db, previous.previous_float_sqnr_db))
    if now.metric_runtime is not None:
        found.append(
            _metric(now.metric_name or "metric", now.metric_runtime, previous.previous_metric_runtime)
        )
    for name, label in _COSTS.items():
        if (value := getattr(now, name)) is not None:
            found.append(_cost(label, value, getattr(previous, f"previous_{name}")))
    return found


def generation_figures(row: GenerationRow) -> list[str]:
    """Under GENERATION_FIGURES."""
    departure = f"{'none' if row.first_departure is None else row.first_departure} of {row.tokens}"
    divergences = (f"{each:.2g}" for each in (row.kl, row.backend_kl))
    return [
        departure,
        f"{row.top1_agreement:.2f}",
        *divergences,
        f"{row.perplexity:.4g}",
        f"{row.eager_perplexity:.4g}",
    ]


def sqnr_text(value: float | None) -> str:
    return _SQNR.text(value)


def _accuracy(now: float, before: float | None) -> Figure:
    label = "accuracy against eager"
    if before is None or abs(delta := delta_db(before, now)) < VISIBLE_DB:
        return Figure(label, sqnr_text(now))
    change = f"{delta:+.1f} dB" if math.isfinite(delta) else ""
    return Figure(label, sqnr_text(now), sqnr_text(before), change, delta < 0)


def _metric(label: str, now: float, before: float | None) -> Figure:
    if before is None or f"{before:.4g}" == f"{now:.4g}":
        return Figure(label, f"{now:.4g}")
    return Figure(label, f"{now:.4g}", f"{before:.4g}", f"{now - before:+.3g}", not now > before)


def _cost(label: str, now: int, before: int | None) -> Figure:
    if before is None or before == now:
        return Figure(label, f"{now:,}")
    share = f" ({(now - before) / before:+.1%})" if before else ""
    return Figure(label, f"{now:,}", f"{before:,}", f"{now - before:+,}{share}", now > before)
