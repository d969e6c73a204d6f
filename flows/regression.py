"""The regression flow: every case of a suite, in parallel, recorded as each one ends."""

from functools import partial

from prefect import flow
from prefect.client.schemas.objects import State
from prefect.runtime import flow_run

from etdrift.case import Case
from etdrift.flows.naming import run_name
from etdrift.flows.outcome import conclude, result_of, verdict
from etdrift.history.queries.summary import RunSummary
from etdrift.history.recording import Run
from etdrift.pipeline.notifying import notified
from etdrift.pipeline.running import (
    Engine,
    RunOptions,
    run_suite,
)
from etdrift.pipeline.workers import Workers
from etdrift.results import CaseResult
from etdrift.tasks.case import quoted, record
from etdrift.tasks.notify import notifier
from etdrift.tasks.placement import case_executor
from etdrift.tasks.publish import publish


def run_and_publish(options: RunOptions) -> State:
    engine = Engine(case_executor, _record, flow_run.id)
    summary = notified(partial(run_suite, engine=engine), options, notifier(flow_run.id))
    publish(quoted(summary), options)
    return verdict(summary)


def _record(run: Run, case: Case, result: CaseResult, workers: Workers) -> None:
    record(run, quoted(case), quoted(result), workers)


@flow(flow_run_name=run_name, persist_result=False, validate_parameters=False)
def regression(options: RunOptions) -> State:
    """Runs a suite, and records it in history."""
    return conclude(lambda: run_and_publish(options))


def run_regression(options: RunOptions) -> RunSummary:
    summary: RunSummary = result_of(regression(options, return_state=True))
    return summary
