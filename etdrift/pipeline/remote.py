"""A case on another machine: what a Dask worker's process does."""

import atexit
import os
import platform
import threading
from collections.abc import Collection, Iterator
from dataclasses import fields, is_dataclass, replace
from pathlib import Path

from etdrift import __version__
from etdrift.case import CodeRef, Source
from etdrift.compare.failures import judge_failure
from etdrift.errors import MachineError
from etdrift.history.storage.artifacts import LOG
from etdrift.history.storage.redaction import redact
from etdrift.pipeline.job import PLAIN_STEPS, Job, Steps, run_job
from etdrift.pipeline.workers import Workers
from etdrift.pool.machine import machine_facts
from etdrift.registry.backends import backend_of, named_files
from etdrift.registry.runners import runner_of
from etdrift.results import CaseResult
from etdrift.vocabulary import Stage

# Each run has workers of its own. They stay warm between its cases, and never serve a later run,
# for which ExecuTorch may have been upgraded.
_workers: dict[str, Workers] = {}
_lock = threading.Lock()


class RemoteJob:
    """Made on the flow's machine. Not a dataclass, which Prefect and Dask would take apart and rebuild."""

    def __init__(self, job: Job, owner: str) -> None:
        self.job = job
        self.owner = owner  # names the run's connection to the cluster
        target = job.case.target
        self.files = [path for path in _paths((job.case.model, target)) if path.exists()]
        for spec in (backend_of(target), runner_of(target)):
            self.files += [path for _, path in named_files(spec, target)]
        self.version = __version__


def run_remote_job(remote: RemoteJob, steps: Steps = PLAIN_STEPS) -> CaseResult:
    machine = f"the Dask worker on {platform.node()}"
    if remote.version != __version__:
        return machine_fault(f"{machine} has etdrift {__version__}; install {remote.version} there")
    if missing := [path for path in remote.files if not os.access(path, os.R_OK)]:
        return machine_fault(f"{machine} cannot read {missing[0]}; it needs the suite at the same path")
    with _lock:
        if remote.owner not in _workers:
            _workers[remote.owner] = Workers(remote=True)
        workers = _workers[remote.owner]
    return _without_secrets(run_job(remote.job, workers, steps))


def _without_secrets(result: CaseResult) -> CaseResult:
    """This machine may have secrets that the flow's does not know."""
    artifacts = dict(result.artifacts)
    if isinstance(log := artifacts.get(LOG), bytes):
        artifacts[LOG] = redact(log.decode(errors="replace")).encode()
    return replace(
        result,
        findings=tuple(replace(each, message=redact(each.message)) for each in result.findings),
        skip_reason=result.skip_reason and redact(result.skip_reason),
        checks_done={name: reason and redact(reason) for name, reason in result.checks_done.items()},
        artifacts=artifacts,
    )


def close_workers(keep: Collection[str] = ()) -> None:
    """Ends the workers of every run but these, in the middle of a case too."""
    with _lock:
        ended = [_workers.pop(owner) for owner in list(_workers) if owner not in keep]
    for workers in ended:
        workers.close()


def machine_fault(message: str) -> CaseResult:
    return CaseResult(None, machine_facts(), findings=(judge_failure(MachineError(message), Stage.LOAD),))


def _paths(value: object) -> Iterator[Path]:
    if isinstance(value, Path):
        yield value
    elif isinstance(value, CodeRef | Source):
        yield from filter(Path.is_absolute, [Path(value.location)])
    elif is_dataclass(value):
        for field in fields(value):
            yield from _paths(getattr(value, field.name))
    elif isinstance(value, tuple):
        for item in value:
            yield from _paths(item)


atexit.register(close_workers)
