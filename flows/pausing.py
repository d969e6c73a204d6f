"""Pause and Resume in the UI. A paused run keeps its process, and so goes on exactly where it was.

Left to itself, Prefect would end the process at the next task, start the flow anew on Resume, and fail the
run when the pause times out, although its dialog promises to resume it then.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar, copy_context
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any
from uuid import UUID

import httpx
from prefect import get_client
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.objects import State
from prefect.context import FlowRunContext
from prefect.exceptions import PrefectException
from prefect.logging import get_run_logger
from prefect.states import Paused, Running

from etdrift.pipeline.job import Job
from etdrift.pipeline.suite_run import Executor, OpenExecutor, RunOptions
from etdrift.pipeline.workers import Workers

_POLL_SECONDS = 2  # the shortest pause that the UI offers is 5


class _Pauses:
    """Follows the state of a deployment's run."""

    def __init__(self, run: UUID) -> None:
        self._run, self._log = run, get_run_logger()  # its own log, also while a subflow runs
        self._until: datetime | None = None
        self._may_go_on = threading.Event()
        self._may_go_on.set()

    def is_paused(self) -> bool:
        return not self._may_go_on.is_set()

    def wait(self) -> None:
        if self.is_paused():
            self._log.info("Paused. Nothing more starts until the run is resumed")
            self._may_go_on.wait()

    def follow(self, ended: threading.Event) -> None:
        with get_client(sync_client=True) as client:
            while not ended.wait(_POLL_SECONDS):
                with suppress(httpx.HTTPError, PrefectException):  # the next turn tries again
                    if state := client.read_flow_run(self._run).state:
                        self._react(client, state)

    def _react(self, client: SyncPrefectClient, state: State) -> None:
        if state.is_paused() and state.state_details.pause_reschedule:
            self._may_go_on.clear()
            self._until = until = state.state_details.pause_timeout
            when = f"{until.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC" if until else "it is resumed"
            # This kind of pause does not expire, and Resume turns it straight into Running.
            client.set_flow_run_state(self._run, Paused(message=f"It waits until {when}"), force=True)
            self._log.info("Pausing until %s. The cases that have started go on to their end", when)
        elif self._is_over(state):
            client.set_flow_run_state(self._run, Running())
        elif state.is_running() and self.is_paused():
            self._log.info("Resumed")
            self._until = None
            self._may_go_on.set()

    def _is_over(self, state: State) -> bool:
        if state.is_paused():
            return self._until is not None and self._until <= datetime.now(UTC)
        # Resume, or the timeout, came before this process had seen the pause.
        return state.name == "Resuming" or (state.is_failed() and "never resumed" in (state.message or ""))


_followed: ContextVar[_Pauses | None] = ContextVar("pauses", default=None)


@contextmanager
def following_pauses(context: FlowRunContext) -> Iterator[None]:
    """Within this, `pausable` executors heed the run's pauses, as do those of its subflows."""
    assert context.flow_run
    # Or Prefect's next task would raise Pause. There is no setting for this.
    vars(context.flow_run_suspension_request)["mark_requested"] = lambda state: None
    pauses, ended = _Pauses(context.flow_run.id), threading.Event()
    thread = threading.Thread(target=copy_context().run, args=(pauses.follow, ended), daemon=True)
    thread.start()
    token = _followed.set(pauses)
    try:
        yield
    finally:
        _followed.reset(token)
        ended.set()
        thread.join()  # or it might overwrite the run's last state


def pausable(open_executor: OpenExecutor) -> OpenExecutor:
    """The same executor, which starts no job during a pause."""
    if not (pauses := _followed.get()):
        return open_executor

    @contextmanager
    def opened(options: RunOptions, workers: Workers) -> Iterator[Executor]:
        with open_executor(options, workers) as executor:

            def start(job: Job) -> Any:
                pauses.wait()
                return executor.start(job)

            yield replace(executor, start=start, is_paused=pauses.is_paused)

    return opened
