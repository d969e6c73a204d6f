"""The tables of a run that several formats show: model by target, and figures by case."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from etdrift.history.queries.summary import CaseSummary, RunSummary
from etdrift.report.wording import CAVEATS, caveat
from etdrift.results import GenerationRow

# The short headings of an NPU's costs.
NPU_COSTS = {
    "npu_cycles_estimated": "Vela's cycles",
    "sram_bytes": "SRAM",
    "flash_bytes": "flash",
    "cpu_ops": "CPU ops",
    "cpu_macs": "CPU MACs",
}


@dataclass(frozen=True)
class Matrix:
    toolchain: str
    corner: str  # the heading over the models
    targets: Sequence[str]
    rows: Mapping[str, Mapping[str, CaseSummary]]  # by model, then by target


def legend(summary: RunSummary) -> str:
    marks = {mark for case in summary.cases for mark in caveat(case)}
    explained = [f"{mark}: passed, but {words}" for mark, words in CAVEATS.items() if mark in marks]
    if any(case.typical_sqnr_db is not None for case in summary.cases):
        explained.insert(0, "median: the same for the median sample")
    return "; ".join(["dB: the worst output's SQNR against eager PyTorch", *explained])


def matrices(summary: RunSummary) -> list[Matrix]:
    """The table of model by target, for each toolchain."""
    toolchains: dict[str, dict[str, dict[str, CaseSummary]]] = {}
    for case in summary.cases:
        model, target, toolchain = case.key
        toolchains.setdefault(toolchain, {}).setdefault(model, {})[target] = case
    return [
        Matrix(
            toolchain,
            "model" if list(toolchains) == ["current"] else f"model ({toolchain})",
            list(dict.fromkeys(target for row in rows.values() for target in row)),
            rows,
        )
        for toolchain, rows in toolchains.items()
    ]


def generation_figures(row: GenerationRow) -> dict[str, str]:
    return {
        "departs at": f"{'none' if row.first_departure is None else row.first_departure} of {row.tokens}",
        "top-1": f"{row.top1_agreement:.2f}",
        "KL": f"{row.kl:.2g}",
        "backend's KL": f"{row.backend_kl:.2g}",
        "perplexity": f"{row.perplexity:.4g}",
        "eager's": f"{row.eager_perplexity:.4g}",
    }
