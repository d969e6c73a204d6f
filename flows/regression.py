"""The regression flow: every case of a suite, in parallel, recorded as each one ends."""

from prefect import flow
from prefect.client.schemas.objects import State
from prefect.runtime import flow_run

from etdrift.flows.naming import run_name
from etdrift.flows.outcome import conclude, result_of, verdict
from etdrift.history.queries.summary import RunSummary
from etdrift.pipeline.notifying import notified
from etdrift.pipeline.running import RunOptions, as_finished, open_run, plan_jobs, summarize
from etdrift.pipeline.workers import local_workers
from etdrift.tasks.case import quoted, record
from etdrift.tasks.notify import notifier
from etdrift.tasks.placement import case_executor
from etdrift.tasks.publish import publish


def run_and_publish(options: RunOptions) -> State:
    summary = notified(_run_cases, options, notifier(flow_run.id))
    publish(quoted(summary), options)
    return verdict(summary)


def _run_cases(options: RunOptions) -> RunSummary:
    with (
        local_workers() as workers,
        case_executor(options, workers) as executor,
        open_run(options, workers, flow_run.id) as run,
    ):
        for case, result in as_finished(plan_jobs(run), executor):
            record(run, quoted(case), quoted(result), workers)
    return summarize(options, run)


@flow(flow_run_name=run_name, persist_result=False, validate_parameters=False)
def regression(options: RunOptions) -> State:
    """Runs a suite, and records it in history."""
    return conclude(lambda: run_and_publish(options))


def run_regression(options: RunOptions) -> RunSummary:
    summary: RunSummary = result_of(regression(options, return_state=True))
    return summary
