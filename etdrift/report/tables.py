"""The tables of a run that reports show: model by target, and a case's figures, outputs and builds."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from etdrift.history.analysis.drift import worst
from etdrift.history.queries.case_details import CaseDetails
from etdrift.history.queries.figures import sqnr_text
from etdrift.history.queries.summary import CaseSummary, RunSummary
from etdrift.report.wording import CAVEATS, caveat, grouped
from etdrift.results import BuildRow, FallbackRow, GenerationRow, OutputRow
from etdrift.vocabulary import BuildStage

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


@dataclass(frozen=True)
class BuildTable:
    """Builds side by side, with a row for each stage."""

    title: str
    headings: Sequence[str]
    stages: Mapping[BuildStage, Sequence[BuildRow | None]]  # None where a build did not get this far

    def differs(self, stage: BuildStage) -> bool:
        return len({build.digest for build in self.stages[stage] if build}) > 1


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


def build_tables(details: CaseDetails) -> list[BuildTable]:
    """This run's builds beside each other, and its first beside the previous run's, where they differ."""
    builds = sorted(details.builds, key=lambda row: row.attempt)
    attempts = grouped((f"build {row.attempt}, hash seed {row.hash_seed}", row) for row in builds)
    runs = {f"run {details.case.row.previous_run_id}": details.previous_builds, "this run": builds}
    firsts = {name: [row for row in rows if row.attempt == 1] for name, rows in runs.items()}
    tables = (
        _side_by_side("Builds of this run", attempts),
        _side_by_side("The build, beside the one it was compared with", firsts),
    )
    return [table for table in tables if any(map(table.differs, table.stages))]


def output_rows(outputs: Sequence[OutputRow]) -> list[list[str]]:
    """For each output its name and dtype, and the worst of its samples."""
    samples: dict[tuple[str, str], list[OutputRow]] = {}
    for row in outputs:
        name = row.output if row.method == "forward" else f"{row.output} of {row.method}"
        samples.setdefault((name, row.dtype), []).append(row)
    return [
        [
            *names,
            str(len(rows)),
            sqnr_text(worst([row.sqnr_db for row in rows])),
            sqnr_text(worst([row.float_sqnr_db for row in rows])),
            _largest([row.max_abs_err for row in rows]),
        ]
        for names, rows in samples.items()
    ]


def _side_by_side(title: str, builds: dict[str, list[BuildRow]]) -> BuildTable:
    by_stage = [{row.stage: row for row in rows} for rows in builds.values()]
    stages = {stage: [build.get(stage) for build in by_stage] for stage in BuildStage}
    return BuildTable(title, list(builds), {stage: cells for stage, cells in stages.items() if any(cells)})


def _largest(errors: Sequence[float | None]) -> str:
    negated = worst([None if error is None else -error for error in errors])
    return "" if negated is None else f"{abs(negated):.3g}"


def fallback_rows(rows: Sequence[FallbackRow]) -> list[tuple[str, str, str, str]]:
    """One for each layer and reason."""
    layers = grouped(((row.layer, row.reason, row.remedy), row.op) for row in rows)
    return [
        (layer, ", ".join(dict.fromkeys(ops)), why, remedy) for (layer, why, remedy), ops in layers.items()
    ]
