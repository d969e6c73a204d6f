"""Where a flow's cases execute: on this machine, or on a Dask cluster."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from prefect.task_runners import ThreadPoolTaskRunner

from etdrift.pipeline.job import Job
from etdrift.pipeline.running import Executor, Pending, RunOptions, closed_on_error
from etdrift.pipeline.workers import Workers
from etdrift.tasks.case import PendingCase, quoted, run_case


def case_executor(options: RunOptions, workers: Workers) -> AbstractContextManager[Executor]:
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
