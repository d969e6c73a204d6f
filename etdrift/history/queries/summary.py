"""A run as every summary needs it: terminal, Markdown, JUnit and HTML."""

import json
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path
from typing import Any

from etdrift.case import IN_MEMORY, CaseKey
from etdrift.compare.limits import OUTPUT_SQNR_DB, USABLE_SQNR_DB
from etdrift.findings import Kind
from etdrift.history.analysis.observation import is_acceptable, is_incomplete
from etdrift.history.storage.artifacts import TENSORS
from etdrift.history.storage.database import Database
from etdrift.history.storage.records import CaseRecord, case_ids, read_records, read_rows
from etdrift.history.storage.rows import (
    AcceptanceRow,
    CaseRow,
    FindingRow,
    Owner,
    RunRow,
    RunStatus,
    TrackedRow,
    UnchangedRow,
)
from etdrift.history.storage.runs import find_run, list_runs, planned_keys, reading
from etdrift.history.storage.schema import case_key, from_columns
from etdrift.history.storage.store import Store
from etdrift.registry.runners import RUNNERS, Capability
from etdrift.results import CheckRow, FallbackRow, Figures, GenerationRow, PassRow, TensorRow
from etdrift.vocabulary import FailOn, Status, Triage, Verdict

_UNTYPICAL_DB = 3.0  # twice the noise power
_USABLE_AGREEMENT = 0.5
_GAPS = frozenset({FailOn.SKIPPED, FailOn.UNCHECKED})
_FLIPS_KEPT = 200  # of each case; the view `predictions` has them all


@dataclass(frozen=True)
class CaseSummary:
    owner: Owner
    row: CaseRow  # with `new_series`, `expected_passing`, `skip_reason` and the worst SQNRs
    findings: tuple[FindingRow, ...]
    fixes: tuple[TrackedRow, ...]  # each with its finding as that was last seen
    # None when there is none, or it has been pruned.
    log_path: Path | None
    tensors_path: Path | None = None
    checks: tuple[CheckRow, ...] = ()
    unseen: tuple[TrackedRow, ...] = ()  # failures that are still open, and that this run did not have
    resumed: tuple[TrackedRow, ...] = ()  # the skip that this run has ended, which is no fix
    # The failures that `etdrift accept` has settled since. They are no longer among `findings`.
    accepted: tuple[FindingRow, ...] = ()
    acceptance: AcceptanceRow | None = None

    @property
    def key(self) -> CaseKey:
        return self.owner.key

    @property
    def status(self) -> Status:
        return self.row.status

    @property
    def figures(self) -> Figures:
        return self.row.figures

    @property
    def in_memory(self) -> bool:
        """Whether its model is in no file, so that no command can build it again."""
        return f'"{IN_MEMORY}"' in (self.row.definition or "")

    @property
    def failures(self) -> tuple[FindingRow, ...]:
        """All of them, including the expected ones and the faults of the machine."""
        return tuple(finding for finding in self.findings if finding.fails)

    @property
    def notices(self) -> tuple[FindingRow, ...]:
        return tuple(finding for finding in self.findings if not finding.fails)

    @property
    def regressions(self) -> tuple[FindingRow, ...]:
        """The failures that count against the model."""
        return tuple(each for each in self.failures if each.triage not in (None, Triage.EXPECTED))

    @property
    def has_new_failure(self) -> bool:
        return any(each.triage is Triage.NEW for each in self.failures)

    @property
    def failed_as_expected(self) -> bool:
        return bool(self.failures) and all(each.triage is Triage.EXPECTED for each in self.failures)

    @property
    def unchecked(self) -> bool:
        """Whether a check that was asked for did not run, or left something out."""
        notice = any(each.kind is Kind.UNCHECKED for each in self.findings)
        return notice or is_incomplete(self.checks)

    @property
    def skipped(self) -> bool:
        """Whether its runner is missing. Its status is still `fail` if its build had failed by then."""
        return self.status is Status.SKIPPED or bool(self.row.skip_reason and not self.figures.runner)

    def verdict(self, fail_on: Collection[FailOn] = (FailOn.ANY,)) -> Verdict:
        new, known = self.has_new_failure, bool(self.regressions)
        if _fails(fail_on, new=new, known=known, unchecked=self.unchecked, skipped=self.skipped):
            return Verdict.FAILED
        if self.lost_its_failures or any(each.machine_fault for each in self.failures):
            return Verdict.INCONCLUSIVE
        if self.skipped:
            return Verdict.SKIPPED
        return Verdict.EXCUSED if self.failures or self.accepted else Verdict.PASSED

    @property
    def stand_in(self) -> str | None:
        """If its runner is a stand-in for the real target, a sentence that says what was not run."""
        runner = RUNNERS[self.figures.runner] if self.figures.runner else None
        if runner and runner.has(Capability.SPECIFICATION) and self.figures.flash_bytes is None:
            return None  # nothing was compiled from the specification's program
        return runner.stands_in_for if runner else None

    @property
    def typical_sqnr_db(self) -> float | None:
        """The median sample's SQNR, if the worst sample gives a wrong idea of the model."""
        worst, median = self.row.float_sqnr_db, self.row.median_float_sqnr_db
        if worst is None or median is None or worst >= OUTPUT_SQNR_DB["float32"]:
            return None
        return median if median - worst >= _UNTYPICAL_DB else None

    @property
    def far_from_eager(self) -> bool:
        """Whether the backend is right, but the model has lost so much that it is of no use."""
        if (agreement := self.figures.top1_agreement) is not None:  # softmax ignores much of a logit's noise
            return self.status is Status.PASS and agreement < _USABLE_AGREEMENT
        sqnr = self.typical_sqnr_db or self.row.float_sqnr_db
        return self.status is Status.PASS and sqnr is not None and sqnr < USABLE_SQNR_DB

    @property
    def target_keys(self) -> Mapping[str, Any]:
        """The fields of its `Target`, as they were stored."""
        keys: Mapping[str, Any] = json.loads(self.row.definition or "{}").get("target", {})
        return keys

    @property
    def lost_its_failures(self) -> bool:
        """Whether it failed, and its findings were in a file that is damaged."""
        return self.status in (Status.FAIL, Status.ERROR) and not (self.failures or self.accepted)


@dataclass(frozen=True)
class CoreDifference:
    """One program gave other bits on two CPUs. A row of the view `core_differences`."""

    model: str
    target: str
    toolchain: str
    other_target: str
    same_outputs: bool
    method: str | None
    layer: str | None  # the first that differs


@dataclass(frozen=True)
class Flip:
    sample: str  # its file's name, or its number
    label: str
    eager: str | None
    runtime: str | None


@dataclass(frozen=True)
class ClassAccuracy:
    label: str
    predictions: int
    eager: float
    runtime: float


@dataclass
class Classification:
    """A classifier's answers in one run: its accuracy by class, and those that differ from eager's."""

    classes: list[ClassAccuracy] = field(default_factory=list)  # the largest fall first
    flips: list[Flip] = field(default_factory=list)
    flip_count: int = 0


@dataclass(frozen=True)
class RunSummary:
    run: RunRow
    cases: tuple[CaseSummary, ...]  # in the suite's order
    core_differences: tuple[CoreDifference, ...] = ()
    classifications: Mapping[CaseKey, Classification] = field(default_factory=dict)
    generations: Mapping[int, Sequence[GenerationRow]] = field(default_factory=dict)  # by `case_id`
    not_run: tuple[CaseKey, ...] = ()  # of an unfinished run
    # The open failures of the suite's cases that this run does not have.
    open_elsewhere: Mapping[CaseKey, Sequence[FindingRow]] = field(default_factory=dict)
    unchanged: tuple[UnchangedRow, ...] = ()  # not run again
    fallbacks: Mapping[int, Sequence[FallbackRow]] = field(default_factory=dict)  # on NPUs, by `case_id`
    passes: Mapping[int, Sequence[PassRow]] = field(default_factory=dict)  # by `case_id`
    memory: Mapping[int, Sequence[TensorRow]] = field(default_factory=dict)  # likewise

    @property
    def run_id(self) -> str:
        return self.run.run_id

    @property
    def missing(self) -> int:
        """How many of its cases have not run yet, or were lost."""
        return max(0, self.run.planned_cases - self.run.dropped_cases - len(self.cases) - len(self.unchanged))

    @property
    def still_failing(self) -> tuple[UnchangedRow, ...]:
        return tuple(each for each in self.unchanged if each.open_failure)

    def exit_status(self, fail_on: Collection[FailOn] = (FailOn.ANY,)) -> int:
        if self.run.status is not RunStatus.FINISHED:
            return 3
        verdicts = {case.verdict(fail_on) for case in self.cases}
        nothing_ran = not self.unchanged and all(case.skipped for case in self.cases)
        if nothing_ran and Verdict.FAILED not in {case.verdict(set(fail_on) - _GAPS) for case in self.cases}:
            return 3
        if Verdict.FAILED in verdicts or any(
            _fails(fail_on, known=bool(each.open_failure), unchecked=each.unchecked)
            for each in self.unchanged
        ):
            return 1
        return 3 if Verdict.INCONCLUSIVE in verdicts or self.missing else 0


def _fails(
    fail_on: Collection[FailOn], *, known: bool, unchecked: bool, new: bool = False, skipped: bool = False
) -> bool:
    """Applies `--fail-on`. SKIPPED and UNCHECKED fail more than ANY or NEW do, and alone they imply ANY."""
    only_new = FailOn.NEW in fail_on and FailOn.ANY not in fail_on
    gap = (unchecked and FailOn.UNCHECKED in fail_on) or (skipped and FailOn.SKIPPED in fail_on)
    return new or (known and not only_new) or gap


def read_run(store: Store, run_id: str | None = None, suite: str | None = None) -> RunSummary:
    """The latest run, unless one is named."""
    with reading(store) as database:
        return summarize_run(database, find_run(database, run_id, suite))


def read_flow_run(store: Store, flow_run_id: str) -> RunSummary | None:
    """The latest run that a flow run of Prefect recorded. It records one for each retry."""
    with reading(store) as database:
        run = next((each for each in list_runs(database) if each.flow_run_id == flow_run_id), None)
        return summarize_run(database, run) if run and not run.trigger.is_sweep else None


def summarize_run(database: Database, run: RunRow) -> RunSummary:
    ids = case_ids(database, run.run_id).values()
    acceptances = {
        row["case_id"]: from_columns(AcceptanceRow, row)
        for row in database.rows("acceptances_of_run", run_id=run.run_id)
    }
    found = (_after(acceptances.get(case.owner.case_id), case) for case in summarize_cases(database, ids))
    cases = tuple(sorted(found, key=lambda case: case.row.position))
    has_cores = any(case.row.cpu for case in cases)
    differences = database.rows("core_differences", run_id=run.run_id) if has_cores else []
    has_metrics = any(case.figures.metric_name for case in cases)
    classifications = _classifications(database, run.run_id) if has_metrics else {}
    generations = read_rows(
        database, "generations", [case.owner for case in cases if case.figures.kl is not None]
    )
    on_npu = [case.owner for case in cases if case.figures.npu_cycles_estimated is not None]
    planned = [] if run.status is RunStatus.FINISHED else planned_keys(database.store, run.run_id)
    rows = database.rows("view_of_run", "unchanged", run_id=run.run_id) if run.only_changed else []
    unchanged = {each.key: each for each in (from_columns(UnchangedRow, row) for row in rows)}
    done = {case.key for case in cases} | unchanged.keys()
    aside = run.against or run.trigger.is_sweep or any(case.in_memory for case in cases)
    covered = run.whole_suite and run.status is RunStatus.FINISHED
    elsewhere = {} if aside or covered else open_failures(database, run.suite, run.started_at, run.run_id)
    return RunSummary(
        run,
        cases,
        tuple(CoreDifference(**row) for row in differences),
        classifications,
        dict(generations),
        tuple(key for key in planned if key not in done),
        {key: found for key, found in elsewhere.items() if key not in unchanged},
        tuple(unchanged[key] for key in sorted(unchanged)),
        dict(read_rows(database, "fallbacks", on_npu)),
        dict(read_rows(database, "passes", [case.owner for case in cases])),
        dict(
            read_rows(database, "planned_tensors", [case.owner for case in cases if case.figures.sram_bytes])
        ),
    )


def _after(acceptance: AcceptanceRow | None, case: CaseSummary) -> CaseSummary:
    if acceptance is None:
        return case
    accepted = tuple(each for each in case.regressions if is_acceptable(each.kind, each.code))
    return replace(
        case,
        findings=tuple(each for each in case.findings if each not in accepted),
        unseen=tuple(each for each in case.unseen if each.reference_id is None),
        accepted=accepted,
        acceptance=acceptance,
    )


def open_failures(
    database: Database, suite: str, until: datetime, but_run: str | None = None
) -> dict[CaseKey, list[FindingRow]]:
    """A suite's open failures that are not expected, the newest first."""
    found: dict[CaseKey, list[FindingRow]] = {}
    for row in database.rows("open_in_suite", suite=suite, until=until, run_id=but_run):
        found.setdefault(case_key(row), []).append(from_columns(FindingRow, row))
    return found


def summarize_cases(database: Database, ids: Collection[int]) -> list[CaseSummary]:
    records = read_records(database, ids, ("findings", "tracked", "checks"))
    return [summarize_case(database.store, record) for record in records.values()]


def summarize_case(store: Store, record: CaseRecord) -> CaseSummary:
    row, run_id = record.row, record.owner.run_id
    ended = [each for each in record.tracked if each.fixed_run_id == run_id]
    return CaseSummary(
        record.owner,
        row,
        tuple(record.findings),
        tuple(each for each in ended if not each.finding.is_skip),
        store.existing(row.log_file),
        store.existing(row.artifact_folder and f"{row.artifact_folder}/{TENSORS}"),
        tuple(record.checks),
        tuple(each for each in record.still_open if each.seen_run_id != run_id),
        tuple(each for each in ended if each.finding.is_skip),
    )


def _classifications(database: Database, run_id: str) -> Mapping[CaseKey, Classification]:
    found: defaultdict[CaseKey, Classification] = defaultdict(Classification)
    for row in database.rows("class_accuracy", run_id=run_id):
        key = CaseKey(*map(row.pop, CaseKey._fields))
        found[key].classes.append(ClassAccuracy(**row))
    for row in database.rows("flips", run_id=run_id, most=_FLIPS_KEPT):
        case = found[CaseKey(*map(row.pop, CaseKey._fields))]
        case.flip_count = row.pop("total")
        case.flips.append(Flip(**row))
    return dict(found)
