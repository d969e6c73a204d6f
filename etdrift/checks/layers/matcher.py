"""Matches every tap of a method, in as few extra builds as the budget allows."""

import time
import traceback
from collections import deque
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path

from torch.fx import Node

from etdrift.checks.layers import MATCH_LAYERS
from etdrift.checks.layers.selection import Tap, halves, harmless_subset, select_taps, within_budget
from etdrift.checks.layers.tapped_build import TappedBuild
from etdrift.checks.layers.walk import Walk, Walked, float_program
from etdrift.compare.evidence import CULPRIT_BYTES, CULPRIT_FILE, tap_file
from etdrift.compare.measurements import TapMeasure
from etdrift.compare.pairing import put_back
from etdrift.errors import (
    EtdriftError,
    MachineError,
    OutputsChangedError,
    ProgramError,
    TapsInterfereError,
    TapsRoundError,
    WorkerError,
)
from etdrift.registry.runners import Capability, RunnerSpec
from etdrift.results import LayerRow
from etdrift.vocabulary import LayerStatus
from etdrift.worker.builder.backend import Arithmetic
from etdrift.worker.graphs import functional
from etdrift.worker.models.exported_method import ExportedMethod
from etdrift.worker.process.isolation import isolated
from etdrift.worker.session import Session

Selection = Callable[..., list[Tap]]
# Of the stage's time. The rest is for matching the taps that were found.
_SEARCH_SHARE = 0.5
# Two wrong layers undo each other if they are this much nearer to the reference together than the last alone.
_CANCELS_DB = 20
_NO_ROOM, _NO_ROOM_REASON = "pool_exhausted", "the runner has no room for it"


@MATCH_LAYERS.served_by
def match_layers(session: Session, keep_in: Path | None, kept_builds: Path | None) -> tuple[TapMeasure, ...]:
    session.kept_builds = kept_builds
    return tuple(each for method in session.methods for each in _match_method(session, method, keep_in))


def _match_method(session: Session, method: ExportedMethod, keep_in: Path | None) -> list[TapMeasure]:
    matcher = LayerMatcher(session, method, keep_in)
    if not session.equals_its_tosa:
        return matcher.match()
    if measures := matcher.match_if_healthy():
        return measures
    # Vela schedules a tapped build in another way, and a fault in that schedule alone is not in the program.
    on_tosa = LayerMatcher(session, method, keep_in, session.runner_with(Capability.SPECIFICATION))
    return [replace(measure, from_tosa=True) for measure in on_tosa.match()]


class LayerMatcher:
    def __init__(
        self,
        session: Session,
        method: ExportedMethod,
        keep_in: Path | None = None,
        runner: RunnerSpec | None = None,
    ) -> None:
        """`keep_in` is a folder for the tensors of every tap. `runner` takes the place of the case's own."""
        self.session, self.case, self.backend, self.keep_in = session, session.case, session.backend, keep_in
        self.executable = replace(session.executable(), runner=runner) if runner else session.executable()
        results = (session.execute(runner=runner)[1] if runner else session.results)[method.name]
        # Each sample's outputs from the untapped build, with misplaced ones put back.
        self.plain_outputs = [put_back(each, session.misplaced.get(method.name, {})) for each in results]
        self._float_program = float_program(method)
        # In-place operators would overwrite the values that were tapped.
        self.method = replace(method, program=functional(method.program))
        self._select = partial(select_taps, self.method.program, method.source.wrapper_prefix)
        self.taps: list[Tap] = []  # those of the last match

    def match(self) -> list[TapMeasure]:
        """Tries every tap, and fewer where a backend cannot return them all or they change the outputs."""
        started = time.monotonic()
        choices = self._choices()
        changing: Selection | None = None
        for number, select in enumerate(choices, 1):
            self.taps = select()
            try:
                measures = self._match_all()
            except EtdriftError as error:
                changing = changing or (select if isinstance(error, OutputsChangedError) else None)
                if isinstance(error, MachineError) or (number == len(choices) and not changing):
                    raise
                print(f"With {len(self.taps)} taps: {error}")
                continue
            if not (changing and _any_failed(measures)):
                return self._with_moved_work(select, measures) + self._untapped_writes(choices[0]())
            break
        assert changing is not None
        seconds = _SEARCH_SHARE * self.case.timeout - (time.monotonic() - started)
        return self._match_around(changing, seconds) + self._untapped_writes(choices[0]())

    def match_if_healthy(self) -> list[TapMeasure] | None:
        """Matches with every tap. Gives None, and tries nothing else, if that build or any layer fails."""
        self.taps = self._select()
        try:
            measures = self._match_all(blame=False)
        except MachineError:
            raise
        except EtdriftError as error:
            print(f"With {len(self.taps)} taps: {error}")
            return None
        return None if _any_failed(measures) else measures

    def _choices(self) -> list[Selection]:
        """The different selections of taps to try, the fullest first."""
        distinct: dict[tuple[Node, ...], Selection] = {}
        for with_writes, sparse in product((True, False), (False, True)):
            select = partial(self._select, sparse, with_writes)
            distinct.setdefault(tuple(tap.node for tap in select()), select)
        return list(distinct.values())

    def _match_around(self, select: Selection, seconds: float) -> list[TapMeasure]:
        """Some taps change the outputs. It leaves those out, and judges the layers around them as one."""
        candidates = [tap.node for tap in select() if not tap.outputs]

        def keep(nodes: Collection[Node]) -> None:
            self.taps = select(hidden=set(candidates) - set(nodes))

        def is_faithful(group: Sequence[Tap]) -> bool:
            return self.build(group).is_faithful(self.plain_outputs)

        def is_harmless(nodes: list[Node]) -> bool:
            keep(nodes)
            try:
                return all(isolated(partial(is_faithful, group)) for group in self._groups())
            except MachineError:
                raise
            except EtdriftError:
                return False

        if not is_harmless([]):
            raise TapsInterfereError("the outputs change from one execution to the next")
        keep(kept := harmless_subset(candidates, is_harmless, seconds))
        measures = self._match_all()
        if not kept and not _any_failed(measures):
            raise TapsRoundError("every tap changes the outputs, by no more than rounding can explain")
        return measures

    def _with_moved_work(self, select: Selection, measures: list[TapMeasure]) -> list[TapMeasure]:
        """Judges wrong layers as one if their errors cancel, as when a pass moves a scale between them."""
        taps, target = self.taps, self.case.target
        wrong = {each.row.position: each.local for each in measures if each.failed and each.local}
        between = _between(taps, wrong) if target.passes or target.lower else []
        if not between or any(each.qparams or each.outputs for each in between):
            return measures
        ends = {taps[at].node: local.score.sqnr_db for at, local in wrong.items() if taps[at] not in between}
        self.taps = select(hidden={each.node for each in between})
        with suppress(TapsInterfereError, ProgramError, WorkerError):
            joined = self._match_all(blame=False, keeps_culprit=False)
            scores = {self.taps[each.row.position].node: each.local for each in joined}
            if not _any_failed(joined) and all(
                (local := scores.get(node)) and local.score.sqnr_db > before + _CANCELS_DB
                for node, before in ends.items()
            ):
                return joined
        self.taps = taps
        return measures

    def _untapped_writes(self, every: Sequence[Tap]) -> list[TapMeasure]:
        tapped = {tap.node for tap in self.taps}
        missed = (tap for tap in every if tap.write and tap.node not in tapped)
        reason = "the backend cannot return what it writes"
        return [self._uncompared(tap, at, reason) for at, tap in enumerate(missed, len(self.taps))]

    def _uncompared(self, tap: Tap, position: int, reason: str) -> TapMeasure:
        row = LayerRow(position, tap.layer, tap.op, LayerStatus.UNCOMPARED, self.method.name, tap.occurrence)
        return TapMeasure(replace(row, reason=reason), None)

    def _groups(self) -> Iterator[list[Tap]]:
        budget = min(filter(None, (self.case.tap_budget_bytes, self.executable.runner.tap_room_bytes)))
        return within_budget(self.taps, budget)

    def build(self, group: Sequence[Tap]) -> TappedBuild:
        """A build that returns the group, the taps that feed it, and the real outputs."""
        wanted = {position for tap in group for position in (tap.position, *tap.upstream)}
        taps = [tap for tap in self.taps if tap.position in wanted or tap.outputs]
        return TappedBuild(self.session, self.method, taps, self.executable)

    def _match_all(self, blame: bool = True, keeps_culprit: bool = True) -> list[TapMeasure]:
        measures: list[TapMeasure] = []
        pending = deque(self._groups())
        while pending:
            group = pending.popleft()
            try:
                first = keeps_culprit and not _any_failed(measures)
                measures += isolated(partial(self._match_group, group, first, blame))
            except ProgramError as error:
                if error.code != _NO_ROOM or all(tap.outputs for tap in group):
                    raise
                if parts := halves(group):
                    pending.extendleft(reversed(parts))
                else:
                    measures.append(self._uncompared(group[0], group[0].position, _NO_ROOM_REASON))
        return measures

    def _match_group(self, group: Sequence[Tap], first: bool, blame: bool) -> list[TapMeasure]:
        """With `first`, saves the first wrong tap's tensors. With `blame`, also tries the lowered graph."""
        build = self.build(group)
        arithmetic = self.backend.arithmetic(self.method.program)
        walker = partial(Walk, self.method, self.taps, group, self.case.tolerances)

        def walk(arithmetic: Arithmetic) -> list[Walked]:
            keep_all = self.keep_in is not None
            return walker(arithmetic, self._float_program, keep_all).over(build.run(self.plain_outputs))

        try:
            walked = walk(arithmetic)
        except TapsInterfereError:
            if not build.restore_order():
                raise
            walked = walk(arithmetic)
        else:
            if any(each.failed or not each.local for each, _ in walked) and build.restore_order():
                walked = walk(arithmetic)
        if any(measure.failed for measure, _ in walked):
            if build.order_in_doubt:
                raise TapsInterfereError("the backend returns them in an order that could not be worked out")
            if arithmetic.overrides:
                # A layer that was not delegated has none of the backend's arithmetic, so either may pass it.
                both = zip(walked, walk(Arithmetic()), strict=True)
                walked = [other if ours[0].failed and not other[0].failed else ours for ours, other in both]
        for measure, evidence in walked:
            if evidence and self.keep_in:
                evidence.save(tap_file(self.keep_in, self.method.name, measure.row.position))
            if evidence and measure.failed and first:
                evidence.save(self.executable.folder / CULPRIT_FILE, CULPRIT_BYTES)
                first = False
        measures = [measure for measure, _ in walked]
        if not (blame and _any_failed(measures)):
            return measures
        try:
            in_torch = zip(measures, walker(Arithmetic()).over(build.run_in_torch()), strict=True)
        except Exception:  # a backend's own operators may have no kernels in torch
            traceback.print_exc()
            return measures
        return [replace(measure, wrong_when_lowered=lowered.failed) for measure, (lowered, _) in in_torch]


def _between(taps: Sequence[Tap], wrong: Collection[int]) -> list[Tap]:
    """The taps on the way from one wrong tap to another, without the last."""
    after, before = set(wrong), set[int]()
    for tap in taps:
        if after.intersection(tap.upstream):
            after.add(tap.position)
    for tap in reversed(taps):
        if tap.position in wrong or tap.position in before:
            before.update(tap.upstream)
    return [taps[position] for position in sorted(after & before)]


def _any_failed(measures: Sequence[TapMeasure]) -> bool:
    return any(measure.failed for measure in measures)
