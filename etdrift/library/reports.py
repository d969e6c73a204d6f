"""What a `Result` hands out. The fields have the names and the meanings of the views' columns."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from datetime import datetime
from typing import Any, TypeVar

Report = TypeVar("Report", "FindingReport", "CheckReport", "CaseReport")


@dataclass(frozen=True)
class FindingReport:
    """A row of the view `findings`. `details` is parsed."""

    run_id: str = field(repr=False)
    model: str
    target: str
    toolchain: str = field(repr=False)
    kind: str
    severity: str
    stage: str | None
    layer: str | None
    code: str | None
    message: str
    triage: str | None
    machine_fault: bool = field(repr=False)
    since: datetime | None = field(repr=False)
    since_run_id: str | None = field(repr=False)
    cause: str | None = field(repr=False)
    first_stage: str | None = field(repr=False)
    expected_reason: str | None = field(repr=False)
    log_path: str | None = field(repr=False)
    details: Mapping[str, Any] = field(repr=False)


@dataclass(frozen=True)
class CheckReport:
    """A row of the view `checks`."""

    name: str
    outcome: str
    reason: str | None
    requested: bool


@dataclass(frozen=True)
class CaseReport:
    """The main columns of the view `cases`. `row` has them all."""

    model: str
    target: str
    toolchain: str
    status: str
    runner: str | None
    skip_reason: str | None
    sqnr_db: float | None
    float_sqnr_db: float | None
    layers_matched: int
    findings: tuple[FindingReport, ...]
    checks: tuple[CheckReport, ...] = field(repr=False)
    row: Mapping[str, Any] = field(repr=False)


@dataclass(frozen=True, eq=False)
class LayerTensors:
    """A tap's torch tensors, for the sample on which it was worst. Quantized ones are dequantized."""

    actual: Any  # the runtime's
    expected: Any  # the reference's, from the same inputs
    inputs: tuple[Any, ...]  # as the runtime had them
    sample: int
    scale: float | None  # one step, if the tensor is quantized


def from_row(report: type[Report], row: Mapping[str, Any], /, **others: Any) -> Report:
    return report(**{each.name: {**row, **others}[each.name] for each in fields(report)})
