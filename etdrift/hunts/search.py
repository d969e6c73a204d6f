"""A hunt: it replays the known faults, and then tries new models until its time is up."""

import logging
import secrets
import time
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from itertools import count, islice
from typing import Any

from etdrift.case import Case, Limits
from etdrift.errors import EtdriftError, MachineError, UserError
from etdrift.findings import Kind
from etdrift.history.recording import maintain
from etdrift.history.storage.batches import BatchWriter
from etdrift.history.storage.database import Database
from etdrift.history.storage.redaction import register_secrets
from etdrift.history.storage.rows import HuntRow
from etdrift.history.storage.store import Store
from etdrift.hunts.bench import Bench, has_users_code, open_bench, without_users_code
from etdrift.hunts.coverage import Coverage, pattern_name
from etdrift.hunts.filing import Filer
from etdrift.hunts.ledger import Ledger
from etdrift.hunts.result import Hunt, notification_of, summarize
from etdrift.hunts.sketch import Sketch, Specimen
from etdrift.hunts.symptoms import failures
from etdrift.pipeline.delivery import Notifier
from etdrift.pipeline.served_site import site_links
from etdrift.pipeline.suite_run import OpenExecutor, RunOptions, closed_on_error, thread_executor
from etdrift.pipeline.workers import local_workers
from etdrift.registry.backends import Feature, backend_of
from etdrift.report.wording import counted
from etdrift.results import CaseResult
from etdrift.suite.loading import Suite, built_in_suite, load_suite
from etdrift.vocabulary import Stage

logger = logging.getLogger(__name__)

# A model is drawn from what was known this many models earlier, so the order in which they end cannot matter.
_LAG = 16
_REBUILT_ONE_IN, _PIECE_ONE_IN = 16, 3
_SECONDS_FOR_A_STAGE = 120
_PROGRESS_SECONDS, _FLUSH_SECONDS = 30, 600


@dataclass(frozen=True)
class HuntOptions:
    """`run` has the suite, which is empty for none, and the store, targets, models, toolchain and jobs."""

    run: RunOptions
    minutes: float | None = None  # by default the suite's
    seed: int | None = None  # by default a new one
    most_models: int | None = None

    def select(self) -> tuple[Suite, list[Case]]:
        """The suite, and a case for each target, whose model is yet to be put in."""
        suite = load_suite(self.run.suite) if self.run.suite else built_in_suite()
        if self.minutes is not None and not 0 <= self.minutes < float("inf"):
            raise UserError(
                f"a hunt cannot last {self.minutes:g} minutes; give 0 to replay the known faults, or more"
            )
        if self.seed is not None and not 0 <= self.seed < 2**63:
            raise UserError(f"the seed {self.seed} is out of range; give a whole number from 0 to 2**63 - 1")
        if self.most_models is not None and self.most_models < 1:
            raise UserError(f"a hunt cannot stop after {self.most_models} models; give 1 or more")
        if len(self.run.toolchains) > 1:
            raise UserError("a hunt runs in one toolchain; name one, and hunt again for the other")
        cases = suite.hunted_cases(self.run.targets, self.run.toolchains)
        # Budgets and known failures are about the suite's own models.
        cases = [replace(each, limits=Limits(), expected=(), allow_idle_target=True) for each in cases]
        return suite, [replace(each, timeout=min(each.timeout, _SECONDS_FOR_A_STAGE)) for each in cases]


@dataclass
class _Trial:
    case: Case
    specimen: Specimen
    rebuilds: bool
    started: list[Any] = field(default_factory=list)  # on the target, and perhaps without the user's code


def hunt_and_notify(
    options: HuntOptions, open_executor: OpenExecutor = thread_executor, notifier: Notifier | None = None
) -> Hunt:
    found, store = hunt(options, open_executor), options.run.store
    if options.run.suite and options.run.notifies and (destinations := load_suite(options.run.suite).notify):
        (notifier or Notifier()).deliver(
            found.suite, notification_of(found, site_links(store)), destinations, store
        )
    return found


def hunt(options: HuntOptions, open_executor: OpenExecutor = thread_executor) -> Hunt:
    suite, cases = options.select()
    minutes = suite.hunt.minutes if options.minutes is None else options.minutes
    seed = secrets.randbelow(1_000_000) if options.seed is None else options.seed
    for case in cases:
        register_secrets([case.target.options, case.check_options])
    with local_workers() as workers:
        toolchain = workers.toolchain(cases[0].toolchain)
        if not options.run.dask:
            workers.warm_up(cases)
        with (
            closing(Database(Store.create(options.run.store), frugal=True)) as database,
            ThreadPoolExecutor(1) as aside,
            closed_on_error(workers),
            open_executor(options.run, workers) as executor,
            open_bench(workers, executor, cases[0]) as bench,
        ):
            release = toolchain.packages.get("executorch", "from source")
            ledger = Ledger(database, [case.target.name for case in cases], toolchain.name, release)
            search = _Search(bench, ledger, Filer(bench, ledger, aside), cases, seed)
            names = ", ".join(case.target.name for case in cases)
            logger.info("Hunt %s: up to %g minutes on %s, with seed %d", ledger.hunt_id, minutes, names, seed)
            try:
                for case in cases:
                    search.filer.replay(case)
                if minutes:
                    search.outlines = list(_outlines(bench, suite, options))
                    search.run(60 * minutes, options.most_models)
                search.filer.wait_for_reproducers()
            finally:
                ledger.flush()
                BatchWriter(ledger.store, "hunt").add("hunts", rows := search.rows(suite.name, release))
            maintain(database, after_run=True)
    return summarize(ledger, rows, search.filer.unrepeated)


def _outlines(bench: Bench, suite: Suite, options: HuntOptions) -> Iterator[Sketch]:
    if not (options.run.suite and suite.hunt.pieces):
        return
    cases = {case.model.name: case for case in suite.cases(options.run.models, (), options.run.toolchains)}
    logger.info("Reading %s to cut pieces from", counted(len(cases), "model"))
    for name, case in cases.items():
        try:
            if found := bench.outline(without_users_code(case)):
                yield found
        except MachineError:
            raise
        except EtdriftError as error:
            logger.warning("No pieces are cut from %s: %s", name, error)


class _Search:
    def __init__(self, bench: Bench, ledger: Ledger, filer: Filer, cases: Sequence[Case], seed: int) -> None:
        self._bench, self._ledger, self._cases, self._seed = bench, ledger, cases, seed
        self.filer = filer
        self.outlines: list[Sketch] = []
        self._started_at = datetime.now(UTC)
        self._counts: dict[str, Counter[str]] = {case.target.name: Counter() for case in cases}

    def run(self, seconds: float, most_models: int | None) -> None:
        """The time counts from when the first models are drawn, so even the shortest hunt tries some."""
        numbers = islice(count(), most_models)
        drawn = deque(map(self._draw, islice(numbers, max(_LAG, 2 * self._bench.slots()))))
        now = reported = flushed = time.monotonic()
        deadline = now + seconds
        while drawn and (now <= deadline or drawn[0].started):
            if now <= deadline:
                for trial in islice(drawn, 2 * self._bench.slots()):
                    trial.started = trial.started or self._start(trial)
            self._settle(drawn.popleft())
            drawn.extend(map(self._draw, islice(numbers, 1)))
            if (now := time.monotonic()) - reported > _PROGRESS_SECONDS:
                reported = now
                self._report(max(0.0, deadline - now))
            if now - flushed > _FLUSH_SECONDS:
                flushed = now
                self._ledger.flush()

    def _draw(self, number: int) -> _Trial:
        turn, position = divmod(number, len(self._cases))
        case, ledger = self._cases[position], self._ledger
        target = case.target
        halves = backend_of(target).has(Feature.HALF) and not (
            target.quantization or target.quantize or target.half
        )
        cut = self.outlines and turn % _PIECE_ONE_IN == 0
        near = self.outlines[turn // _PIECE_ONE_IN % len(self.outlines)] if cut else None
        seed, avoided = f"{self._seed} {target.name} {turn}", ledger.patterns_on(target.name)
        specimen = self._bench.drawing.draw(seed, ledger.coverage[target.name], avoided, halves, near)
        return _Trial(case, specimen, rebuilds=turn % _REBUILT_ONE_IN == _REBUILT_ONE_IN - 1)

    def _start(self, trial: _Trial) -> list[Any]:
        """A pass is watched as it runs. What a recipe or a lowering changed shows beside a stock build."""
        case, code = trial.case, trial.specimen.code
        started = [self._bench.start(case, code, rebuilds=trial.rebuilds)]
        if case.target.quantize or case.target.lower:
            started.append(self._bench.start(replace(without_users_code(case), checks=frozenset()), code))
        return started

    def _settle(self, trial: _Trial) -> None:
        result, *stock = map(self._bench.result, trial.started)
        case, sketch, target = trial.case, trial.specimen.sketch, trial.case.target.name
        if any(each.machine_fault for each in result.findings):
            return
        if stopped := next((each for each in result.failures if each.stage is Stage.LOAD), None):
            raise UserError(f"no model can be tried on {target}: {stopped.message}")
        changed = any(row.changed for row in result.passes)
        changed |= any(each.figures.pte_digest != result.figures.pte_digest for each in stock)
        unchecked = any(each.kind is Kind.UNCHECKED for each in result.failures)
        self._counts[target].update(
            models=1, operators=len(sketch.steps), changed=int(changed), unchecked=int(unchecked)
        )
        self._ledger.cover(
            target, Coverage.of_model(sketch, _computed(case, sketch, result), _modes(result), changed)
        )
        features, patterns = sketch.features(), self._ledger.patterns_on(target)
        explained = [
            self.filer.file(case, each) for each in failures(trial.specimen, result, case.target.backend)
        ]
        tried = Counter({pattern_name(each) for each in patterns if features.issuperset(each)})
        self._ledger.cover(
            target, Coverage(tried, Counter({pattern_name(row.pattern) for row in explained if row}) & tried)
        )

    def _report(self, seconds_left: float) -> None:
        models = sum(each["models"] for each in self._counts.values())
        faults = len(self._ledger.new.keys() - {row.fault_id for row in self._ledger.models if row.lacking})
        logger.info(
            "%s tried, %s, at most %.0f min left",
            counted(models, "model"),
            counted(faults, "new fault"),
            seconds_left / 60,
        )

    def rows(self, suite: str, release: str) -> list[HuntRow]:
        ledger, ended = self._ledger, datetime.now(UTC)
        return [
            HuntRow(
                ledger.hunt_id,
                suite,
                case.target.name,
                case.toolchain.name,
                release,
                self._started_at,
                ended,
                self._seed,
                counts["models"],
                counts["operators"],
                counts["unchecked"],
                counts["changed"] if has_users_code(case) else None,
                **ledger.coverage[case.target.name].counts(),
            )
            for case, counts in zip(self._cases, self._counts.values(), strict=True)
        ]


def _computed(case: Case, sketch: Sketch, result: CaseResult) -> set[str]:
    """The steps that the target's own backend executed."""
    delegates = backend_of(case.target).has(Feature.DELEGATES)
    if not result.figures.runner or (delegates and not result.figures.partitions):
        return set()
    return {step.name for step in sketch.steps} - {row.layer.partition(".")[0] for row in result.fallbacks}


def _modes(result: CaseResult) -> list[tuple[str, str]]:
    executed = result.checks_done.get("simulation", "not run") is None
    return [(layer.partition(".")[0], mode) for layer, mode in result.npu_modes if executed]
