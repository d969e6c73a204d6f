"""Records a run, case by case."""

import logging
import secrets
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path

import duckdb

from etdrift import __version__
from etdrift.case import Case
from etdrift.errors import MachineError, UserError
from etdrift.findings import FindingKey
from etdrift.history.analysis.baselines import BaselineFinder, Predecessor
from etdrift.history.analysis.flakiness import standing_fingerprint
from etdrift.history.analysis.judge import Judge
from etdrift.history.analysis.repeatable import failing_seeds
from etdrift.history.queries.summary import CaseSummary, summarize_case
from etdrift.history.storage import rows
from etdrift.history.storage.artifacts import delete, expired_artifacts, keep_artifacts
from etdrift.history.storage.batches import BatchWriter
from etdrift.history.storage.compaction import merge
from etdrift.history.storage.database import Database
from etdrift.history.storage.definitions import from_json, to_json
from etdrift.history.storage.dropping import remove_cases
from etdrift.history.storage.files import write_text
from etdrift.history.storage.quarantine import quarantine_damaged
from etdrift.history.storage.records import case_ids, read_cases
from etdrift.history.storage.redaction import REDACTED, redact, register_secrets
from etdrift.history.storage.rows import CaseRow, Owner, RunRow, RunStatus
from etdrift.history.storage.runs import alive, list_runs, mark_dead_runs, reading
from etdrift.history.storage.schema import case_key
from etdrift.history.storage.store import Store
from etdrift.results import CaseResult, Figures, Shortcuts
from etdrift.support.git import Checkout, read_checkout
from etdrift.support.variables import read_variables
from etdrift.vocabulary import Triage, Trigger

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class RunRequest:
    suite: str
    folder: Path
    trigger: Trigger
    cases: Sequence[Case]
    against: Path | None = None
    predecessors: Mapping[str, Predecessor] = field(default_factory=dict)  # by toolchain
    retention_days: int | None = 30  # None keeps artifacts for ever
    flow_run_id: str | None = None
    whole_suite: bool | None = None
    only_changed: bool = False


class Run:
    """A run that is being recorded. Use it from one thread at a time."""

    def __init__(
        self, database: Database, source: Database, row: RunRow, request: RunRequest, checkout: Checkout
    ) -> None:
        """`source` is the store with the baselines: the run's own, or the one that `--against` names."""
        self.run_id = row.run_id
        self.request = request
        self._database, self._source, self._store = database, source, database.store
        self._row, self._checkout = row, checkout
        resumed = row.status is RunStatus.INTERRUPTED
        recorded = database.rows("cases_of_run", run_id=row.run_id) if resumed else []
        recorded += database.rows("view_of_run", "unchanged", run_id=row.run_id) if row.only_changed else []
        self._done = set(map(case_key, recorded))
        self._judge = self._new_judge()
        runs = [each["started_at"] for each in source.rows("runs", run_id=None, suite=request.suite)]
        # One more than the suite's last run had. Where no runs are kept, or only the latest, days count.
        self.turn: int = len(runs) + min(runs, default=row.started_at).toordinal()
        self._positions = {case.key: position for position, case in enumerate(request.cases)}
        self._environments: set[tuple[str, str | None]] = set()
        self._writer = BatchWriter(self._store, row.run_id)

    def _new_judge(self) -> Judge:
        request, gate = self.request, self.request.against is not None
        keys = [case.key for case in self.remaining]
        finder = BaselineFinder(
            self._source, request.suite, keys, request.predecessors, time.time_ns(), gate=gate
        )
        aside = gate or request.trigger is Trigger.BISECT
        return Judge(finder, self._checkout, self._row.started_at, aside=aside)

    @property
    def remaining(self) -> list[Case]:
        return [case for case in self.request.cases if case.key not in self._done]

    @property
    def tapped_folder(self) -> Path | None:
        """None if no later run is expected to repeat this one."""
        return None if self.request.against or self.request.trigger.is_sweep else self._store.tapped

    def known_failures(self, case: Case) -> frozenset[FindingKey]:
        last = self._judge.finder.last(case.key)
        return frozenset(each.finding.key.identity for each in (last.still_open if last else ()))

    def failing_seeds(self, case: Case) -> set[int]:
        return failing_seeds(self._judge.finder.last(case.key))

    def last_seconds(self, case: Case) -> float | None:
        last = self._judge.finder.last(case.key)
        return last.row.seconds if last else None

    def last_figures(self, case: Case) -> Figures:
        last = self._judge.finder.last(case.key)
        return last.row.figures if last else Figures()

    def has_new_failure(self, case: Case, result: CaseResult) -> bool:
        record, _ = self._judge.judge(Owner(time.time_ns(), self.run_id, *case.key), case, result)
        return any(each.fails and each.triage is Triage.NEW for each in record.findings)

    def shortcuts_differed(self) -> bool:
        return bool(self._done and self._recorded(Shortcuts.DIFFERED))

    def withdraw_unconfirmed(self) -> list[Case]:
        """Removes the results that relied on the shortcuts. Their cases then remain to be run."""
        withdrawn = self._recorded(Shortcuts.ON)
        remove_cases(self._store, withdrawn)
        self._writer = BatchWriter(self._store, self.run_id)  # the last one would write them again
        self._environments.clear()
        keys = {owner.key for owner in withdrawn}
        self._done -= keys
        self._judge = self._new_judge()
        return [case for case in self.request.cases if case.key in keys]

    def _recorded(self, shortcuts: Shortcuts) -> dict[Owner, CaseRow]:
        cases = read_cases(self._database, case_ids(self._database, self.run_id).values())
        return {owner: row for owner, row in cases.items() if row.figures.shortcuts is shortcuts}

    def standing_fingerprint(self, case: Case) -> str | None:
        """For `--changed`: if the case still has this fingerprint, it need not run again."""
        last = self._judge.finder.last(case.key)
        if not (last and self.request.only_changed):
            return None
        return standing_fingerprint(case, self._judge.finder.of(case.key, last.row.series))

    def record_unchanged(self, case: Case) -> None:
        """It gets no row of `cases`, so nothing takes it for a result."""
        last = self._judge.finder.last(case.key)
        assert last is not None
        failures = (each.title for each in last.findings if each.fails and each.triage is not Triage.EXPECTED)
        failure, unchecked = next(failures, None), summarize_case(self._store, last).unchecked
        row = rows.UnchangedRow(
            self.run_id, *last.owner.key, last.owner.run_id, last.row.status, failure, unchecked
        )
        self._writer.add("unchanged", [row])
        self._done.add(case.key)

    def record(self, case: Case, result: CaseResult) -> CaseSummary:
        """The case is on the disk when this returns. Its artifacts are copied, and may then be removed."""
        if case.key in self._done:
            raise ValueError(f"{case.key} is already recorded in run {self.run_id}")
        owner = Owner(time.time_ns(), self.run_id, *case.key)
        record, drift = self._judge.judge(owner, case, result)
        with self._store.writing():
            row = keep_artifacts(self._store, owner, record.row, result.artifacts)
        row = replace(row, position=self._positions[case.key])
        environment = (owner.toolchain, row.lineage.environment)
        packages = {} if environment in self._environments else record.packages
        as_measured = ("outputs", "predictions", "generations", "builds", "operators", "npu_layers", "io")
        tables: dict[str, Sequence[object]] = {
            **{name: getattr(result, name) for name in as_measured},
            "layers": [
                replace(each, reason=redact(each.reason)) if each.reason else each for each in result.layers
            ],
            "fallbacks": [replace(each, reason=redact(each.reason)) for each in result.fallbacks],
            "planned_tensors": result.memory,
            "passes": result.passes,
            "counters": [rows.CounterRow(*item) for item in result.counters.items()],
            "timings": [rows.TimingRow(*item) for item in result.seconds.items()],
            "causes": [rows.CauseRow(*item) for item in record.causes.items()],
            "packages": [rows.PackageRow(row.lineage.environment or "", *item) for item in packages.items()],
            "checks": record.checks,
            "findings": record.findings,
            "tracked": record.tracked,
            "drift": [drift] if drift else [],
            "cases": [row],
        }
        self._writer.add_case(owner, tables)
        self._done.add(case.key)
        self._environments.add(environment)
        return summarize_case(self._store, replace(record, row=row))

    def _mark(self, status: RunStatus) -> None:
        now = datetime.now(UTC)
        finished_at = None if status is RunStatus.RUNNING else now
        self._writer.add("runs", [replace(self._row, status=status, finished_at=finished_at, written_at=now)])


@contextmanager
def begin_run(store: Store, request: RunRequest) -> Iterator[Run]:
    """A run that is left with cases to go, for whatever reason, is marked interrupted."""
    if request.against:
        request = replace(request, against=Store.open(request.against, read_only=True).path)
    checkout = read_checkout(request.folder)
    now = datetime.now(UTC)
    row = RunRow(
        run_id=f"{now:%Y%m%d-%H%M%S}-{now.microsecond // 1000:03}{secrets.token_hex(2)}",
        suite=request.suite,
        started_at=now,
        finished_at=None,
        trigger=request.trigger,
        status=RunStatus.RUNNING,
        planned_cases=len(request.cases),
        written_at=now,
        git_commit=checkout.commit,
        git_branch=checkout.branch,
        git_dirty=checkout.dirty,
        against=str(request.against) if request.against else None,
        retention_days=request.retention_days,
        flow_run_id=request.flow_run_id,
        etdrift_version=__version__,
        whole_suite=request.whole_suite,
        only_changed=request.only_changed,
    )
    with _recording(store, row, request, checkout) as run:
        yield run


@contextmanager
def resume_run(store: Store, suite: str) -> Iterator[Run]:
    """Goes on with the suite's latest interrupted run, as that was planned."""
    with reading(store) as database:
        runs = list_runs(database, suite, RunStatus.INTERRUPTED)
    if not runs or not store.plan(runs[0].run_id).exists():
        raise UserError(f"{store.path} has no interrupted run of {suite} to resume; run it without --resume")
    row = runs[0]
    try:
        request = from_json(RunRequest, store.plan(row.run_id).read_text(encoding="utf-8"))
    except ValueError as error:
        raise UserError(f"the plan of run {row.run_id} is damaged; run the suite without --resume") from error
    if REDACTED in repr(request):
        raise UserError(
            f"run {row.run_id} needs a secret that was not stored; run the suite without --resume. "
            "An option that is written as ${env:NAME} can be resumed"
        )
    with _recording(store, row, request, read_checkout(request.folder)) as run:
        yield run


@contextmanager
def _recording(store: Store, row: RunRow, request: RunRequest, checkout: Checkout) -> Iterator[Run]:
    for case in request.cases:
        read_variables(case.model)  # an unset variable stops the run before it records anything
        register_secrets([case.model.options, case.target.options, case.check_options])
    with closing(Database(store, frugal=True)) as database:
        mark_dead_runs(database)
        with alive(store, row.run_id), ExitStack() as stack:
            source = database
            if request.against:
                other = Store.open(request.against, read_only=True)
                source = stack.enter_context(closing(Database(other, frugal=True)))
            run = Run(database, source, row, request, checkout)
            with store.writing():
                write_text(store.plan(row.run_id), to_json(request))
            run._mark(RunStatus.RUNNING)
            maintain(database, after_run=False)  # once the store is known to take writes
            try:
                yield run
            except BaseException:
                with suppress(MachineError):  # then the next command marks it
                    run._mark(RunStatus.INTERRUPTED)
                raise
            run._mark(RunStatus.INTERRUPTED if run.remaining else RunStatus.FINISHED)
            if not run.remaining:
                store.plan(row.run_id).unlink(missing_ok=True)
        mark_dead_runs(database)
        maintain(database, after_run=True)


def maintain(database: Database, *, after_run: bool) -> None:
    """Merges files and deletes expired artifacts. It never fails the run: the next one does what is left."""
    try:
        # Rows that were set aside may be what says that an artifact is needed, so only `prune` deletes then.
        if after_run and not any((database.store.path / "damaged").glob("*")):
            delete(expired_artifacts(database))
        merge(database.store, stage=after_run)  # staging is the slow step, and no case should wait for it
    except (OSError, duckdb.Error, MachineError) as error:
        _log.warning("the maintenance of %s was left for the next run: %s", database.store.path, error)
        if isinstance(error, duckdb.Error):  # a merge reads columns that no query had
            with suppress(OSError):
                quarantine_damaged(database.store, thorough=True)
