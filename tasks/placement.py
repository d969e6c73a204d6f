"""Where a run's cases execute."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from prefect.task_runners import ThreadPoolTaskRunner
from prefect.utilities.annotations import quote

from etdrift.pipeline.job import Job
from etdrift.pipeline.running import Pending, closed_on_error
from etdrift.pipeline.workers import Workers
from etdrift.tasks.case import PendingCase, examine


@dataclass(frozen=True)
class Place:
    start: Callable[[Job], Pending]
    slots: Callable[[], int]  # how many cases it takes at once


@contextmanager
def this_machine(jobs: int, workers: Workers) -> Iterator[Place]:
    threads: ThreadPoolTaskRunner[Any] = ThreadPoolTaskRunner(max_workers=jobs)

    def start(job: Job) -> Pending:
        # Quoted, or Prefect searches all of it for futures.
        return PendingCase(threads.submit(examine, {"job": quote(job), "workers": workers}))

    with threads, closed_on_error(workers):
        yield Place(start, lambda: jobs)
