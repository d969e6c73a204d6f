"""One try at a case: its worker, and what has been found so far."""

import logging
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

from etdrift.case import Case
from etdrift.compare.failures import judge_failure
from etdrift.compare.measurements import Built, Executed, Outputs
from etdrift.errors import EtdriftError, RunnerUnavailableError
from etdrift.pool.child import Child, ForkServerDiedError
from etdrift.pool.log import Log
from etdrift.pool.machine import machine_facts
from etdrift.pool.pool import HASH_SEEDS, Pool, warm_up_request
from etdrift.results import CaseResult, Finding, ToolchainFacts
from etdrift.vocabulary import Stage

logger = logging.getLogger(__name__)

# A step that takes longer is reported, so that a large model does not look like a hang.
_SLOW_STEP_SECONDS = 20


class CaseStoppedError(Exception):
    """A step did not finish. The attempt has the reason."""


class WorkerLostError(Exception):
    """The fork server died, which says nothing about the case. No step handles this."""


class Attempt:
    built: Built
    executed: Executed
    outputs: Outputs

    def __init__(
        self, case: Case, toolchain: ToolchainFacts, pool: Pool, environment: Mapping[str, str], folder: Path
    ) -> None:
        self.case, self.folder = case, folder
        self.log = Log()
        self.result = CaseResult(toolchain, machine_facts())
        self._toolchain, self._pool, self._environment = toolchain, pool, environment
        self._children = ExitStack()

    def __enter__(self) -> Self:
        self.child = self._children.enter_context(self.start_child(build_number=1))
        return self

    def __exit__(self, *_: object) -> None:
        self._children.close()

    def hash_seed(self, build_number: int) -> int:
        """Later builds rotate through the seeds other than the first's."""
        return (
            HASH_SEEDS[0] if build_number == 1 else HASH_SEEDS[1:][(build_number - 2) % (len(HASH_SEEDS) - 1)]
        )

    def build_folder(self, build_number: int) -> Path:
        return self.folder / f"build-{build_number}"

    def start_child(self, build_number: int) -> Child:
        self.build_folder(build_number).mkdir(parents=True, exist_ok=True)
        request, seed = warm_up_request(self.case.target), self.hash_seed(build_number)
        with _fork_server_watched():
            return self._pool.child(self._toolchain, request, seed, self._environment, self.log)

    def open_session(
        self, child: Child, build_number: int, session: str = "etdrift.worker.session:Session"
    ) -> None:
        with _fork_server_watched():
            child.call(session, self.case, self.build_folder(build_number), build_number, keep=True)

    def call(
        self, step: str, *arguments: Any, child: Child | None = None, timed_as: str | None = None
    ) -> Any:
        """A method of the worker's session. Its failure is raised."""
        self.log.heading(step if timed_as is None else f"{timed_as}: {step}")
        started = time.monotonic()
        try:
            with _fork_server_watched():
                return (child or self.child).call(step, *arguments, timeout=self.case.timeout)
        finally:
            elapsed, name = time.monotonic() - started, timed_as or step
            self.update(seconds={**self.result.seconds, name: self.result.seconds.get(name, 0) + elapsed})
            if elapsed > _SLOW_STEP_SECONDS:
                logger.info("        %s: %s took %.0f s", self.case.key, name.replace("_", " "), elapsed)

    def require(self, stage: Stage, step: str, *arguments: Any) -> Any:
        """A step that the case cannot go on without."""
        try:
            return self.call(step, *arguments)
        except EtdriftError as error:
            raise self.stopped_by(error, stage) from None

    def stopped_by(self, error: EtdriftError, stage: Stage) -> CaseStoppedError:
        if isinstance(error, RunnerUnavailableError):
            self.update(skip_reason=str(error))
        else:
            self.add([judge_failure(error, stage)])
        return CaseStoppedError(str(error))

    def finish(self, *stages: Stage) -> None:
        self.update(stages_done=self.result.stages_done | set(stages))

    def add(self, findings: Iterable[Finding]) -> None:
        by_key = {finding.key: finding for finding in self.result.findings}
        self.update(findings=(*by_key.values(), *(each for each in findings if each.key not in by_key)))

    def update(self, **fields: Any) -> None:
        self.result = replace(self.result, **fields)

    def measured(self, **figures: Any) -> None:
        self.update(figures=replace(self.result.figures, **figures))


@contextmanager
def _fork_server_watched() -> Iterator[None]:
    try:
        yield
    except ForkServerDiedError as error:
        raise WorkerLostError(str(error)) from None
