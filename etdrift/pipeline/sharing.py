"""Finds the steps that a model's cases have in common, and takes each only once.

The first worker to finish such a step then waits, and each case goes on in a fork of it. So a case sees just
what a worker of its own would hold, and nothing of another case's later steps. Builds are shared only among
those of one hash seed, so the determinism check's second build still starts from the factory.
"""

import shutil
import socket
import tempfile
import threading
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, Self

from etdrift.case import Case, CaseKey
from etdrift.errors import EtdriftError
from etdrift.pool.child import Child, ForkServerDiedError, Log
from etdrift.pool.machine import free_memory, private_memory
from etdrift.pool.pool import request_fork
from etdrift.protocol import CASE, CaseService
from etdrift.registry.backends import Feature, backend_of
from etdrift.support.digests import digest

EXPORT, LOWER = "export", "lower"
_BUILD_STEPS = ("load", EXPORT, "quantize", LOWER)
# A worker that waits keeps its memory while other cases work, and a model may have six of them.
_SHARE_OF_FREE_MEMORY = 0.1


@dataclass(frozen=True)
class Shares:
    """What one case has in common with others of its run."""

    model: str  # unique to the run
    steps: Mapping[str, str]  # for each step up to which builds are equal: a key that the others have too
    partner: Case | None = None  # another case that has all those keys
    serves_cores: bool = False  # the cores of a `cpu` list are among those that share its lowering

    def without_shortcuts(self, case: Case) -> Self:
        """Even then, the cores of a target run one program."""
        group = case.target.group
        steps = {LOWER: digest(self.steps[LOWER], group)} if group and LOWER in self.steps else {}
        return replace(self, steps=steps)


def plan_shares(cases: Sequence[Case], run_id: str) -> dict[CaseKey, Shares]:
    keys = {case.key: _keys(case) for case in cases}
    sharers: defaultdict[str, list[Case]] = defaultdict(list)
    for case in cases:
        for key in keys[case.key].values():
            sharers[key].append(case)
    planned = {}
    for own, steps in keys.items():
        shared = {step: key for step, key in steps.items() if len(sharers[key]) > 1}
        closest = sharers[shared.get(LOWER) or steps[EXPORT]]
        planned[own] = Shares(
            digest(run_id, own.model, own.toolchain),
            shared,
            partner=next((each for each in closest if each.key != own), None),
            serves_cores=LOWER in shared and any(each.target.group for each in closest),
        )
    return planned


def _keys(case: Case) -> dict[str, str]:
    """For each step that can be shared, a digest of all that the build depends on up to there."""
    target, backend = case.target, backend_of(case.target)
    # Loading imports the target's own code, which may patch anything.
    code = target.passes, target.quantize, target.lower
    inputs = target.half, target.io, backend.has(Feature.CHANNELS_LAST)
    settings = case.toolchain, case.tolerances.export_sqnr_db, case.shortcuts
    exported = digest(repr((case.model, code, inputs, settings)))
    if case.model.program:
        return {EXPORT: exported}
    options = {key: value for key, value in target.options.items() if key in backend.key_names}
    only_for_running: dict[str, Any] = dict.fromkeys(("runner", "cpu", "group", "runtime"))
    built = replace(target, name="", identity="", options=options, **only_for_running)
    return {EXPORT: exported, LOWER: digest(exported, repr(built))}


class SharedBuild:
    """A worker that has taken the shared steps, and waits to be forked."""

    def __init__(self, child: Child, answers: Mapping[str, Any]) -> None:
        """Takes over the child's process, and gives the child the first fork of it instead."""
        self.answers, self.log = dict(answers), child.log.content()
        self._control, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        with theirs:
            child.wait_for_forks(theirs)
        self._process = self.fork(child.log)
        self._process.swap(child)
        self._process.alive = False  # closing its socket ends it, and its children with it

    def fork(self, log: Log) -> Child:
        if child := request_fork(self._control, "fork", log):
            return child
        self._control.close()
        raise ForkServerDiedError("the worker that had the model died")

    def close(self) -> None:
        self._control.close()
        self._process.close()


@dataclass
class _Slot:
    """One shared step. The case that takes it holds the lock meanwhile, so that the others wait."""

    lock: threading.Lock = field(default_factory=threading.Lock)
    tried: bool = False
    build: SharedBuild | None = None  # if a try leaves none, each case takes the step itself


@dataclass
class SharedModel:
    """The shared builds of one model."""

    folder: Path  # for their programs, and their tapped programs
    users: int = 0
    slots: dict[Hashable, _Slot] = field(default_factory=dict)

    def close(self) -> None:
        for slot in self.slots.values():
            if slot.build:
                slot.build.close()
        shutil.rmtree(self.folder, ignore_errors=True)


class SharedModels:
    """A run starts one model's cases together, so it keeps only the models in use, and the latest."""

    def __init__(self, scratch: Path) -> None:
        self._scratch = scratch
        self._models: dict[str, SharedModel] = {}
        self._latest: str | None = None
        self._lock = threading.Lock()

    @contextmanager
    def using(self, name: str) -> Iterator[SharedModel]:
        with self._lock:
            if name not in self._models:
                self._models[name] = SharedModel(Path(tempfile.mkdtemp(dir=self._scratch)))
            model, self._latest = self._models[name], name
            model.users += 1
            self._close_idle()
        try:
            yield model
        finally:
            with self._lock:
                model.users -= 1
                self._close_idle()

    def close(self) -> None:
        with self._lock:
            self._latest = None
            self._close_idle()

    def _close_idle(self) -> None:
        for name, model in list(self._models.items()):
            if not model.users and name != self._latest:
                self._models.pop(name).close()


class BuildSharer:
    """One build of one case. It starts from a shared build if there is one, and else leaves one behind."""

    def __init__(self, model: SharedModel, shares: Shares, case: Case, fork_server: Hashable) -> None:
        """Only the workers of one `fork_server` can stand in for each other."""
        self.answers: dict[str, Any] = {}  # to the steps of the build so far
        self._model, self._shares, self._case, self._fork_server = model, shares, case, fork_server
        self._held: dict[str, _Slot] = {}  # the steps that this build takes for all

    def adopt(self, folder: Path, log: Log, copy_log: bool) -> Child | None:
        """A fork of the furthest shared build. If that fails, a worker of the case's own will show why."""
        for shared in self._shared_builds():
            with suppress(EtdriftError), ExitStack() as on_error:
                child = on_error.enter_context(shared.fork(log))
                self.answers = {**shared.answers, "load": self._worker(child).adopt(self._case, folder)}
                if copy_log:
                    log.write(shared.log)
                on_error.pop_all()
                return child
        return None

    def _shared_builds(self) -> Iterator[SharedBuild]:
        for step in (LOWER, EXPORT):
            if key := self._shares.steps.get(step):
                slot = self._model.slots.setdefault((key, self._fork_server), _Slot())
                slot.lock.acquire()
                if not slot.tried:
                    self._held[step] = slot
                    continue
                slot.lock.release()
                if slot.build:
                    yield slot.build

    def call(self, child: Child, call: Callable[..., Any], step: str, *arguments: Any) -> Any:
        """Makes the call, unless the shared build already has its answer."""
        if step not in _BUILD_STEPS:
            return call(step, *arguments)
        if step not in self.answers:
            try:
                self.answers[step] = call(step, *arguments)
            except EtdriftError:
                self.release(tried=True)  # so that the others do not fail one after another
                raise
            if slot := self._held.get(step):
                slot.tried, slot.build = True, self._share(child, step)
                self._held.pop(step).lock.release()
        return self.answers[step]

    def _share(self, child: Child, step: str) -> SharedBuild | None:
        needed = step == LOWER and self._shares.serves_cores
        if not needed and private_memory(child.pid) > _SHARE_OF_FREE_MEMORY * free_memory():
            return None
        if not self._worker(child).share(Path(tempfile.mkdtemp(dir=self._model.folder))):
            return None
        return SharedBuild(child, self.answers)

    def release(self, tried: bool = False) -> None:
        """Lets the waiting cases go on. The next one takes over a step that this build never tried."""
        while self._held:
            _, slot = self._held.popitem()
            slot.tried = tried
            slot.lock.release()

    def _worker(self, child: Child) -> CaseService:
        return CASE.proxy(partial(child.call, timeout=self._case.timeout))
