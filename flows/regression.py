"""The flows that commands start. Backfill and bisect run the regression flow once for each toolchain."""

import signal
import threading
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import cast
from uuid import UUID

from prefect import flow
from prefect.client.schemas.objects import State
from prefect.runtime import flow_run

from etdrift.case import CaseKey
from etdrift.flows.hunts import hunt_and_publish
from etdrift.flows.naming import hunt_name, run_name
from etdrift.flows.outcome import conclude, ending, verdict
from etdrift.flows.pausing import pausable
from etdrift.history.queries.summary import RunSummary
from etdrift.hunts.search import HuntOptions
from etdrift.pipeline.backfill import backfill as backfill_toolchains
from etdrift.pipeline.bisection.ranges import bisect_toolchains
from etdrift.pipeline.notifications import notified
from etdrift.pipeline.suite_run import Executor, RunOptions, run_suite
from etdrift.pipeline.workers import Workers
from etdrift.report.wording import tally
from etdrift.tasks.case import local_tasks, quoted, result_of
from etdrift.tasks.publish import notifier, publish, publish_unfinished
from etdrift.vocabulary import Trigger


@flow(flow_run_name=run_name, persist_result=False, validate_parameters=False)
def regression(options: RunOptions) -> State:
    """Runs a suite, and records it in history."""
    return conclude(lambda: run_and_publish(options))


@flow(flow_run_name=run_name, persist_result=False, validate_parameters=False)
def backfill(options: RunOptions) -> State:
    """Runs a suite in past toolchains, each compared with the one before."""
    return conclude(lambda: fill_history(options))


@flow(flow_run_name=run_name, persist_result=False, validate_parameters=False)
def bisect(options: RunOptions, good: str, bad: str) -> State:
    """Finds the first toolchain in which a case fails."""
    return conclude(lambda: find_first_bad(options, good, bad))


@flow(flow_run_name=hunt_name, persist_result=False, validate_parameters=False)
def hunt(options: HuntOptions) -> State:
    """Generates models, and records the faults that they show."""
    return conclude(lambda: hunt_and_publish(options))


def run_and_publish(options: RunOptions) -> State:
    case_tasks: dict[CaseKey, UUID] = {}

    def executor(options: RunOptions, workers: Workers) -> AbstractContextManager[Executor]:
        if not options.dask:
            return local_tasks(options.jobs, workers, case_tasks)
        from etdrift.tasks.cluster import dask_cluster  # Dask is optional

        return dask_cluster(options.dask, case_tasks)

    def run(options: RunOptions) -> RunSummary:
        try:
            summary = run_suite(replace(options, flow_run_id=flow_run.id), pausable(executor))
        except BaseException:
            publish_unfinished(options, case_tasks)
            raise
        is_served = options.trigger in (Trigger.SCHEDULE, Trigger.MANUAL)
        if is_served and threading.current_thread() is threading.main_thread():
            # Every case has ended, so a cancellation must no longer stop the artifacts and notifications.
            signal.signal(signal.SIGTERM, lambda *_: None)
        publish(quoted(summary), options, quoted(case_tasks))  # first, since notifications link to it
        return summary

    return verdict(notified(run, options, notifier(flow_run.id)))


def fill_history(options: RunOptions) -> State:
    result = backfill_toolchains(options, _subflow)
    lines = [
        f"{step.toolchain}: {tally(step.summary) if step.summary else 'left out'}" for step in result.steps
    ]
    return ending(result, result.exit_status(), "; ".join(lines))


def find_first_bad(options: RunOptions, good: str, bad: str) -> State:
    result = bisect_toolchains(options, good, bad, _subflow)
    return ending(result, result.exit_status(), result.conclusion)


def _subflow(options: RunOptions) -> RunSummary:
    return cast(RunSummary, result_of(regression(options, return_state=True)))
