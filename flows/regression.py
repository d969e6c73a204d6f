"""The regression flow: every case of a suite, in parallel, recorded as each one ends."""

from typing import Any

from prefect import flow
from prefect.futures import as_completed
from prefect.runtime import flow_run
from prefect.task_runners import ThreadPoolTaskRunner
from prefect.utilities.annotations import quote

from etdrift.history.summary import RunSummary
from etdrift.pipeline.running import RunOptions, open_run, plan_jobs, summarize
from etdrift.pipeline.workers import local_workers
from etdrift.tasks.case import examine, record


@flow(persist_result=False, validate_parameters=False)
def regression(options: RunOptions) -> RunSummary:
    threads: ThreadPoolTaskRunner[Any] = ThreadPoolTaskRunner(max_workers=options.jobs)
    with threads, local_workers() as workers, open_run(options, workers, flow_run.id) as run:
        jobs = plan_jobs(run)
        futures = {threads.submit(examine, {"job": quote(job), "workers": workers}): job.case for job in jobs}
        for future in as_completed(list(futures)):
            record(run, quote(futures[future]), quote(future.result()), workers)
    return summarize(options, run)
