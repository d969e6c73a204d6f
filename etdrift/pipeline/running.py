"""A run of a suite: what the flow and `--direct` share."""

import logging
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from queue import SimpleQueue
from typing import Any, Protocol

from etdrift.case import Case, CaseKey
from etdrift.history.queries.summary import RunSummary, read_run
from etdrift.history.recording import Predecessor, Run, RunRequest, begin_run, resume_run
from etdrift.history.storage.store import Store
from etdrift.pipeline.job import Job, discard, run_job
from etdrift.pipeline.workers import Workers, local_workers
from etdrift.pool.machine import default_jobs
from etdrift.results import CaseResult
from etdrift.suite.loading import Suite, load_suite
from etdrift.vocabulary import Backend, Trigger

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class RunOptions:
    suite: str  # a path, or a built-in's name
    store: Path
    models: tuple[str, ...] = ()
    targets: tuple[str, ...] = ()
    toolchains: tuple[str, ...] = ()
    tags: tuple[str, ...] = ()
    jobs: int = field(default_factory=default_jobs)
    trigger: Trigger = Trigger.CLI
    against: Path | None = None
    resume: bool = False
    predecessors: Mapping[str, Predecessor] = field(default_factory=dict)
    dask: str | None = None  # a scheduler's address

    def select(self) -> tuple[Suite, list[Case]]:
        suite = load_suite(self.suite)
        return suite, suite.cases(self.models, self.targets, self.toolchains, self.tags)


class Pending(Protocol):
    """A job that has been started: a future of Python's or of Prefect's."""

    def add_done_callback(self, callback: Callable[[Any], None], /) -> None: ...

    def result(self) -> CaseResult: ...


@dataclass(frozen=True)
class Executor:
    """Where a run's cases execute."""

    start: Callable[[Job], Pending]
    slots: Callable[[], int]  # how many it takes at once, which a cluster may change as it goes


def prepare_run(options: RunOptions, workers: Workers) -> tuple[Suite, list[Case]]:
    """Raises what is wrong with the suite, a toolchain or `against` before anything is written."""
    suite, cases = options.select()
    if options.against:
        Store.open(options.against, read_only=True)
    if not options.resume and not options.dask:
        workers.warm_up(cases)
    return suite, cases


@contextmanager
def open_run(options: RunOptions, workers: Workers, flow_run_id: str | None = None) -> Iterator[Run]:
    suite, cases = prepare_run(options, workers)
    store = Store.create(options.store)
    request = RunRequest(
        suite.name,
        suite.folder,
        options.trigger,
        cases,
        options.against,
        options.predecessors,
        suite.retention_days,
        flow_run_id,
    )
    with resume_run(store, suite.name) if options.resume else begin_run(store, request) as run:
        count = len(run.remaining)
        logger.info("Run %s: %d case%s of %s", run.run_id, count, "" if count == 1 else "s", suite.name)
        yield run


def plan_jobs(run: Run) -> list[Job]:
    """The longest first, so that no core idles at the end. One that never ran counts as long."""

    def length(case: Case) -> tuple[float, bool, bool]:
        slow_backend = case.target.backend not in (Backend.PORTABLE, Backend.XNNPACK)
        return run.last_seconds(case) or float("inf"), slow_backend, case.target.quantization is not None

    return [Job(case, run.known_failures(case)) for case in sorted(run.remaining, key=length, reverse=True)]


def as_finished(jobs: Iterable[Job], executor: Executor) -> Iterator[tuple[Case, CaseResult]]:
    """Starts a job whenever a slot is free, so that neither waiting jobs nor results pile up."""
    waiting = deque(jobs)
    started: dict[CaseKey, Pending] = {}
    finished: SimpleQueue[Case] = SimpleQueue()

    def fill(finishing: int) -> None:
        while waiting and len(started) - finishing < executor.slots():
            job = waiting.popleft()
            started[job.case.key] = pending = executor.start(job)
            pending.add_done_callback(partial(lambda case, _: finished.put(case), job.case))

    fill(0)
    while started:
        case = finished.get()
        fill(1)  # first, so that no core idles while this case is recorded
        yield case, started.pop(case.key).result()


def record(run: Run, case: Case, result: CaseResult, workers: Workers) -> None:
    summary = run.record(case, result)
    discard(result, workers)
    total = len(run.request.cases)
    count = f"[{total - len(run.remaining)}/{total}]"
    logger.info("%-7s %-7s %s (%.0f s)", count, summary.status, case.key, sum(result.seconds.values()))


def summarize(options: RunOptions, run: Run) -> RunSummary:
    return read_run(Store.open(options.store), run.run_id)


def run_direct(options: RunOptions) -> RunSummary:
    with (
        local_workers() as workers,
        open_run(options, workers) as run,
        ThreadPoolExecutor(options.jobs) as threads,
        closed_on_error(workers),
    ):
        executor = Executor(lambda job: threads.submit(run_job, job, workers), lambda: options.jobs)
        for case, result in as_finished(plan_jobs(run), executor):
            record(run, case, result, workers)
    return summarize(options, run)


@contextmanager
def closed_on_error(workers: Workers) -> Iterator[None]:
    """A thread cannot be stopped, but it ends as soon as its worker does."""
    try:
        yield
    except BaseException:
        workers.pool.close()
        raise
