"""A run of a suite: what the command, the flows and the library share."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import dataclass, field
from functools import partial
from operator import methodcaller
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any

from etdrift.case import IN_MEMORY, Case, CaseKey
from etdrift.history.analysis.baselines import Predecessor
from etdrift.history.queries.summary import RunSummary, read_run
from etdrift.history.recording import Run, RunRequest, begin_run, resume_run
from etdrift.history.storage.store import Store
from etdrift.pipeline.job import Job, discard, run_job
from etdrift.pipeline.quiet_nights import is_quiet, stored_builds
from etdrift.pipeline.schedule import Schedule
from etdrift.pipeline.workers import Workers, local_workers
from etdrift.pool.machine import default_jobs
from etdrift.report.wording import counted
from etdrift.results import CaseResult, StoredBuild
from etdrift.suite.loading import Suite, load_suite
from etdrift.support.digests import digest
from etdrift.vocabulary import Trigger

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class RunOptions:
    suite: str  # a path, or a built-in's name
    store: Path
    models: Sequence[str] = ()
    targets: Sequence[str] = ()
    toolchains: Sequence[str] = ()
    tags: Sequence[str] = ()
    jobs: int = field(default_factory=default_jobs)
    trigger: Trigger = Trigger.CLI
    against: Path | None = None
    resume: bool = False
    predecessors: Mapping[str, Predecessor] = field(default_factory=dict)
    dask: str | None = None  # a scheduler's address
    taps: Path | None = None  # a folder for the tensors of every tap
    notifies: bool = True
    only_changed: bool = False
    flow_run_id: str | None = None

    def taps_of(self, key: CaseKey) -> Path | None:
        return self.taps and self.taps / digest(*key)

    def select(self) -> tuple[Suite, list[Case]]:
        suite = load_suite(self.suite)
        return suite, suite.cases(self.models, self.targets, self.toolchains, self.tags)


def record(run: Run, case: Case, result: CaseResult, workers: Workers) -> None:
    if result.unchanged:
        run.record_unchanged(case)
        return
    summary = run.record(case, result)
    discard(result, workers)
    total = len(run.request.cases)
    count = f"[{total - len(run.remaining)}/{total}]"
    logger.info("%-7s %-7s %s (%.0f s)", count, summary.status, case.key, sum(result.seconds.values()))


@dataclass(frozen=True)
class Executor:
    """How a run executes and records its cases. The regression flow does both in Prefect's tasks."""

    start: Callable[[Job], Any]  # returns a future of Python's, Prefect's or Dask's
    slots: Callable[[], int]  # how many it takes at once, which a cluster may change as it goes
    result: Callable[[Any], CaseResult] = methodcaller("result")  # of such a future, once it is done
    record: Callable[[Run, Case, CaseResult, Workers], None] = record
    is_paused: Callable[[], bool] = lambda: False  # while it is, `start` waits


OpenExecutor = Callable[[RunOptions, Workers], AbstractContextManager[Executor]]


@contextmanager
def thread_executor(options: RunOptions, workers: Workers) -> Iterator[Executor]:
    with ThreadPoolExecutor(options.jobs) as threads, closed_on_error(workers):
        yield Executor(lambda job: threads.submit(run_job, job, workers), lambda: options.jobs)


def run_suite(options: RunOptions, open_executor: OpenExecutor = thread_executor) -> RunSummary:
    suite, cases = options.select()
    if suite.unused_targets:
        logger.warning("No model of %s runs on %s", suite.name, ", ".join(suite.unused_targets))
    return run_cases(suite, cases, options, open_executor)


def run_cases(
    suite: Suite, cases: Sequence[Case], options: RunOptions, open_executor: OpenExecutor = thread_executor
) -> RunSummary:
    """Runs the cases, and records each as it ends. The command, the flows and the library all come here."""
    request = RunRequest(
        suite.name,
        suite.folder,
        options.trigger,
        cases,
        options.against,
        options.predecessors,
        suite.retention_days,
        options.flow_run_id,
        _is_whole(suite, cases) and not options.only_changed,
        options.only_changed,
    )
    with local_workers() as workers:
        stored = prepare_run(cases, options, workers)
        store = Store.create(options.store)
        with (
            closing(workers.shared),
            open_executor(options, workers) as executor,
            resume_run(store, suite.name) if options.resume else begin_run(store, request) as run,
        ):
            logger.info("Run %s: %s of %s", run.run_id, counted(len(run.remaining), "case"), suite.name)
            schedule = Schedule(run, options.taps_of, partial(discard, workers=workers), stored)
            for case, result in as_finished(schedule, executor):
                executor.record(run, case, result, workers)
    return read_run(store, run.run_id)


def _is_whole(suite: Suite, cases: Sequence[Case]) -> bool:
    """Whether the run has every case of the suite. A call of `verify` never has: it knows only one model."""
    if any(IN_MEMORY in repr(case.model.source) for case in cases):
        return False
    return {case.key for case in cases} >= {
        case.key for spec in suite.toolchains for case in suite.cases_in(spec)
    }


def prepare_run(cases: Sequence[Case], options: RunOptions, workers: Workers) -> dict[CaseKey, StoredBuild]:
    """Warms the workers up, and returns the stored builds that the cases may be compared with.

    A bad toolchain or `against` raises here, before anything is written.
    """
    if options.against:
        Store.open(options.against, read_only=True)
    if options.resume:
        return {}
    # A new seed may find an old fault, which must not be blamed on a pull request, a release or a commit.
    compares = options.against or options.only_changed or options.trigger.is_sweep
    # Where fork servers are warm already, starting one for a new seed may take longer than the second builds.
    stored = {} if compares or workers.pool.is_warm or not cases else stored_builds(options.store, cases)
    if not options.dask:
        quiet = [case for case in cases if is_quiet(case, stored.get(case.key), workers)]
        if quiet:
            workers.warm_up(quiet, stored[quiet[0].key].hash_seed)
        workers.warm_up(case for case in cases if case not in quiet)
    return stored


def as_finished(schedule: Schedule, executor: Executor) -> Iterator[tuple[Case, CaseResult]]:
    """Starts a job whenever a slot is free, so that neither waiting jobs nor results pile up."""
    started: dict[CaseKey, Any] = {}
    finished: SimpleQueue[Job] = SimpleQueue()

    def has_room(finishing: int) -> bool:
        if executor.is_paused():
            return not started  # wait in `start` only when no case is left to record
        return len(started) - finishing < executor.slots()

    def fill(finishing: int) -> None:
        while schedule.waiting and has_room(finishing):
            job = schedule.waiting.popleft()
            started[job.case.key] = pending = executor.start(job)
            pending.add_done_callback(partial(lambda job, _: finished.put(job), job))

    fill(0)
    while started:
        try:
            job = finished.get(timeout=1)
        except Empty:
            fill(0)  # a pause may have ended, or the cluster grown
            continue
        fill(1)  # first, so that no core idles while this case is recorded
        yield from schedule.settle(job, executor.result(started.pop(job.case.key)))
        fill(0)


@contextmanager
def closed_on_error(workers: Workers) -> Iterator[None]:
    """Kills the workers on an error. That is the only way to end the threads that wait for them."""
    try:
        yield
    except BaseException:
        workers.pool.close()
        raise
