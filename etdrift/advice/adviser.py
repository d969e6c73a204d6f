"""Measures each layer's effect, searches, and then builds and runs the answer."""

import logging
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from etdrift.advice.result import Advice, ProgramFigures
from etdrift.advice.search import Raised, Search
from etdrift.case import Case, Limits, Quantization, Target
from etdrift.compare.sensitivity import Effect, Goal, Quality, Survey
from etdrift.errors import EtdriftError, MachineError, UserError
from etdrift.history.analysis.drift import median_sample, worst
from etdrift.history.storage.redaction import redact, register_secrets
from etdrift.pipeline.attempt import WorkerLostError
from etdrift.pipeline.job import Job, discard, run_job
from etdrift.pipeline.suite_run import closed_on_error
from etdrift.pipeline.workers import Workers, local_workers
from etdrift.protocol import ADVICE, AdviceService
from etdrift.registry.backends import Feature, backend_of
from etdrift.suite.loading import load_suite
from etdrift.support.variables import read_variables
from etdrift.vocabulary import Check

logger = logging.getLogger(__name__)

DEFAULT_SECONDS = 300.0
_EFFECTS_SHARE = 0.4  # of the time budget, for measuring each layer's effect; the search has the rest
_EXPLAINED = 5
_ROUNDS = 4  # the most answers that are built
# A program rounds differently from torch, so after a miss the search aims this far above the goal.
_MARGIN_DB = 1.0
_PROGRESS_SECONDS = 10
_CASES_NAMED = 4


def advise(
    suite: str | Path,
    model: str | None,
    target: str | None,
    toolchain: str | None,
    goal: Goal,
    seconds: float,
) -> Advice:
    """`seconds` are for measuring and searching. An empty goal stands for the case's `limits`."""
    case, options = _one_case(suite, model, target, toolchain)
    allowed_drop = None  # of the metric, from eager's, which is not known yet
    if goal == Goal():
        goal, drop = Goal(case.limits.float_sqnr_db, case.limits.metric), case.limits.metric_drop
        allowed_drop = None if isinstance(drop, str) else drop  # the default limit is no goal
        if goal == Goal() and allowed_drop is None:
            raise UserError(f"{case.key} has no limit on its accuracy: give --metric or --float-sqnr-db")
    if not seconds > 0:
        raise UserError(f"the time budget is {seconds:g} seconds; give more than 0")
    read_variables(case.model)
    register_secrets([case.model.options, case.target.options, case.check_options])
    with local_workers() as workers, ThreadPoolExecutor(1) as aside, closed_on_error(workers):
        attempt = workers.attempt(case)
        try:
            with attempt:
                logger.info("Loading and quantizing %s", case.key)
                worker = attempt.open(ADVICE, attempt.child, 1)
                worker.load()
                before = aside.submit(_built_and_run, case, workers)
                worker.export()
                survey = worker.survey()
                goal = _with_metric(goal, allowed_drop, survey.metric_eager, case.model.name)
                return _Adviser(case, options, workers, worker, survey, goal, seconds, before).advice()
        except WorkerLostError as error:
            raise MachineError(str(error)) from None
        except EtdriftError as error:
            error.args = (redact(str(error)),)
            raise


@dataclass
class _Adviser:
    case: Case
    options: Quantization  # the target's
    workers: Workers
    worker: AdviceService
    survey: Survey
    goal: Goal
    seconds: float
    before: Future[ProgramFigures]

    def __post_init__(self) -> None:
        self._started = self._last_progress = time.monotonic()
        self._int16_fails = False
        self._aim = self.goal  # what the search must reach in torch; it rises when a program misses the goal

    def advice(self) -> Advice:
        survey, goal = self.survey, self.goal
        self._effects = self._measure_effects()
        if goal.metric is not None and survey.metric_eager is not None and survey.metric_eager < goal.metric:
            return self._advice(f"Nothing meets the goal: eager itself has {survey.metric_eager:.4g}.")
        if goal.met_by(survey.quality) and _meets(goal, self.before.result()):
            return self._advice("The target meets the goal as it is.", met=True)
        advice = None
        for misses, raised in enumerate(self._answers()):
            logger.info("Building and running it with %s", _counted(raised))
            target = _with_options(self.case.target, raised.applied_to(self.options))
            paused = time.monotonic()
            after = _built_and_run(replace(self.case, target=target), self.workers)
            self._started += time.monotonic() - paused
            if _meets(goal, after):
                return self._advice(f"The goal is met with {_counted(raised)}.", target, after, met=True)
            trouble = "fails" if after.failures else "misses it"
            verdict = f"The goal is met in torch with {_counted(raised)}, but that program {trouble}."
            advice = self._advice(verdict, target, after)
            if after.failures and not raised.int16:
                break
            self._int16_fails = bool(after.failures)
            if misses:  # not after the first miss, which raising one more layer often mends more cheaply
                self._aim = aimed_higher(self._aim, goal, None if after.failures else after.float_sqnr_db)
        if advice:
            return advice
        if not self._has_time():
            return self._advice(
                f"Nothing that meets the goal was found in {self.seconds:g} s: raise the budget."
            )
        return self._advice("Nothing meets the goal, short of leaving the whole model in float.")

    def _answers(self) -> Iterator[Raised]:
        """Sets of layers that meet the goal in torch. The next is asked for when a program misses it."""
        simulated, requantized = self._meeting(self.worker.simulate), self._meeting(self.worker.requantize)
        has_int16 = backend_of(self.case.target).has(Feature.INT16) and self.options.activations == "int8"
        everything = Raised(skip=frozenset(name for site in self.survey.sites for name in site.layers))
        raised = Raised()
        for _ in range(_ROUNDS):
            if self._int16_fails:
                has_int16, raised = False, Raised()
            search = Search(self._effects, self.survey.work, has_int16, self._has_time)
            if (found := search.enough(simulated, raised)) is None:
                return
            found = search.pruned(simulated, found, kept=raised) if raised == Raised() else found
            if not requantized(found):
                if (more := search.enough(requantized, found)) is None:
                    return
                found = search.pruned(requantized, more, kept=found)
            if search.cost(Raised(skip=found.skip)) >= search.cost(everything):
                return
            yield (raised := found)

    def _meeting(self, measure: Callable[[Quantization], Quality]) -> Callable[[Raised], bool]:
        @cache
        def quality_of(raised: Raised) -> Quality | None:
            try:
                quality = measure(raised.applied_to(self.options))
            except MachineError:
                raise
            except EtdriftError as error:  # a quantizer may refuse a mixture
                logger.info("With %s: %s", _counted(raised), redact(str(error)))
                return None
            metric = "" if quality.metric is None else f", {self.survey.metric_name} {quality.metric:.4g}"
            self._log_progress(f"Searching: {_counted(raised)} give {quality.sqnr_db:.1f} dB{metric}")
            return quality

        return lambda raised: (quality := quality_of(raised)) is not None and self._aim.met_by(quality)

    def _measure_effects(self) -> list[Effect]:
        survey, effects = self.survey, []
        affordable = _EFFECTS_SHARE * self.seconds / (survey.seconds_per_sample * max(1, len(survey.sites)))
        samples = max(1, min(survey.samples, int(affordable)))
        logger.info(
            "Measuring %d roundings, each on %d of %d samples", len(survey.sites), samples, survey.samples
        )
        for index in range(len(survey.sites)):
            if not self._has_time():
                break
            effects.append(self.worker.effect(index, samples))
            self._log_progress(f"Measured {index + 1} of {len(survey.sites)}")
        order = sorted(range(len(effects)), key=lambda index: effects[index].sqnr_db)
        for index in order[:_EXPLAINED]:
            effects[index] = replace(effects[index], cause=self.worker.explain(index))
        return [effects[index] for index in order]

    def _advice(
        self,
        verdict: str,
        target: Target | None = None,
        after: ProgramFigures | None = None,
        met: bool = False,
    ) -> Advice:
        survey, name, target = self.survey, self.case.model.name, target or self.case.target
        facts = survey.metric_name, survey.metric_eager, survey.causes, tuple(self._effects)
        return Advice(name, target, self.goal, met, verdict, *facts, self.before.result(), after)

    def _has_time(self) -> bool:
        return time.monotonic() - self._started < self.seconds

    def _log_progress(self, progress: str) -> None:
        if time.monotonic() - self._last_progress > _PROGRESS_SECONDS:
            self._last_progress = time.monotonic()
            logger.info("%s", progress)


def _one_case(
    suite: str | Path, model: str | None, target: str | None, toolchain: str | None
) -> tuple[Case, Quantization]:
    cases = load_suite(suite).cases(*([name] if name else [] for name in (model, target, toolchain)))
    if cases[1:]:
        named = ", ".join(str(case.key) for case in cases[:_CASES_NAMED])
        named += ", ..." if cases[_CASES_NAMED:] else ""
        raise UserError(
            f"advice is for one case, not {len(cases)} ({named}): choose with --model and --target"
        )
    (case,) = cases
    if case.model.program:
        raise UserError(f"{case.model.name} is a finished `program`; ask for advice on its source")
    takes_layers = backend_of(case.target).has(Feature.QUANTIZER_OPTIONS)
    if not case.target.quantization or case.target.has_grouped_weights or not takes_layers:
        raise UserError(
            f"{case.key} has no `quantization`, or a quantizer that cannot be told to leave layers out; "
            "name a target such as xnnpack-int8 or ethos-u55-128, with no `quantize` recipe"
        )
    return case, case.target.quantization


def _with_metric(goal: Goal, allowed_drop: float | None, eager: float | None, model: str) -> Goal:
    """The goal's metric is raised to eager's less the allowed drop, if that is more."""
    if eager is None and (goal.metric, allowed_drop) != (None, None):
        raise UserError(
            f"the goal has a metric, and {model} has no `labels`; give it some, or --float-sqnr-db"
        )
    if eager is None or allowed_drop is None:
        return goal
    least = round(eager - allowed_drop, 12)
    return replace(goal, metric=least if goal.metric is None else max(goal.metric, least))


def aimed_higher(aim: Goal, goal: Goal, built_sqnr_db: float | None) -> Goal:
    """Raises the aim by as much as the program fell short of the goal, and by a margin."""
    if aim.float_sqnr_db is None or goal.float_sqnr_db is None or built_sqnr_db is None:
        return aim
    shortfall = goal.float_sqnr_db - built_sqnr_db
    return replace(aim, float_sqnr_db=aim.float_sqnr_db + shortfall + _MARGIN_DB) if shortfall > 0 else aim


def _with_options(target: Target, options: Quantization) -> Target:
    keys, for_int16 = dict(target.options), backend_of(target).keys_for_int16
    keys |= for_int16(keys) if for_int16 and options.int16 else {}
    return replace(target, quantization=options, options=keys)


def _built_and_run(case: Case, workers: Workers) -> ProgramFigures:
    unlimited = Limits(metric_drop=None)  # the goal judges the metric
    plain = replace(case, checks=frozenset({Check.OUTPUTS}), limits=unlimited, allow_idle_target=True)
    result = run_job(Job(plain), workers)
    discard(result, workers)
    figures = result.figures
    failures = [redact(f"{each.kind}: {each.message}") for each in result.failures]
    return ProgramFigures(
        figures.runner,
        figures.metric_runtime,
        worst([row.float_sqnr_db for row in result.outputs]),
        median_sample(result.outputs),
        figures.npu_cycles_estimated,
        figures.sram_bytes,
        figures.flash_bytes,
        figures.pte_bytes,
        figures.cpu_ops,
        figures.cpu_macs,
        (*failures, *([f"skipped: {result.skip_reason}"] if result.skip_reason else [])),
    )


def _meets(goal: Goal, outcome: ProgramFigures) -> bool:
    sqnr = outcome.float_sqnr_db
    return sqnr is not None and not outcome.failures and goal.met_by(Quality(sqnr, outcome.metric))


def _counted(raised: Raised) -> str:
    counts = {"int16": len(raised.int16 - raised.skip), "float": len(raised.skip)}
    parts = [f"{count} layer{'' if count == 1 else 's'} in {name}" for name, count in counts.items() if count]
    return " and ".join(parts) or "no layer raised"
