"""The regression flow: every case of a suite, in parallel, recorded as each one ends."""

import signal
import threading
from functools import partial
from uuid import UUID

from prefect import flow
from prefect.client.schemas.objects import State
from prefect.runtime import flow_run

from etdrift.case import Case, CaseKey
from etdrift.flows.naming import run_name
from etdrift.flows.outcome import conclude, result_of, verdict
from etdrift.history.queries.summary import RunSummary
from etdrift.history.recording import Run
from etdrift.pipeline.notifications import notified
from etdrift.pipeline.suite_run import (
    Engine,
    RunOptions,
    run_suite,
)
from etdrift.pipeline.workers import Workers
from etdrift.results import CaseResult
from etdrift.tasks.case import quoted, record
from etdrift.tasks.notify import notifier
from etdrift.tasks.placement import case_executor
from etdrift.tasks.publish import publish, publish_unfinished
from etdrift.vocabulary import Trigger


def run_and_publish(options: RunOptions) -> State:
    case_tasks: dict[CaseKey, UUID] = {}
    engine = Engine(partial(case_executor, case_tasks=case_tasks), _record, flow_run.id)

    def run(options: RunOptions) -> RunSummary:
        try:
            summary = run_suite(options, engine)
        except BaseException:
            publish_unfinished(options, case_tasks)
            raise
        if (
            options.trigger in (Trigger.SCHEDULE, Trigger.MANUAL)
            and threading.current_thread() is threading.main_thread()
        ):
            # A cancellation now comes too late, and must not cost the run its news.
            signal.signal(signal.SIGTERM, lambda *_: None)
        publish(quoted(summary), options, quoted(case_tasks))  # first, since the news links to it
        return summary

    return verdict(notified(run, options, notifier(flow_run.id)))


def _record(run: Run, case: Case, result: CaseResult, workers: Workers) -> None:
    record(run, quoted(case), quoted(result), workers)


@flow(flow_run_name=run_name, persist_result=False, validate_parameters=False)
def regression(options: RunOptions) -> State:
    """Runs a suite, and records it in history."""
    return conclude(lambda: run_and_publish(options))


def run_regression(options: RunOptions) -> RunSummary:
    summary: RunSummary = result_of(regression(options, return_state=True))
    return summary
