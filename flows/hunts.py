"""The body of the flows that hunt."""

from contextlib import AbstractContextManager

from prefect.client.schemas.objects import State
from prefect.runtime import flow_run

from etdrift.flows.outcome import ending
from etdrift.flows.pausing import pausable
from etdrift.hunts.search import HuntOptions, hunt_and_notify
from etdrift.pipeline.suite_run import Executor, RunOptions, thread_executor
from etdrift.pipeline.workers import Workers
from etdrift.tasks.publish import notifier, publish_hunt


def hunt_and_publish(options: HuntOptions) -> State:
    found = hunt_and_notify(options, pausable(_executor), notifier(flow_run.id))
    publish_hunt(found)
    return ending(found, found.exit_status, f"{found.tally}. Hunt {found.hunt_id}")


def _executor(options: RunOptions, workers: Workers) -> AbstractContextManager[Executor]:
    """A hunt's models are no tasks of Prefect's: thousands an hour would bury its UI."""
    if not options.dask:
        return thread_executor(options, workers)
    from etdrift.tasks.cluster import dask_cluster  # Dask is optional

    return dask_cluster(options.dask, None)
