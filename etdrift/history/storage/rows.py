"""The rows that history adds to those of `etdrift.results`.

Their fields are stored columns, so none may be removed, and one that is added needs a default.
"""

from dataclasses import dataclass, replace
from datetime import datetime
from enum import StrEnum
from typing import Any, Self

from etdrift.case import CaseKey
from etdrift.findings import Details, FindingKey, Kind
from etdrift.history.storage.upgrades import recovered_details
from etdrift.results import Figures
from etdrift.vocabulary import BuildStage, Severity, Stage, Status, Triage, Trigger

FIRST_RUN = "first run"  # the `new_series` of a case that has no past
SKIPPED = "skipped"  # the code of the failure of a case that no longer runs


class RunStatus(StrEnum):
    RUNNING = "running"
    FINISHED = "finished"
    INTERRUPTED = "interrupted"


@dataclass(frozen=True)
class RunRow:
    """A change of status adds a row. The latest one counts."""

    run_id: str
    suite: str
    started_at: datetime
    finished_at: datetime | None
    trigger: Trigger
    status: RunStatus
    planned_cases: int
    written_at: datetime
    git_commit: str | None = None
    git_branch: str | None = None
    git_dirty: bool | None = None
    against: str | None = None
    retention_days: int | None = None
    flow_run_id: str | None = None
    etdrift_version: str | None = None
    whole_suite: bool | None = None  # it set out to run every case that the suite then had
    dropped_cases: int = 0
    only_changed: bool = False  # the cases that it did not run again are in `unchanged`


@dataclass(frozen=True)
class Owner:
    """The columns that tie a row to its case."""

    case_id: int  # the time of recording in nanoseconds, so it also orders the cases
    run_id: str
    model: str
    target: str
    toolchain: str

    @property
    def key(self) -> CaseKey:
        return CaseKey(self.model, self.target, self.toolchain)


@dataclass(frozen=True)
class SeriesParts:
    weights_digest: str | None = None
    inputs_digest: str | None = None
    calibration_digest: str | None = None
    code_digest: str | None = None
    target_digest: str | None = None


@dataclass(frozen=True)
class CaseLineage:
    """Carried from run to run, so that judging a case reads a few rows however long its history is."""

    measured_id: int | None = None  # the latest case of the series that executed, which may be this one
    baseline_id: int | None = None
    # The latest conclusive case: this one, unless it was skipped or its machine failed.
    standing_id: int | None = None
    # Judged against something other than its own past, so it is no baseline for a later run.
    gate: bool = False
    environment: str | None = None  # digest of the toolchain's packages
    layers_digest: str | None = None
    setup_digest: str | None = None  # if the next run has the same, it expects the same bytes


@dataclass(frozen=True)
class Previous:
    """Figures of the case that this one was compared with. They are copied: it may be in another store."""

    previous_id: int | None = None
    previous_float_sqnr_db: float | None = None
    previous_metric_runtime: float | None = None
    previous_cpu_ops: int | None = None
    previous_pte_bytes: int | None = None
    previous_planned_bytes: int | None = None
    previous_sram_bytes: int | None = None
    previous_npu_cycles: int | None = None
    previous_npu_cycles_estimated: int | None = None
    previous_cpu_macs: int | None = None


@dataclass(frozen=True)
class CaseRow:
    suite: str
    started_at: datetime  # of the run
    status: Status
    figures: Figures
    parts: SeriesParts
    lineage: CaseLineage
    position: int = 0  # in the suite
    series: str | None = None
    new_series: str | None = None  # why this case starts one
    previous_run_id: str | None = None
    baseline_run_id: str | None = None
    skip_reason: str | None = None
    expected_passing: tuple[str, ...] = ()
    sqnr_db: float | None = None
    float_sqnr_db: float | None = None
    median_float_sqnr_db: float | None = None  # over the samples, of each one's worst output
    seconds: float | None = None
    executorch_version: str | None = None
    host: str | None = None
    cpu_model: str | None = None
    cpu_flags: str | None = None
    cpu: str | None = None  # the Arm core that the target names
    # Relative to the store, which may move.
    pte_file: str | None = None
    ptd_file: str | None = None
    log_file: str | None = None
    artifact_folder: str | None = None
    definition: str | None = None  # the Case, as JSON
    previous: Previous = Previous()
    fingerprint: str | None = None


@dataclass(frozen=True)
class UnchangedRow:
    """A case that a run did not run again, with how it last ended. That may be in another store."""

    run_id: str
    model: str
    target: str
    toolchain: str
    last_run_id: str
    last_status: Status
    open_failure: str | None = None  # the first that is not expected
    unchecked: bool = False

    @property
    def key(self) -> CaseKey:
        return CaseKey(self.model, self.target, self.toolchain)


@dataclass(frozen=True)
class FindingRow:
    kind: Kind
    severity: Severity
    stage: Stage | None
    layer: str | None
    code: str | None
    message: str
    triage: Triage | None = None  # None for a fault of the machine
    machine_fault: bool = False
    since: datetime | None = None
    since_run_id: str | None = None
    cause: str | None = None  # what had changed when it first appeared
    first_stage: BuildStage | None = None
    expected_reason: str | None = None
    details: str | None = None  # as JSON

    def __post_init__(self) -> None:
        if self.is_skip:  # its reason is in the message, and whatever else changed that night is not to blame
            object.__setattr__(self, "cause", None)

    @property
    def is_skip(self) -> bool:
        return (self.kind, self.code) == (Kind.UNCHECKED, SKIPPED)

    @property
    def fails(self) -> bool:
        return self.severity is Severity.FAILURE

    @property
    def data(self) -> Details:
        return Details.from_json(self.details) if self.details else recovered_details(self.key, self.message)

    @property
    def key(self) -> FindingKey:
        return FindingKey(self.kind, self.stage, self.layer, self.code)

    @property
    def title(self) -> str:
        """Such as "mismatch in layer head" or "error at lower"."""
        return f"{self.kind} in layer {self.layer}" if self.layer else self.what

    @property
    def what(self) -> str:
        """Such as "mismatch at run"."""
        if self.is_skip:
            return SKIPPED
        return f"{self.kind} at {self.stage}" if self.stage else self.kind

    @property
    def first_line(self) -> str:
        return self.message.partition("\n")[0]

    def with_details(self, **details: Any) -> Self:
        return replace(self, details=replace(self.data, **details).to_json())

    def with_note(self, sentence: str) -> Self:
        return replace(self, message=f"{self.message}. {sentence}")


@dataclass(frozen=True)
class TrackedRow:
    """A failure that is open after this run, even if the run did not look for it, or one fixed lately."""

    finding: FindingRow
    seen_run_id: str
    reference_id: int | None = None  # for drift and cost: the case that it fell behind
    fixed_run_id: str | None = None
    fixed_by: str | None = None
    seen_runs: int = 1
    checked_runs: int = 1  # the runs that looked for it, since it first showed
    quiet_runs: int = 0  # of those, the ones since it last showed


@dataclass(frozen=True)
class DriftRow:
    previous_run_id: str
    changed: tuple[str, ...]
    layer: str | None
    delta_db: float | None
    baseline_delta_db: float | None
    cause: str
    first_stage: BuildStage | None


@dataclass(frozen=True)
class PackageRow:
    """Stored with the first case of a run that has this environment."""

    environment: str
    package: str
    version: str


@dataclass(frozen=True)
class CauseRow:
    name: str
    value: str


@dataclass(frozen=True)
class CounterRow:
    name: str
    value: int


@dataclass(frozen=True)
class TimingRow:
    step: str
    seconds: float


@dataclass(frozen=True)
class AcceptanceRow:
    owner: Owner
    suite: str
    series: str
    accepted_at: datetime
    accepted_by: str
    reason: str


@dataclass(frozen=True)
class HuntRow:
    """One target of one hunt."""

    hunt_id: str
    suite: str
    target: str
    toolchain: str
    executorch_version: str
    started_at: datetime
    finished_at: datetime
    seed: int
    models: int
    operators: int
    unchecked: int  # models on which a check broke off
    changed: int | None  # by the target's own passes, recipe or lowering, if it has any
    pairs: int  # of operators that the backend has computed, in all hunts so far
    modes: int  # of an NPU's commands, likewise


@dataclass(frozen=True)
class FaultModelRow:
    """A shrunk model that shows a fault on one target. A fault's earliest one stands for it."""

    fault_id: str
    hunt_id: str
    found_at: datetime
    written_at: datetime  # a later row of the same model replaces it
    target: str
    kind: Kind
    stage: Stage | None
    layer: str | None
    code: str | None
    check: str | None
    message: str
    operators: tuple[str, ...]
    yours: bool
    lacking: bool  # the backend only lacks an operator
    source_text: str
    # By these, later failures are matched to it: see `hunts.symptoms`.
    symptom: str
    culprit: str
    conditions: tuple[str, ...] = ()
    pattern: tuple[str, ...] = ()
    reproduced: bool | None = None


@dataclass(frozen=True)
class SightingRow:
    """A hunt saw a fault on a target, or saw that it was gone."""

    fault_id: str
    hunt_id: str
    seen_at: datetime
    target: str
    toolchain: str
    executorch_version: str
    seen: bool
    models: int  # generated ones that had it


@dataclass(frozen=True)
class CoverageRow:
    """What a hunt adds to the counts of one feature."""

    hunt_id: str
    written_at: datetime
    target: str
    feature: str
    tried: int
    reached: int
    changed: int


@dataclass(frozen=True)
class CommitRow:
    case_id: int
