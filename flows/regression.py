"""The flows that commands start. Backfill and bisect run the regression flow once for each toolchain."""

import re
import signal
import threading
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any, cast
from uuid import UUID

from coolname import data as coolname
from prefect import flow
from prefect.client.schemas.objects import State
from prefect.runtime import flow_run

from etdrift.case import CaseKey
from etdrift.flows.hunts import hunt_and_publish
from etdrift.flows.outcome import conclude, ending, verdict
from etdrift.history.queries.summary import RunSummary
from etdrift.hunts.search import HuntOptions
from etdrift.pipeline.backfill import backfill as backfill_toolchains
from etdrift.pipeline.bisection.ranges import bisect_toolchains
from etdrift.pipeline.notifications import notified
from etdrift.pipeline.suite_run import Executor, RunOptions, run_suite
from etdrift.pipeline.workers import Workers
from etdrift.report.wording import tally
from etdrift.suite.loading import load_suite
from etdrift.tasks.case import local_tasks, quoted, result_of
from etdrift.tasks.publish import notifier, publish, publish_unfinished
from etdrift.vocabulary import Trigger

_MOST_NAMES = 2
_WORD_LISTS: Mapping[str, Any] = coolname.config
_ANIMALS = {
    word for kind in ("animal", "animal_breed", "animal_legendary") for word in _WORD_LISTS[kind]["words"]
}


def run_name() -> str:
    """Names a command's flow run after what it does: `nightly resnet18 on tosa-int, 2026-03-02 14:05 UTC`."""
    options = flow_run.parameters["options"]
    return _describe(load_suite(options.suite).name, options.models, options.targets, options.toolchains)


def served_run_name() -> str:
    """The same for a deployment's run. A name that someone typed into the form stays."""
    if not _is_generated(typed := str(flow_run.name)):
        return typed
    given = flow_run.parameters
    models, targets = (
        [given[field]] if field in given else given.get(f"{field}s") or () for field in ("model", "target")
    )
    return _describe(given["suite"], models, targets, given.get("toolchains") or ())


def _is_generated(name: str) -> bool:
    """Whether Prefect made the name up. Its names are an adjective and an animal."""
    return bool(re.fullmatch(r"[a-z]+-[a-z]+", name)) and name.rpartition("-")[2] in _ANIMALS


def _describe(suite: str, models: Sequence[str], targets: Sequence[str], toolchains: Sequence[str]) -> str:
    parts = [(models, "", "models"), (targets, "on ", "targets"), (toolchains, "in ", "toolchains")]
    chosen = " ".join(
        word + (", ".join(names) if len(names) <= _MOST_NAMES else f"{len(names)} {plural}")
        for names, word, plural in parts
        if names
    )
    verb = "" if flow_run.flow_name == "regression" else flow_run.flow_name
    return " ".join(filter(None, (verb, suite, chosen))) + f", {datetime.now(UTC):%Y-%m-%d %H:%M} UTC"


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


def hunt_name() -> str:
    run = flow_run.parameters["options"].run
    return _describe(load_suite(run.suite).name if run.suite else "", (), run.targets, run.toolchains)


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
            summary = run_suite(replace(options, flow_run_id=flow_run.id), executor)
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
