"""Does once what a model's cases have in common.

The first case to end a step that others share leaves its worker standing, and they all go on in forks of
it. So each sees just what a worker of its own would hold, and nothing of another's later steps. Every build
number has origins of its own, so a rebuild still starts from the factory.
"""

import shutil
import tempfile
import threading
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from etdrift.case import Case, CaseKey
from etdrift.pool.origin import Origin
from etdrift.registry.backends import Feature, backend_of
from etdrift.support.digests import digest

EXPORT, LOWER = "export", "lower"


@dataclass(frozen=True)
class Shares:
    """What one case has in common with others of its run."""

    model: str  # unique to the run
    steps: Mapping[str, str]  # by the last step that is shared: a key that those cases have too
    partner: Case | None = None  # one that has all those keys


def plan_shares(cases: Sequence[Case], run_id: str) -> dict[CaseKey, Shares]:
    keys = {case.key: dict(_keys(case)) for case in cases if case.shortcuts}
    sharers: defaultdict[str, list[Case]] = defaultdict(list)
    for case in cases:
        for key in keys.get(case.key, {}).values():
            sharers[key].append(case)
    planned = {}
    for own, steps in keys.items():
        if shared := {step: key for step, key in steps.items() if sharers[key][1:]}:
            partner = next(each for each in sharers[[*shared.values()][-1]] if each.key != own)
            planned[own] = Shares(digest(run_id, own.model, own.toolchain), shared, partner)
    return planned


def _keys(case: Case) -> Iterator[tuple[str, str]]:
    target = case.target
    # Loading imports the target's own code, which may patch anything.
    code = target.passes, target.quantize, target.lower
    inputs = target.half, target.io, backend_of(target).has(Feature.CHANNELS_LAST)
    exported = digest(repr((case.model, case.toolchain, case.tolerances.export_sqnr_db, code, inputs)))
    yield EXPORT, exported
    if case.model.program:
        return
    # The accelerators of a family take the same TOSA. A user's lowering chooses its own.
    vela = {key: target.options[key] for key in backend_of(target).key_names if key in target.options}
    if "accelerator" in vela and not target.lower:
        vela = vela["accelerator"].rpartition("-")[0]
    running: dict[str, Any] = dict.fromkeys(("options", "runner", "cpu", "group", "runtime"))
    yield LOWER, digest(exported, repr((vela, replace(target, name="", identity="", **running))))


@dataclass(frozen=True)
class Standing:
    origin: Origin
    answers: Mapping[str, Any]  # to the steps that it has taken
    log: bytes


@dataclass
class Place:
    """Where the cases that share a step meet. The first one to come takes the step, and the others wait."""

    standing: Standing | None = None  # stays None if it failed, and then each takes the step itself
    settled: threading.Event = field(default_factory=threading.Event)


@dataclass
class SharedModel:
    folder: Path  # for what its cases share in files
    users: int = 0
    _places: dict[Hashable, Place] = field(default_factory=dict)

    def meet(self, key: Hashable) -> tuple[Place, bool]:
        """Also says whether the caller is the first."""
        place = self._places.setdefault(key, new := Place())
        return place, place is new

    def close(self) -> None:
        for place in self._places.values():
            if place.standing:
                place.standing.origin.close()
        shutil.rmtree(self.folder, ignore_errors=True)


class SharedModels:
    """A run takes one model's cases together, so it keeps only those in use, and the latest."""

    def __init__(self, scratch: Path) -> None:
        self._scratch = scratch
        self._models: dict[str, SharedModel] = {}
        self._latest: str | None = None
        self._lock = threading.Lock()

    @contextmanager
    def using(self, shares: Shares | None) -> Iterator[SharedModel | None]:
        with self._lock:
            self._latest = name = shares.model if shares else None
            if name and name not in self._models:
                self._models[name] = SharedModel(Path(tempfile.mkdtemp(dir=self._scratch)))
            if model := self._models.get(name or ""):
                model.users += 1
            self._close_idle()
        try:
            yield model
        finally:
            with self._lock:
                if model:
                    model.users -= 1
                self._close_idle()

    def close(self) -> None:
        with self._lock:
            self._latest = None
            self._close_idle()

    def _close_idle(self) -> None:
        for name in [
            name for name, model in self._models.items() if not model.users and name != self._latest
        ]:
            self._models.pop(name).close()
