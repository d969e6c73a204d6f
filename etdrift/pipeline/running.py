"""A run of a suite: what the flow and `--direct` share."""

import logging
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from etdrift.case import Case
from etdrift.history.recording import Predecessor, Run, RunRequest, begin_run, resume_run
from etdrift.history.store import Store
from etdrift.history.summary import RunSummary, read_run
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


@contextmanager
def open_run(options: RunOptions, workers: Workers, flow_run_id: str | None = None) -> Iterator[Run]:
    suite, cases = options.select()
    if not options.resume and not options.dask:
        workers.warm_up(cases)  # first, so that a wrong toolchain leaves no run behind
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


def record(run: Run, case: Case, result: CaseResult, workers: Workers) -> None:
    summary = run.record(case, result)
    discard(result, workers)
    total = len(run.request.cases)
    count = f"[{total - len(run.remaining)}/{total}]"
    logger.info("%-7s %-7s %s (%.0f s)", count, summary.status, case.key, sum(result.seconds.values()))


def summarize(options: RunOptions, run: Run) -> RunSummary:
    return read_run(Store.open(options.store), run.run_id)


def run_direct(options: RunOptions) -> RunSummary:
    threads = ThreadPoolExecutor(options.jobs)
    try:
        with local_workers() as workers, open_run(options, workers) as run:
            futures = {threads.submit(run_job, job, workers): job.case for job in plan_jobs(run)}
            for future in as_completed(futures):
                record(run, futures.pop(future), future.result(), workers)
    finally:
        threads.shutdown(wait=False, cancel_futures=True)
    return summarize(options, run)
