"""A run's cases as tables of model by target."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from etdrift.history.queries.summary import CaseSummary, RunSummary
from etdrift.report.wording import CAVEATS, caveat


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
    """One for each toolchain."""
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
