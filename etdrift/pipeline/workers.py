"""The worker processes, toolchains and scratch space of this process."""

import atexit
import os
import tempfile
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from etdrift.case import Case, Launch, Target, ToolchainSpec
from etdrift.errors import RunnerUnavailableError
from etdrift.pipeline.attempt import Attempt
from etdrift.pipeline.fingerprints import surroundings
from etdrift.pipeline.sharing import SharedModels
from etdrift.pool.pool import HASH_SEEDS, Pool, warm_up_request
from etdrift.registry.checks import rebuilding
from etdrift.registry.plugins import require_usable
from etdrift.registry.runners import runner_of
from etdrift.results import ToolchainFacts
from etdrift.support.scratch import scratch_folder
from etdrift.support.variables import variables_in
from etdrift.toolchains.cache import prepare


def launch_for(toolchain: ToolchainFacts, target: Target) -> Launch | None:
    """How this machine starts the target's runner, if that is a process of its own."""
    hook = runner_of(target).launch
    return resolve_name(hook)(toolchain, target) if hook else None


def variables_for(toolchain: ToolchainFacts, target: Target) -> Mapping[str, str]:
    hook = runner_of(target).environment
    return resolve_name(hook)(toolchain) if hook else {}


class Workers:
    def __init__(self, remote: bool = False) -> None:
        self.remote = remote  # the flow is on another machine, and cannot read our files
        self._inherited = dict(os.environ)
        self._held = ExitStack()
        self.scratch = self._held.enter_context(scratch_folder())
        self.start_pool()
        self.shared = self._held.enter_context(closing(SharedModels(self.scratch)))
        self._toolchains: dict[ToolchainSpec, ToolchainFacts] = {}
        self._launches: dict[tuple[ToolchainSpec, str, str | None, str | None], Launch | None] = {}
        self._surroundings: dict[ToolchainSpec, str | None] = {}
        self._lock = threading.Lock()

    def start_pool(self) -> None:
        self.pool = self._held.enter_context(Pool())

    def toolchain(self, spec: ToolchainSpec) -> ToolchainFacts:
        with self._lock:
            if spec not in self._toolchains:
                self._toolchains[spec] = prepare(spec)
            return self._toolchains[spec]

    def surroundings(self, spec: ToolchainSpec) -> str | None:
        toolchain = self.toolchain(spec)
        with self._lock:
            if spec not in self._surroundings:
                self._surroundings[spec] = surroundings(toolchain)
            return self._surroundings[spec]

    def equipped(self, case: Case) -> Case:
        """With this machine's way to start its runner, if that needs one. Raises for a broken plug-in."""
        target = case.target
        require_usable(case)
        key = case.toolchain, runner_of(target).name, target.runtime, target.cpu
        if key not in self._launches:
            self._launches[key] = launch_for(self.toolchain(case.toolchain), target)
        return replace(case, target=replace(target, launch=self._launches[key]))

    def environment(self, case: Case) -> Mapping[str, str]:
        needed = variables_for(self.toolchain(case.toolchain), case.target)
        # A fork server that is already warm lacks what the caller has set since.
        changed = {
            name: value
            for name in variables_in(case.model.options)
            if (value := os.environ.get(name, "")) != self._inherited.get(name, "")
        }
        return {**needed, **changed}

    def attempt(self, case: Case, **options: Any) -> Attempt:
        """With a new folder in the scratch space."""
        toolchain, folder = self.toolchain(case.toolchain), Path(tempfile.mkdtemp(dir=self.scratch))
        return Attempt(case, toolchain, self.pool, self.environment(case), folder, **options)

    def warm_up(self, cases: Iterable[Case], only_seed: int | None = None) -> None:
        """Sets up each toolchain, and has its fork servers start their imports."""
        kinds = {
            (case.toolchain, warm_up_request(case.target), case.shortcuts, seed): case
            for case in cases
            for seed in ([only_seed] if only_seed else HASH_SEEDS[: 2 if rebuilding(case) else 1])
        }
        for (spec, request, shortcuts, seed), case in kinds.items():
            with suppress(RunnerUnavailableError):  # its cases will be skipped
                server = self.pool.server(self.toolchain(spec), seed, self.environment(case))
                server.warm_up(request, plain=not shortcuts)
                if only_seed:  # a core is idle until then, and one case of each backend will be built plainly
                    server.warm_up(request, plain=True)

    def close(self) -> None:
        self._held.close()


_open: list[Workers] = []
_opening = threading.Lock()


def lasting_workers() -> Workers:
    """From now on `local_workers` gives these, so that a library's next call finds them warm."""
    with _opening:
        if not _open:
            _open.append(Workers())
            atexit.register(_open[0].close)
        elif _open[0].pool.closed:  # by an interruption
            _open[0].start_pool()
        return _open[0]


@contextmanager
def local_workers() -> Iterator[Workers]:
    """An inner block shares the outer one's, so that they can warm up while Prefect starts."""
    if _open:
        yield _open[0]
        return
    _open.append(Workers())
    try:
        yield _open[0]
    finally:
        _open.pop().close()
