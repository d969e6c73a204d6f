"""Tries the free remedies, measures each layer's effect, searches, and then builds and runs the answers."""

import logging
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

from etdrift.advice.programs import built_and_run, with_options
from etdrift.advice.result import FREE_REMEDIES, Advice, Point, ProgramFigures
from etdrift.advice.search import Raised, Search
from etdrift.case import Case, Quantization
from etdrift.compare.sensitivity import Effect, Goal, Quality, Survey
from etdrift.errors import EtdriftError, MachineError, UserError
from etdrift.history.storage.redaction import redact, register_secrets
from etdrift.pipeline.attempt import WorkerLostError
from etdrift.pipeline.suite_run import closed_on_error
from etdrift.pipeline.workers import Workers, local_workers
from etdrift.protocol import ADVICE, AdviceService
from etdrift.registry.backends import Feature, backend_of
from etdrift.report.wording import counted
from etdrift.suite.loading import load_suite
from etdrift.support.variables import read_variables

logger = logging.getLogger(__name__)

DEFAULT_SECONDS = 300.0
_EFFECTS_SHARE = 0.4  # of the time budget, for measuring each layer's effect; the search has the rest
_EXPLAINED = 5
_ROUNDS = 4  # the most answers that are built
_LEAST_GAIN_DB = 0.5  # a free remedy is kept if the median sample gains this much
# A program rounds otherwise than torch, and other samples score otherwise. So after a miss, the search
# aims this far above the goal.
_MARGINS = Goal(float_sqnr_db=1.0, metric=0.0, top1_agreement=0.02)
# A layer with a smaller share of an answer's cost is not pruned: that would save little, and would overfit.
_LEAST_PRUNED_SHARE = 0.1
_PROGRESS_SECONDS = 10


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
            raise UserError(
                f"{case.key} has no limit on its accuracy: give --metric, --top1-agreement or --float-sqnr-db"
            )
    if not 0 <= (goal.top1_agreement or 0) <= 1:
        raise UserError(f"the top-1 agreement is {goal.top1_agreement:g}; give a share, such as 0.9")
    if not seconds > 0:
        raise UserError(f"the time budget is {seconds:g} seconds; give more than 0")
    read_variables(case.model)
    register_secrets([case.model.options, case.target.options, case.check_options])
    with local_workers() as workers, ThreadPoolExecutor(1) as aside, closed_on_error(workers):
        attempt = workers.attempt(replace(case, model=replace(case.model, half=0)))
        try:
            with attempt:
                logger.info("Loading and quantizing %s", case.key)
                worker = attempt.open(ADVICE, attempt.child, 1)
                worker.load()
                return _Adviser(case, options, workers, worker, aside, goal, seconds).advice(allowed_drop)
        except WorkerLostError as error:
            raise MachineError(str(error)) from None
        except EtdriftError as error:
            error.args = (redact(str(error)),)
            raise


@dataclass
class _Adviser:
    case: Case
    options: Quantization  # the target's, with the free remedies that are known to help
    workers: Workers
    worker: AdviceService
    aside: ThreadPoolExecutor  # builds programs while the search goes on
    goal: Goal
    seconds: float

    def __post_init__(self) -> None:
        self._as_given, self._aim = self.options, self.goal
        self._surveyed: Quantization | None = None
        self._programs: dict[Quantization, Future[ProgramFigures]] = {}
        self._qualities: dict[Quantization, Quality] = {}  # by the backend's own quantizer, in torch
        self._effects: list[Effect] = []
        self._explains_remedied = self._int16_fails = False
        self._build(self.options)
        self.worker.export()
        self._survey(self.options)
        self._started = self._last_progress = time.monotonic()

    def advice(self, allowed_drop: float | None) -> Advice:
        self._settle_goal(allowed_drop)
        goal, eager = self.goal, self._metric_eager
        if goal.metric is not None and eager is not None and eager < goal.metric:
            self._measure_effects()
            return self._advice(f"Nothing meets the goal: eager itself has {eager:.4g}.")
        if self._aim.met_by(self.survey.quality) and self._meets(self.options):
            self._measure_effects()
            return self._advice("The target meets the goal as it is.", met=True)
        self._choose_free_remedies()
        missed = None
        for misses, raised in enumerate(self._answers()):
            remedy = self._remedy(options := raised.applied_to(self.options))
            logger.info("Building and running it with %s", remedy)
            paused = time.monotonic()
            after = self._build(options, here=True).result()
            self._started += time.monotonic() - paused
            if goal.met_by(after.quality):
                return self._advice(f"The goal is met with {remedy}.", options, met=True)
            trouble = "fails" if after.failures else "misses it"
            missed = f"The goal is met in torch with {remedy}, but that program {trouble}.", options
            if after.failures and not raised.int16:
                break
            self._int16_fails = bool(after.failures)
            if misses or self.survey.held_out:  # otherwise one more layer often mends it more cheaply
                self._aim = aimed_higher(self._aim, goal, after.quality)
        if missed:
            return self._advice(*missed)
        if not self._has_time():
            return self._advice(
                f"Nothing that meets the goal was found in {self.seconds:g} s: raise the budget."
            )
        return self._advice("Nothing meets the goal, short of leaving the whole model in float.")

    def _settle_goal(self, allowed_drop: float | None) -> None:
        """The goal is for the samples that programs run on, and the aim for those that are searched on."""
        name, searched = self.case.model.name, self.survey.metric_eager
        if self.goal.top1_agreement is not None and self.survey.quality.top1_agreement is None:
            raise UserError(
                f"it is not known which output of {name} has its scores; give it a `scores_output`"
            )
        judged = searched is not None and self.survey.held_out and self._build(self.options).result()
        self._metric_eager = judged.metric_eager if judged and judged.metric_eager is not None else searched
        self._aim = self.goal = _with_metric(self.goal, allowed_drop, self._metric_eager, name)
        if self.goal.metric is not None and searched is not None and self._metric_eager is not None:
            self._aim = replace(self.goal, metric=round(self.goal.metric + searched - self._metric_eager, 12))

    def _choose_free_remedies(self) -> None:
        """They leave the program's size as it is, so they come before any layer is raised."""
        for key, words in FREE_REMEDIES.items():
            before = self._qualities[self.options]
            if vars(self.options)[key] or (self.options != self._as_given and self._aim.met_by(before)):
                continue
            logger.info("Trying %s", words)
            try:
                self._survey(tried := replace(self.options, **dict[str, Any]({key: True})))
            except MachineError:
                raise
            except EtdriftError as error:
                logger.info("  not possible: %s", redact(str(error)))
                continue
            if self.survey.quality.median_sqnr_db - before.median_sqnr_db >= _LEAST_GAIN_DB:
                self.options = tried
        # If nothing else is needed, the effects are of use only to explain what was wrong.
        self._survey(self._as_given if self._aim.met_by(self._qualities[self.options]) else self.options)
        self._measure_effects()

    def _answers(self) -> Iterator[Raised]:
        """Sets of layers that meet the goal in torch. The next is asked for when a program misses it."""
        if self.options != self._as_given and self._aim.met_by(self._qualities[self.options]):
            yield Raised()
            self._survey(self.options)
            self._measure_effects()
        self._build(self.options)
        simulated, requantized = self._meeting(self.worker.simulate), self._meeting(self._requantize)
        has_int16 = backend_of(self.case.target).has(Feature.INT16) and self.options.activations == "int8"
        everything = Raised(skip=frozenset(name for site in self.survey.sites for name in site.layers))
        raised, least_share = Raised(), _LEAST_PRUNED_SHARE if self.survey.held_out else 0
        for _ in range(_ROUNDS):
            if self._int16_fails:
                has_int16, raised = False, Raised()
            search = Search(self._effects, self.survey.work, has_int16, self._has_time, self.survey.weights)
            if (found := search.enough(simulated, raised)) is None:
                return
            if not simulated(raised):  # otherwise pruning would give back the answer that missed
                found = search.pruned(simulated, found, raised, least_share)
            if not requantized(found):
                if (more := search.enough(requantized, found)) is None:
                    return
                found = search.pruned(requantized, more, found, least_share)
            if search.cost(Raised(skip=found.skip)) >= search.cost(everything):
                return
            if raised == Raised() and (cheaper := search.better_half(found)):
                requantized(cheaper)
                self._build(cheaper.applied_to(self.options))
            yield (raised := found)

    def _survey(self, options: Quantization) -> None:
        """The worker then works with these options."""
        if self._surveyed != options:
            self._surveyed = None  # if this one raises
            self.survey: Survey = self.worker.survey(with_options(self.case.target, options))
            self._surveyed, self._qualities[options] = options, self.survey.quality

    def _requantize(self, options: Quantization) -> Quality:
        self._qualities[options] = self.worker.requantize(options)
        return self._qualities[options]

    def _build(self, options: Quantization, here: bool = False) -> Future[ProgramFigures]:
        """Once for any options. `here` does not wait for the builds that were started before."""
        if options not in self._programs:
            target = (
                self.case.target if options == self._as_given else with_options(self.case.target, options)
            )
            arguments = replace(self.case, target=target), self.workers
            self._programs[options] = Future() if here else self.aside.submit(built_and_run, *arguments)
            if here:
                self._programs[options].set_result(built_and_run(*arguments))
        return self._programs[options]

    def _meets(self, options: Quantization) -> bool:
        return self.goal.met_by(self._build(options).result().quality)

    def _meeting(self, measure: Callable[[Quantization], Quality]) -> Callable[[Raised], bool]:
        @cache
        def quality_of(raised: Raised) -> Quality | None:
            remedy = self._remedy(options := raised.applied_to(self.options))
            try:
                quality = measure(options)
            except MachineError:
                raise
            except EtdriftError as error:  # a quantizer may refuse a mixture
                logger.info("With %s: %s", remedy, redact(str(error)))
                return None
            metric = "" if quality.metric is None else f", {self.survey.metric_name} {quality.metric:.4g}"
            if self.goal.top1_agreement is not None:
                metric += f", top-1 agreement {quality.top1_agreement:.4g}"
            self._log_progress(f"Searching: {quality.sqnr_db:.1f} dB{metric} with {remedy}")
            return quality

        return lambda raised: self._aim.met_by(quality_of(raised))

    def _measure_effects(self) -> None:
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
        self._effects = [effects[index] for index in order]
        self._explains_remedied = self._surveyed != self._as_given

    def _advice(self, verdict: str, answer: Quantization | None = None, met: bool = False) -> Advice:
        survey, points = self.survey, {each: self._point(each) for each in self._programs}
        return Advice(
            self.case.model.name,
            points[answer or self._as_given].target,
            self.goal,
            met,
            verdict,
            survey.metric_name,
            self._metric_eager,
            survey.causes,
            tuple(self._effects),
            points[self._as_given].figures,
            points[answer].figures if answer else None,
            tuple(points.values()),
            survey.samples,
            survey.held_out,
            self._explains_remedied,
        )

    def _point(self, options: Quantization) -> Point:
        given, quality = self._as_given, self._qualities.get(options)
        figures = replace(
            self._programs[options].result(), float_macs=quality.float_macs if quality else None
        )
        if options == given:
            return Point("no change", self.case.target, figures)
        return Point(self._remedy(options), with_options(self.case.target, options), figures)

    def _remedy(self, options: Quantization) -> str:
        given = self._as_given
        counts = {
            "int16": len(options.int16) - len(given.int16),
            "float": len(options.skip) - len(given.skip),
        }
        parts = [words for key, words in FREE_REMEDIES.items() if vars(options)[key] != vars(given)[key]]
        parts += [f"{counted(count, 'layer')} in {name}" for name, count in counts.items() if count]
        return " and ".join(filter(None, (", ".join(parts[:-1]), *parts[-1:]))) or "no layer raised"

    def _has_time(self) -> bool:
        return time.monotonic() - self._started < self.seconds

    def _log_progress(self, progress: str) -> None:
        if time.monotonic() - self._last_progress > _PROGRESS_SECONDS:
            self._last_progress = time.monotonic()
            logger.info("%s", progress)


def _one_case(
    suite: str | Path, model: str | None, target: str | None, toolchain: str | None
) -> tuple[Case, Quantization]:
    case = load_suite(suite).one_case(model, target, toolchain, "advice")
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


def aimed_higher(aim: Goal, goal: Goal, built: Quality | None) -> Goal:
    """Raises each figure of the aim by as much as the program fell short of the goal, and by a margin."""
    if built is None:
        return aim
    shortfalls = goal.shortfalls(built).items()
    higher = {name: vars(aim)[name] + each + vars(_MARGINS)[name] for name, each in shortfalls if each}
    if "top1_agreement" in higher:
        higher["top1_agreement"] = min(1.0, higher["top1_agreement"])
    return replace(aim, **higher)
