"""Where a flow's cases execute: on this machine, or on a Dask cluster."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any
from uuid import UUID

from prefect.task_runners import ThreadPoolTaskRunner

from etdrift.case import CaseKey
from etdrift.pipeline.job import Job
from etdrift.pipeline.suite_run import Executor, Pending, RunOptions, closed_on_error
from etdrift.pipeline.workers import Workers
from etdrift.tasks.case import PendingCase, quoted, run_case


@contextmanager
def case_executor(
    options: RunOptions, workers: Workers, case_tasks: dict[CaseKey, UUID]
) -> Iterator[Executor]:
    """Notes in `case_tasks` which task each case ran in."""
    with _placed(options, workers) as executor:

        def start(job: Job) -> Pending:
            pending = executor.start(job)
            if task_run_id := getattr(pending, "task_run_id", None):
                case_tasks.update({each.case.key: task_run_id for each in (job, *job.other_cores)})
            return pending

        yield Executor(start, executor.slots)


def _placed(options: RunOptions, workers: Workers) -> AbstractContextManager[Executor]:
    if not options.dask:
        return _this_machine(options.jobs, workers)
    from etdrift.tasks.cluster import dask_cluster  # Dask is optional

    return dask_cluster(options.dask)


@contextmanager
def _this_machine(jobs: int, workers: Workers) -> Iterator[Executor]:
    threads: ThreadPoolTaskRunner[Any] = ThreadPoolTaskRunner(max_workers=jobs)

    def start(job: Job) -> Pending:
        return PendingCase(threads.submit(run_case, {"job": quoted(job), "workers": workers}))

    with threads, closed_on_error(workers):
        yield Executor(start, lambda: jobs)
