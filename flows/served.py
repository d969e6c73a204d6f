"""The flows that deployments start. Prefect's UI makes a form of each one's parameters and docstring."""

import os
import signal
import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from prefect import flow, get_client
from prefect.client.schemas.objects import FlowRun, State
from prefect.context import FlowRunContext

from etdrift.errors import UserError
from etdrift.flows.hunts import hunt_and_publish
from etdrift.flows.naming import served_run_name
from etdrift.flows.outcome import conclude, failure
from etdrift.flows.pausing import following_pauses
from etdrift.flows.regression import fill_history, find_first_bad, run_and_publish
from etdrift.flows.regression import hunt as hunt_flow
from etdrift.flows.upkeep import drop_duplicates, drop_scheduled_runs
from etdrift.hunts.search import HuntOptions
from etdrift.pipeline.notifications import report_breakdown
from etdrift.pipeline.suite_run import RunOptions
from etdrift.pool.machine import default_jobs
from etdrift.server.offer import Offer, choices
from etdrift.suite.loading import load_suite
from etdrift.tasks.publish import notifier
from etdrift.vocabulary import Trigger

SERVE_PID = "ETDRIFT_SERVE_PID"


def _report_crash(flow: object, flow_run: FlowRun, state: State) -> None:
    _report_breakdown(flow_run, state.message or "the run's process died")


@flow(flow_run_name=served_run_name, persist_result=False, on_crashed=[_report_crash])
def regression(
    suite: str,
    models: Sequence[str] = (),
    targets: Sequence[str] = (),
    toolchains: Sequence[str] = (),
) -> State:
    """Runs a suite, and records it in history.

    Args:
        suite: The suite to run.
        models: Only these models. With none chosen, all of them run.
        targets: Only these targets. With none chosen, all of them run.
        toolchains: Only in these toolchains. With none chosen, in all of the suite's.
    """

    def body() -> State:
        context = FlowRunContext.get()
        assert context and context.flow_run
        run = context.flow_run
        on_termination = signal.getsignal(signal.SIGTERM)
        trigger = Trigger.SCHEDULE if run.auto_scheduled else Trigger.MANUAL
        try:
            options = _options(suite, trigger, models, targets, toolchains)
        except UserError as error:
            state = failure(error)  # first, so that the log starts with the mistake
            _report_breakdown(run, str(error))
            return state
        state = run_and_publish(options)
        if trigger is Trigger.SCHEDULE and load_suite(options.suite).hunts_nightly:
            signal.signal(
                signal.SIGTERM, on_termination
            )  # the run had stopped listening, to publish in peace
            hunt_flow(HuntOptions(options), return_state=True)  # its state is its own
        return state

    return _serve(body)


@flow(flow_run_name=served_run_name, persist_result=False)
def backfill(
    suite: str, toolchains: Sequence[str], models: Sequence[str] = (), targets: Sequence[str] = ()
) -> State:
    """Runs a suite in past releases, each compared with the one before.

    Args:
        suite: The suite to run.
        toolchains: One run is made in each. A release is installed on first use, which takes some GB.
        models: Only these models. With none chosen, all of them run.
        targets: Only these targets. With none chosen, all of them run.
    """
    return _serve(lambda: fill_history(_options(suite, Trigger.BACKFILL, models, targets, toolchains)))


@flow(flow_run_name=served_run_name, persist_result=False)
def bisect(suite: str, model: str, target: str, good: str, bad: str) -> State:
    """Finds the first release or toolchain in which a case fails.

    Args:
        suite: The suite that has the case.
        model: The case's model.
        target: The case's target.
        good: A toolchain in which the case works.
        bad: A toolchain in which it fails.
    """
    return _serve(
        lambda: find_first_bad(_options(suite, Trigger.BISECT, [model], [target], (), [good, bad]), good, bad)
    )


@flow(flow_run_name=served_run_name, persist_result=False)
def hunt(
    suite: str, targets: Sequence[str] = (), minutes: float | None = None, seed: int | None = None
) -> State:
    """Generates models, and shrinks those that fail to a short list of distinct faults.

    Args:
        suite: The suite whose targets to try, and whose models to cut pieces from.
        targets: Only these targets. With none chosen, those of the suite's `hunt`, or else all.
        minutes: For new models. By default the suite's, or 10. With 0, it only replays the known faults.
        seed: With the same history, it gives the same models. By default, a new one.
    """
    return _serve(
        lambda: hunt_and_publish(HuntOptions(_options(suite, Trigger.MANUAL, (), targets, ()), minutes, seed))
    )


def _options(
    suite: str,
    trigger: Trigger,
    models: Sequence[str],
    targets: Sequence[str],
    toolchains: Sequence[str],
    ends: Sequence[str] = (),
) -> RunOptions:
    """Checks the names again, since a run can bypass the form, and the suite may have been edited."""
    offer = Offer.from_environment()
    _check("suites", [suite], list(offer.suites))
    allowed = choices(load_suite(offer.suites[suite]), trigger.is_sweep)
    for field, chosen in {"models": models, "targets": targets, "toolchains": [*toolchains, *ends]}.items():
        _check(field, chosen, allowed[field])
    return RunOptions(
        offer.suites[suite],
        offer.store,
        models,
        targets,
        toolchains,
        jobs=offer.jobs or default_jobs(),
        trigger=trigger,
        dask=offer.dask,
    )


def _check(field: str, chosen: Sequence[str], allowed: Sequence[str]) -> None:
    if unknown := [name for name in chosen if name not in allowed]:
        raise UserError(f"{unknown[0]!r} is not among the served {field}: {', '.join(allowed)}")


def _report_breakdown(run: FlowRun, reason: str) -> None:
    suite, offer = run.parameters["suite"], Offer.from_environment()
    if path := offer.suites.get(suite):
        report_breakdown(notifier(run.id), suite, Path(path), reason, offer.store)


def _serve(body: Callable[[], State]) -> State:
    if SERVE_PID in os.environ:
        os.setpgid(0, 0)  # Ctrl-C is for `etdrift serve`, which cancels its runs in good order
        threading.Thread(target=_end_with, args=(int(os.environ[SERVE_PID]),), daemon=True).start()

    def served() -> State:
        context = FlowRunContext.get()
        assert context and context.flow_run
        if not (deployment := context.flow_run.deployment_id):
            return body()
        with get_client(sync_client=True) as client:  # this run covers the equal ones that wait
            if context.flow_run.auto_scheduled:
                drop_scheduled_runs(client, deployment)
            else:
                drop_duplicates(client, [deployment], starting=[context.flow_run])
        with following_pauses(context):
            return body()

    return conclude(served)


def _end_with(pid: int) -> None:
    """Kills this run when `etdrift serve` dies, since nobody could cancel it after that."""
    while os.getppid() == pid:
        time.sleep(1)
    os.kill(os.getpid(), signal.SIGKILL)
