"""One try at a case: its worker, and what has been found so far."""

import logging
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Self

from etdrift.case import Case
from etdrift.compare.failures import judge_failure, judge_idleness, judge_interruption
from etdrift.compare.measurements import Built, Executed, Loaded, Outputs
from etdrift.errors import EtdriftError, MachineError, RunnerUnavailableError
from etdrift.findings import Finding
from etdrift.pipeline.sharing import BuildSharer, SharedModel, Shares
from etdrift.pipeline.turns import in_turn
from etdrift.pool.child import Child, ForkServerDiedError, Log
from etdrift.pool.machine import machine_facts
from etdrift.pool.pool import HASH_SEEDS, Pool, hash_seed, warm_up_request
from etdrift.protocol import CASE, CaseService, Interface, Service
from etdrift.registry.runners import Capability, RunnerSpec, runner_of, runner_with
from etdrift.results import CaseResult, StoredBuild, ToolchainFacts
from etdrift.support.text import as_utf8
from etdrift.vocabulary import Stage

logger = logging.getLogger(__name__)

# A step that takes longer is reported, so that a large model does not look like a hang.
_SLOW_STEP_SECONDS = 20


class CaseStoppedError(Exception):
    """A step did not finish. The attempt has the reason."""


class WorkerLostError(Exception):
    """The fork server died, which says nothing about the case. No step handles this."""


class Attempt:
    worker: CaseService  # of the first build
    loaded: Loaded
    fingerprint: str | None = None  # of the model
    audited = False  # its second build is a plain one, which checks the shortcuts too
    stored: StoredBuild | None = None  # on a quiet night: the build that takes the place of its second
    set_aside: "Attempt | None" = None  # a quiet night's try that did not give the stored result
    failing_seeds: frozenset[int] = frozenset()  # its open failures show only under these
    kept_builds: Path | None = None  # the start of the paths of tapped programs that outlast the run
    built: Built
    executed: Executed
    outputs: Outputs

    def __init__(
        self,
        case: Case,
        toolchain: ToolchainFacts,
        pool: Pool,
        environment: Mapping[str, str],
        folder: Path,
        keep_taps_in: Path | None = None,
        shared: tuple[SharedModel, Shares] | None = None,
        plain: bool = False,
        first_seed: int = HASH_SEEDS[0],
    ) -> None:
        self.case, self.folder, self.keep_taps_in = case, folder, keep_taps_in
        self.first_seed = first_seed
        self.log = Log()
        self.result = CaseResult(toolchain, machine_facts())
        self._toolchain, self._pool, self._environment = toolchain, pool, environment
        self._children = ExitStack()
        self._shared, self._plain = shared, plain or not case.shortcuts
        self._sharers: dict[Child, BuildSharer] = {}

    def __enter__(self) -> Self:
        self.child = self._children.enter_context(self.start_child(build_number=1))
        return self

    def __exit__(self, *_: object) -> None:
        self._children.close()

    @property
    def stopped(self) -> bool:
        """The run is being stopped, which took its worker."""
        return self._pool.closed

    @property
    def runner(self) -> RunnerSpec:
        """Once the case has run."""
        target = self.case.target
        fallback = (
            runner_with(Capability.SPECIFICATION, target.backend) if self.executed.not_simulated else None
        )
        return fallback or runner_of(target, delegated=bool(self.built.partitions))

    def build_folder(self, build_number: int) -> Path:
        return self.folder / f"build-{build_number}"

    @contextmanager
    def start_child(self, build_number: int, plain: bool = False, seed: int | None = None) -> Iterator[Child]:
        """A `plain` one takes no shortcuts, and shares nothing."""
        self.build_folder(build_number).mkdir(parents=True, exist_ok=True)
        request = warm_up_request(self.case.target)
        seed = seed or (self.first_seed if build_number == 1 else hash_seed(build_number))
        common = seed in (*HASH_SEEDS, self.first_seed)
        environment, unpatched = self._environment, plain or self._plain
        with ExitStack() as stack:
            pool = self._pool if common else stack.enter_context(self._pool.temporary())
            sharer, child = None, None
            if self._shared and common and not plain:
                sharer = BuildSharer(*self._shared, self.case, (seed, unpatched, *environment.items()))
                stack.callback(sharer.release)
                child = sharer.adopt(self.build_folder(build_number), self.log, copy_log=build_number == 1)
            with _fork_server_watched():
                child = child or pool.child(self._toolchain, request, seed, environment, self.log, unpatched)
            if sharer:
                self._sharers[child] = sharer
            yield stack.enter_context(child)

    def open(
        self,
        service: Service[[Case, Path, int], Interface],
        child: Child,
        build_number: int,
        timed_as: str | None = None,
    ) -> Interface:
        """The service, with each of its calls logged and timed."""
        sharer, folder = self._sharers.get(child), self.build_folder(build_number)
        if not (sharer and sharer.answers):  # a fork of a shared build has it open already
            with _fork_server_watched():
                child.open(service, self.case.timeout, self.case, folder, build_number)
        call = partial(self._call, child, timed_as)
        return service.proxy(_fork_server_watched()(partial(sharer.call, child, call) if sharer else call))

    def untimed(self, child: Child) -> CaseService:
        """For the calls that are no step of the case."""
        return CASE.proxy(_fork_server_watched()(partial(child.call, timeout=self.case.timeout)))

    def _call(self, child: Child, timed_as: str | None, step: str, *arguments: Any) -> Any:
        with in_turn(self.case, step, lambda: self.stopped):  # waiting is neither timed nor limited
            self.log.heading(step if timed_as is None else f"{timed_as}: {step}")
            started = time.monotonic()
            try:
                with _fork_server_watched():
                    return child.call(step, *arguments, timeout=self.case.timeout)
            finally:
                elapsed, name = time.monotonic() - started, timed_as or step
                self.update(seconds={**self.result.seconds, name: self.result.seconds.get(name, 0) + elapsed})
                if elapsed > _SLOW_STEP_SECONDS:
                    logger.info("        %s: %s took %.0f s", self.case.key, name.replace("_", " "), elapsed)

    @contextmanager
    def required(self, stage: Stage) -> Iterator[None]:
        """For calls that the case cannot go on without."""
        try:
            yield
        except EtdriftError as error:
            if isinstance(error, RunnerUnavailableError):
                self.update(skip_reason=str(error))
            else:
                self.add([judge_failure(error, stage)])
            raise CaseStoppedError(str(error)) from None

    @contextmanager
    def optional(self, check: str, consequence: str) -> Iterator[None]:
        """For a check that the others can go on without."""
        try:
            yield
        except MachineError as error:
            self.add([judge_failure(error, Stage.RUN)], check)
        except EtdriftError as error:
            on_device = runner_of(self.case.target).has(Capability.EXTERNAL)
            self.add([judge_interruption(check, consequence, error, on_device)])

    def finish(self, *stages: Stage) -> None:
        self.update(stages_done=self.result.stages_done | set(stages))

    def conclude(self, check: str, findings: Iterable[Finding] = (), left_out: str | None = None) -> None:
        """The check got to its end. One that is never concluded did not run."""
        self.add(findings, check)
        self.update(checks_done={**self.result.checks_done, check: left_out})

    def add(self, findings: Iterable[Finding], check: str | None = None) -> None:
        """`check` is what raised those that do not say so themselves."""
        by_key = {finding.key: finding for finding in self.result.findings}
        for each in findings:
            finding = judge_idleness(
                replace(each, message=as_utf8(each.message)), self.case.allow_idle_target
            )
            by_key.setdefault(finding.key, finding.with_details(check=finding.details.check or check))
        self.update(findings=tuple(by_key.values()))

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
