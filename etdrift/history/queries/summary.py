"""A run as every summary needs it: terminal, Markdown, JUnit and HTML."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path

from etdrift.case import IN_MEMORY, CaseKey
from etdrift.compare.limits import OUTPUT_SQNR_DB, USABLE_SQNR_DB
from etdrift.compare.outcomes import is_incomplete
from etdrift.findings import Kind
from etdrift.history.queries.predictions import Classification, read_classifications
from etdrift.history.storage.database import Database
from etdrift.history.storage.records import read_cases, read_rows
from etdrift.history.storage.rows import (
    CaseRow,
    FindingRow,
    Owner,
    RunRow,
    RunStatus,
    TrackedRow,
    UnchangedRow,
)
from etdrift.history.storage.runs import find_run, list_runs, planned_keys, reading
from etdrift.history.storage.schema import from_columns
from etdrift.history.storage.store import Store
from etdrift.registry.runners import RUNNERS, Capability
from etdrift.results import CheckRow, Figures, GenerationRow
from etdrift.vocabulary import FailOn, Severity, Status, Triage, Trigger, Verdict

_UNTYPICAL_DB = 3.0  # twice the noise power
_USABLE_AGREEMENT = 0.5
_GAPS = frozenset({FailOn.SKIPPED, FailOn.UNCHECKED})
_SWEEPS = (Trigger.BACKFILL, Trigger.BISECT)


@dataclass(frozen=True)
class Fix:
    finding: FindingRow  # as it was last seen
    cause: str | None


@dataclass(frozen=True)
class CaseSummary:
    owner: Owner
    row: CaseRow  # with `new_series`, `expected_passing`, `skip_reason` and the worst SQNRs
    findings: tuple[FindingRow, ...]
    fixes: tuple[Fix, ...]
    # None when there is none, or it has been pruned.
    log_path: Path | None
    pte_path: Path | None
    tensors_path: Path | None = None
    checks: tuple[CheckRow, ...] = ()
    unseen: tuple[TrackedRow, ...] = ()  # failures that are still open, and that this run did not have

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
        """No file holds its model, so no command can build it again."""
        return f'"{IN_MEMORY}"' in (self.row.definition or "")

    @property
    def failures(self) -> tuple[FindingRow, ...]:
        """With the expected ones, and the machine's."""
        return tuple(finding for finding in self.findings if finding.severity is Severity.FAILURE)

    @property
    def notices(self) -> tuple[FindingRow, ...]:
        return tuple(finding for finding in self.findings if finding.severity is Severity.NOTICE)

    @property
    def regressions(self) -> tuple[FindingRow, ...]:
        """The failures that count against the model."""
        return tuple(each for each in self.failures if each.triage not in (None, Triage.EXPECTED))

    @property
    def failed_as_expected(self) -> bool:
        return bool(self.failures) and all(each.triage is Triage.EXPECTED for each in self.failures)

    @property
    def unchecked(self) -> bool:
        """A check that was asked for did not run, or left something out."""
        notice = any(each.kind is Kind.UNCHECKED for each in self.findings)
        return notice or is_incomplete(self.checks)

    @property
    def skipped(self) -> bool:
        """Its runner is missing. Its status is `fail` if its build had a failure before that showed."""
        return self.status is Status.SKIPPED or bool(self.row.skip_reason and not self.figures.runner)

    def verdict(self, fail_on: Collection[FailOn] = (FailOn.ANY,)) -> Verdict:
        new = any(each.triage is Triage.NEW for each in self.regressions)
        if _fails(
            fail_on, new=new, known=bool(self.regressions), unchecked=self.unchecked, skipped=self.skipped
        ):
            return Verdict.FAILED
        if self.lost_its_failures or any(each.machine_fault for each in self.failures):
            return Verdict.INCONCLUSIVE
        if self.skipped:
            return Verdict.SKIPPED
        return Verdict.EXCUSED if self.failures else Verdict.PASSED

    @property
    def stand_in(self) -> str | None:
        """What its runner stood in for, and so did not run."""
        runner = RUNNERS[self.figures.runner] if self.figures.runner else None
        if runner and runner.has(Capability.SPECIFICATION) and self.figures.flash_bytes is None:
            return None  # nothing was compiled from the specification's program
        return runner.stands_in_for if runner else None

    @property
    def typical_sqnr_db(self) -> float | None:
        """The median sample's, where the worst one gives a wrong idea of the model."""
        worst, median = self.row.float_sqnr_db, self.row.median_float_sqnr_db
        if worst is None or median is None or worst >= OUTPUT_SQNR_DB["float32"]:
            return None
        return median if median - worst >= _UNTYPICAL_DB else None

    @property
    def far_from_eager(self) -> bool:
        """The backend is right, and the model is of no use."""
        if (agreement := self.figures.top1_agreement) is not None:  # softmax ignores much of a logit's noise
            return self.status is Status.PASS and agreement < _USABLE_AGREEMENT
        sqnr = self.typical_sqnr_db or self.row.float_sqnr_db
        return self.status is Status.PASS and sqnr is not None and sqnr < USABLE_SQNR_DB

    @property
    def lost_its_failures(self) -> bool:
        """To a damaged file."""
        return self.status in (Status.FAIL, Status.ERROR) and not self.failures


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
class RunSummary:
    run: RunRow
    cases: tuple[CaseSummary, ...]  # in the suite's order
    core_differences: tuple[CoreDifference, ...] = ()
    classifications: Mapping[CaseKey, Classification] = field(default_factory=dict)
    generations: Mapping[int, Sequence[GenerationRow]] = field(default_factory=dict)  # by `case_id`
    not_run: tuple[CaseKey, ...] = ()  # of an unfinished run
    open_elsewhere: Mapping[CaseKey, Sequence[FindingRow]] = field(
        default_factory=dict
    )  # in the suite's other cases
    unchanged: tuple[UnchangedRow, ...] = ()  # not run again

    @property
    def run_id(self) -> str:
        return self.run.run_id

    @property
    def counts(self) -> Counter[Status]:
        return Counter(case.status for case in self.cases)

    @property
    def missing(self) -> int:
        """How many of its cases have not run yet, or were lost."""
        return max(0, self.run.expected_cases - len(self.cases) - len(self.unchanged))

    @property
    def still_failing(self) -> tuple[UnchangedRow, ...]:
        return tuple(each for each in self.unchanged if each.open_failure)

    @property
    def is_whole(self) -> bool:
        """False when a case has not run, or a damaged file took it or its failures."""
        lost = any(case.lost_its_failures for case in self.cases)
        return not self.missing and not lost

    def exit_status(self, fail_on: Collection[FailOn] = (FailOn.ANY,)) -> int:
        if self.run.status is not RunStatus.FINISHED:
            return 3
        verdicts = {case.verdict(fail_on) for case in self.cases}
        verdicts |= {
            Verdict.FAILED
            if _fails(fail_on, known=bool(each.open_failure), unchecked=each.unchecked)
            else Verdict.PASSED
            for each in self.unchanged
        }
        nothing_ran = not self.unchanged and all(case.skipped for case in self.cases)
        if nothing_ran and all(
            case.verdict(set(fail_on) - _GAPS) is not Verdict.FAILED for case in self.cases
        ):
            return 3
        if Verdict.FAILED in verdicts:
            return 1
        return 3 if Verdict.INCONCLUSIVE in verdicts or self.missing else 0


def _fails(
    fail_on: Collection[FailOn], *, known: bool, unchecked: bool, new: bool = False, skipped: bool = False
) -> bool:
    """SKIPPED and UNCHECKED add to the other two, and alone they add to ANY."""
    only_new = FailOn.NEW in fail_on and FailOn.ANY not in fail_on
    gap = (unchecked and FailOn.UNCHECKED in fail_on) or (skipped and FailOn.SKIPPED in fail_on)
    return new or (known and not only_new) or gap


def read_run(store: Store, run_id: str | None = None, suite: str | None = None) -> RunSummary:
    """The latest run, unless one is named."""
    with reading(store) as database:
        return summarize_run(database, find_run(database, run_id, suite))


def read_flow_run(store: Store, flow_run_id: str) -> RunSummary | None:
    """The latest that this run of Prefect's recorded. It has one for each retry."""
    with reading(store) as database:
        run = next((each for each in list_runs(database) if each.flow_run_id == flow_run_id), None)
        return summarize_run(database, run) if run and run.trigger not in _SWEEPS else None


def summarize_run(database: Database, run: RunRow) -> RunSummary:
    ids = [row["case_id"] for row in database.rows("cases_of_run", run_id=run.run_id)]
    cases = tuple(sorted(summarize_cases(database, ids), key=lambda case: case.row.position))
    has_cores = any(case.row.cpu for case in cases)
    differences = database.rows("core_differences", run_id=run.run_id) if has_cores else []
    has_metrics = any(case.figures.metric_name for case in cases)
    classifications = read_classifications(database, run.run_id) if has_metrics else {}
    generations = read_rows(
        database, "generations", [case.owner for case in cases if case.figures.kl is not None]
    )
    planned = [] if run.status is RunStatus.FINISHED else planned_keys(database.store, run.run_id)
    rows = database.rows("view_of_run", "unchanged", run_id=run.run_id) if run.only_changed else []
    unchanged = {each.key: each for each in (from_columns(UnchangedRow, row) for row in rows)}
    done = {case.key for case in cases} | unchanged.keys()
    aside = run.against or run.trigger in _SWEEPS or any(case.in_memory for case in cases)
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
    )


def open_failures(
    database: Database, suite: str, until: datetime, but_run: str | None = None
) -> dict[CaseKey, list[FindingRow]]:
    """The unexpected ones, the newest first."""
    found: dict[CaseKey, list[FindingRow]] = {}
    for row in database.rows("open_in_suite", suite=suite, until=until, run_id=but_run):
        found.setdefault(from_columns(Owner, row).key, []).append(from_columns(FindingRow, row))
    return found


def summarize_cases(database: Database, ids: Collection[int]) -> list[CaseSummary]:
    cases = read_cases(database, ids)
    tables = [read_rows(database, table, cases) for table in ("findings", "tracked", "checks")]
    return [
        summarize_case(database.store, owner, row, *(rows[owner.case_id] for rows in tables))
        for owner, row in cases.items()
    ]


def summarize_case(
    store: Store,
    owner: Owner,
    row: CaseRow,
    findings: Sequence[FindingRow],
    tracked: Sequence[TrackedRow],
    checks: Sequence[CheckRow],
) -> CaseSummary:
    fixes = tuple(Fix(each.finding, each.fixed_by) for each in tracked if each.fixed_run_id == owner.run_id)
    return CaseSummary(
        owner,
        row,
        tuple(findings),
        fixes,
        store.existing(row.log_file),
        store.existing(row.pte_file),
        store.existing(row.artifact_folder and f"{row.artifact_folder}/tensors.npz"),
        tuple(checks),
        tuple(each for each in tracked if not each.fixed_run_id and each.seen_run_id != owner.run_id),
    )
