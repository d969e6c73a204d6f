"""The regression flow: every case of a suite, in parallel, recorded as each one ends."""

from typing import Any

from prefect import flow
from prefect.client.schemas.objects import State
from prefect.runtime import flow_run
from prefect.utilities.annotations import quote

from etdrift.flows.naming import run_name
from etdrift.flows.outcome import conclude, result_of, verdict
from etdrift.history.summary import RunSummary
from etdrift.pipeline.running import RunOptions, as_finished, open_run, plan_jobs, summarize
from etdrift.pipeline.workers import local_workers
from etdrift.tasks.case import record
from etdrift.tasks.placement import this_machine


def examine_suite(options: RunOptions) -> State[Any]:
    with (
        local_workers() as workers,
        open_run(options, workers, flow_run.id) as run,
        this_machine(options.jobs, workers) as place,
    ):
        for case, result in as_finished(plan_jobs(run), place.start, place.slots):
            record(run, quote(case), quote(result), workers)
    return verdict(summarize(options, run))


@flow(flow_run_name=run_name, persist_result=False, validate_parameters=False)
def regression(options: RunOptions) -> State[Any]:
    """Runs a suite, and records it in history."""
    return conclude(lambda: examine_suite(options))


def run_regression(options: RunOptions) -> RunSummary:
    summary: RunSummary = result_of(regression(options, return_state=True))
    return summary
