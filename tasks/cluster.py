"""Cases on a Dask cluster. Dask itself runs a lost worker's cases again."""

import gc
import logging
from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from typing import Any, cast
from urllib.parse import urlsplit
from uuid import UUID

from distributed import KilledWorker
from distributed.client import ClosedClientError
from prefect.settings import get_current_settings
from prefect_dask.task_runners import DaskTaskRunner

from etdrift.case import CaseKey
from etdrift.errors import MachineError, UserError
from etdrift.pipeline.job import Job
from etdrift.pipeline.remote import RemoteJob, close_workers, machine_fault, run_remote_job
from etdrift.pipeline.suite_run import Executor
from etdrift.report.wording import counted
from etdrift.results import CaseResult
from etdrift.tasks.case import record_as_task, result_of, run_remote_case
from etdrift.tasks.publish import has_ui

logger = logging.getLogger(__name__)

_LOOPBACK = ("127.0.0.1", "localhost", "::1")
_CLUSTER_GONE = (OSError, CancelledError, ClosedClientError)


@contextmanager
def dask_cluster(address: str, case_tasks: dict[CaseKey, UUID] | None) -> Iterator[Executor]:
    """`case_tasks` gets the ids of the cases' tasks in Prefect. With None, they are plain Dask tasks."""
    with DaskTaskRunner(address=address) as runner:
        client = _connect(runner, address)
        as_tasks = case_tasks is not None and _workers_reach_prefect(client.scheduler_info()["address"])

        def start(job: Job) -> Any:
            remote = RemoteJob(job, client.id)
            with _watched(address):
                if case_tasks is None or not as_tasks:
                    return client.submit(run_remote_job, remote, pure=False)
                future = runner.submit(run_remote_case, {"remote": remote})
            case_tasks[job.case.key] = future.task_run_id
            return future

        def result(future: Any) -> CaseResult:
            gc.collect()  # earlier results hold whole programs, and Prefect leaves them in reference cycles
            try:
                with _watched(address):
                    return cast(CaseResult, result_of(future) if as_tasks else future.result())
            except KilledWorker as error:
                died = error.allowed_failures + 1
                return machine_fault(f"{died} Dask workers died while they ran this case")

        def slots() -> int:
            with _watched(address):
                return max(1, sum(client.nthreads().values()))

        try:
            yield Executor(start, slots, result, record_as_task)
        finally:
            with suppress(*_CLUSTER_GONE):
                _close_workers(client)


def _connect(runner: DaskTaskRunner, address: str) -> Any:
    try:
        client: Any = runner.client
    except ValueError as error:
        raise UserError(f"--dask {address}: {error}; give an address such as tcp://HOST:8786") from None
    except OSError:
        raise MachineError(
            f"no Dask scheduler answers at {address}; start one, or leave out --dask"
        ) from None
    try:
        _close_workers(client)  # those that a killed flow left behind
    except ImportError as error:
        raise MachineError(f"the Dask cluster lacks {error.name}; install etdrift on each machine") from None
    threads = client.nthreads()
    if threads:
        workers, cases = counted(len(threads), "worker"), counted(sum(threads.values()), "case")
        logger.info("Dask: %s, %s at once", workers, cases)
    else:
        logger.warning("The Dask cluster has no worker yet; the run waits for one")
    return client


def _workers_reach_prefect(scheduler: str) -> bool:
    """If not, the cases run as plain Dask tasks, and our server's password stays on this machine."""
    if not has_ui():
        return False
    api = get_current_settings().api.url or ""
    if urlsplit(api).hostname in _LOOPBACK and urlsplit(scheduler).hostname not in _LOOPBACK:
        logger.info("Other machines cannot reach Prefect on loopback, so their steps do not show as tasks")
        return False
    return True


def _close_workers(client: Any) -> None:
    """Ends this run's worker processes, and those of runs that are no longer connected."""
    connected = client.run_on_scheduler(lambda dask_scheduler: list(dask_scheduler.clients))
    client.run(close_workers, set(connected) - {client.id})


@contextmanager
def _watched(address: str) -> Iterator[None]:
    try:
        yield
    except _CLUSTER_GONE:
        raise MachineError(
            f"the Dask scheduler at {address} was lost; the finished cases are in history, "
            "and `etdrift run --resume` runs the rest"
        ) from None
