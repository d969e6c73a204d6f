"""A case as a Prefect task, with its steps as tasks inside it."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar, cast
from uuid import UUID

from prefect import Task, task
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas.objects import State
from prefect.futures import PrefectFuture
from prefect.logging import get_run_logger
from prefect.runtime import task_run
from prefect.states import Cancelled, Failed
from prefect.task_runners import ThreadPoolTaskRunner
from prefect.transactions import CommitMode, transaction
from prefect.utilities.annotations import quote

from etdrift.case import Case, CaseKey
from etdrift.history.recording import Run
from etdrift.history.storage.redaction import redact, register_secrets
from etdrift.pipeline.attempt import Attempt, CaseStoppedError, WorkerLostError
from etdrift.pipeline.job import PLAIN_STEPS, Job, Step, Steps, run_job
from etdrift.pipeline.remote import RemoteJob, run_remote_job
from etdrift.pipeline.suite_run import Executor, closed_on_error, record
from etdrift.pipeline.workers import Workers
from etdrift.pool.pool import PoolClosedError
from etdrift.results import CaseResult

T = TypeVar("T")

_LOGGED_FAILURES = 5


def silence_task_logs() -> None:
    """Keeps only a case's findings in the tasks' logs.

    Prefect would log a line for each of thousands of tasks, and a traceback of ours for each model that
    fails. Those would bury the run's log, and a task's state says as much.
    """
    logging.getLogger("prefect.task_runs").addFilter(_is_finding)


def _is_finding(record: logging.LogRecord) -> bool:
    return hasattr(record, "finding")


class UnsuccessfulError(Exception):
    """Carries a result out of a flow or task that shows as failed. It takes a message and the result."""

    def __str__(self) -> str:
        return str(self.args[0])


def result_of(ended: State | PrefectFuture[Any]) -> Any:
    """The result of a flow or task, whether it shows as completed or failed. Other errors are raised."""
    outcome = ended.result(raise_on_failure=False)
    if isinstance(outcome, UnsuccessfulError):
        return outcome.args[1]
    if isinstance(outcome, BaseException):
        raise outcome
    return outcome


def quoted(argument: T) -> T:
    """For a task's large arguments, which Prefect would otherwise search for futures, field by field."""
    return cast(T, quote(argument))


def _as_task(step: Step) -> Step:
    name = step.__name__

    @task(
        name=name, task_run_name=f"{name} {{attempt.case.key}}", cache_policy=NO_CACHE, persist_result=False
    )
    def step_task(attempt: Attempt) -> State | None:
        try:
            step(attempt)
        except (CaseStoppedError, WorkerLostError, PoolClosedError) as error:
            if attempt.stopped:
                return _cancelled()
            raise type(error)(redact(str(error))) from None  # Prefect stores the text
        return None

    def run_step(attempt: Attempt) -> None:
        state = step_task(attempt, return_state=True)
        if attempt.stopped:
            raise PoolClosedError
        state.result()

    return run_step


def _cancelled() -> State:
    return Cancelled(message="The run was stopped", data=PoolClosedError())


_TASK_STEPS = Steps(**{name: _as_task(step) for name, step in vars(PLAIN_STEPS).items()})


def _run_with_step_tasks(run: Callable[[Steps], CaseResult]) -> CaseResult | State:
    # By default, a failed case would turn each of its finished steps to RolledBack.
    with transaction(commit_mode=CommitMode.EAGER, write_on_commit=False):
        try:
            result = run(_TASK_STEPS)
        except PoolClosedError:
            return _cancelled()
    failures = [redact(f"{failure.kind}: {failure.message}") for failure in result.failures]
    for failure in failures[:_LOGGED_FAILURES]:
        get_run_logger().error("%s: %s", task_run.name, failure, extra={"finding": True})
    return Failed(message=failures[0], data=UnsuccessfulError(failures[0], result)) if failures else result


@task(name="case", task_run_name="{job.case.key}", cache_policy=NO_CACHE, persist_result=False)
def run_case(job: Job, workers: Workers) -> CaseResult | State:
    return _run_with_step_tasks(partial(run_job, job, workers))


# Dask pickles this task and its flow with their annotations, so those say `State`, never `State[...]`.
# Pydantic files such a class under the module that names it first, which may be another one on the cluster.
@task(name="case", task_run_name="{remote.job.case.key}", cache_policy=NO_CACHE, persist_result=False)
def run_remote_case(remote: RemoteJob) -> CaseResult | State:
    # A Dask worker has not loaded the suite, so it knows none of the suite's secrets yet.
    case = remote.job.case
    register_secrets([case.model.options, case.target.options, case.check_options])
    silence_task_logs()
    return _run_with_step_tasks(partial(run_remote_job, remote))


@contextmanager
def local_tasks(jobs: int, workers: Workers, case_tasks: dict[CaseKey, UUID]) -> Iterator[Executor]:
    """Runs each case as a task on this machine. `case_tasks` gets the tasks' ids, for their artifacts."""
    threads: ThreadPoolTaskRunner[Any] = ThreadPoolTaskRunner(max_workers=jobs)

    def start(job: Job) -> PrefectFuture[Any]:
        future = threads.submit(run_case, {"job": quoted(job), "workers": workers})
        case_tasks[job.case.key] = future.task_run_id
        return future

    with threads, closed_on_error(workers):
        yield Executor(start, lambda: jobs, result_of, record_as_task)


_record = Task(record, task_run_name="record {case.key}", cache_policy=NO_CACHE, persist_result=False)


def record_as_task(run: Run, case: Case, result: CaseResult, workers: Workers) -> None:
    _record(run, quoted(case), quoted(result), workers)
