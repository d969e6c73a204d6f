"""Runs generated models on a hunt's targets, and keeps the worker that draws them."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from etdrift.case import Case, Quantization
from etdrift.errors import MachineError, UserError
from etdrift.hunts.service import DRAWING, DrawingService
from etdrift.hunts.sketch import Sketch, Specimen
from etdrift.hunts.symptoms import Failure, failures
from etdrift.pipeline.job import Job, discard
from etdrift.pipeline.suite_run import Executor
from etdrift.pipeline.workers import Workers
from etdrift.registry.backends import Feature, backend_of
from etdrift.registry.checks import rebuilding
from etdrift.results import CaseResult

_DRAWING_SECONDS = 600  # which includes exporting one of the user's models
_MOST_MACHINE_FAULTS = 3


class Bench:
    """A `Case` here is a target with its settings, whose model is yet to be put in."""

    def __init__(self, workers: Workers, executor: Executor, drawing: DrawingService) -> None:
        self.workers, self.drawing, self._executor = workers, drawing, executor
        self._machine_faults = 0

    def slots(self) -> int:
        return self._executor.slots()

    def start(self, case: Case, code: str, *, rebuilds: bool = False, plain: bool = False) -> Any:
        """A second build costs a third of a case, so only a few models get one."""
        model = replace(case.model, options={"code": code})
        checks = case.checks if rebuilds else case.checks - rebuilding(case)
        return self._executor.start(Job(replace(case, model=model, checks=checks), plain=plain, once=True))

    def result(self, started: Any, keep_files: bool = False) -> CaseResult:
        """Raises if the target cannot run here, or if the machine keeps failing."""
        result = self._executor.result(started)
        if not keep_files:
            discard(result, self.workers)
        if result.skip_reason:
            raise UserError(f"the hunt cannot run this target here: {result.skip_reason}")
        broken = next((each for each in result.findings if each.machine_fault), None)
        self._machine_faults = self._machine_faults + 1 if broken else 0
        if broken and self._machine_faults >= _MOST_MACHINE_FAULTS:
            raise MachineError(broken.message)
        return result

    def start_like(self, case: Case, specimen: Specimen, original: Failure) -> Callable[[], Failure | None]:
        """Starts a model. The function waits for it, and gives its failure that is like the original."""
        started = self.start(case, specimen.code, rebuilds=needs_rebuild(case, original.finding.check))

        def wait() -> Failure | None:
            found = failures(specimen, self.result(started), case.target.backend)
            return next(filter(original.is_like, found), None)

        return wait

    def outline(self, case: Case) -> Sketch | None:
        return self.drawing.outline(case, Path(tempfile.mkdtemp(dir=self.workers.scratch)))


@contextmanager
def open_bench(workers: Workers, executor: Executor, case: Case) -> Iterator[Bench]:
    """Models are drawn in the toolchain of `case`, so they are valid in its release of torch."""
    with ExitStack() as stack:
        child = stack.enter_context(workers.pool.child(workers.toolchain(case.toolchain), plain=False))
        child.open(DRAWING, _DRAWING_SECONDS)
        yield Bench(workers, executor, DRAWING.proxy(partial(child.call, timeout=_DRAWING_SECONDS)))


def needs_rebuild(case: Case, check: str | None) -> bool:
    return check in rebuilding(case)


def has_users_code(case: Case) -> bool:
    return bool(case.target.passes or case.target.quantize or case.target.lower)


def without_users_code(case: Case) -> Case:
    """The backend's own quantizer takes the place of a recipe."""
    target = case.target
    stock = Quantization() if backend_of(target).has(Feature.QUANTIZER) else None
    quantization = stock if target.quantize else target.quantization
    return replace(
        case, target=replace(target, passes=(), quantize=None, lower=None, quantization=quantization)
    )
