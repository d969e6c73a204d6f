"""Measures each layer's effect, searches, and then builds and runs the answer."""

import logging
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from functools import cache
from pathlib import Path

from etdrift.advice.result import Advice, Outcome
from etdrift.advice.search import Raised, Search
from etdrift.case import Case, Limits, Quantization, Target
from etdrift.compare.sensitivity import Effect, Goal, Quality, Survey
from etdrift.errors import EtdriftError, MachineError, UserError
from etdrift.history.analysis.drift import median_sample, worst
from etdrift.history.storage.redaction import redact, register_secrets
from etdrift.pipeline.attempt import Attempt, WorkerLostError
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
_EFFECTS_SHARE = 0.4  # of the time. The search has the rest
_EXPLAINED = 5
_ROUNDS = 4  # of building an answer
# A program's roundings fall otherwise than torch's, so a near miss is not mended by aiming at the very goal.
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
    """`seconds` are for measuring and searching. A goal with nothing in it is the case's `limits`."""
    case = _one_case(suite, model, target, toolchain)
    if isinstance(case.limits.metric_drop, str):  # the default limit is no goal
        case = replace(case, limits=replace(case.limits, metric_drop=None))
    if (
        goal == Goal()
        and (case.limits.float_sqnr_db, case.limits.metric, case.limits.metric_drop) == (None,) * 3
    ):
        raise UserError(f"{case.key} has no limit on its accuracy: give --metric or --float-sqnr-db")
    if not seconds > 0:
        raise UserError(f"the time budget is {seconds:g} seconds; give more than 0")
    read_variables(case.model)
    register_secrets([case.model.options, case.target.options])
    with local_workers() as workers, ThreadPoolExecutor(1) as aside, closed_on_error(workers):
        folder = Path(tempfile.mkdtemp(dir=workers.scratch))
        attempt = Attempt(
            case, workers.toolchain(case.toolchain), workers.pool, workers.environment(case), folder
        )
        try:
            with attempt:
                logger.info("Loading and quantizing %s", case.key)
                worker = attempt.open(ADVICE, attempt.child, 1)
                worker.load()
                before = aside.submit(_built_and_run, case, workers)
                worker.export()
                survey = worker.survey()
                goal = _completed(goal, case, survey)
                return _Adviser(case, workers, worker, survey, goal, seconds, before).advice()
        except WorkerLostError as error:
            raise MachineError(str(error)) from None
        except EtdriftError as error:
            error.args = (redact(str(error)),)
            raise


class _Adviser:
    def __init__(
        self,
        case: Case,
        workers: Workers,
        worker: AdviceService,
        survey: Survey,
        goal: Goal,
        seconds: float,
        before: Future[Outcome],
    ) -> None:
        assert case.target.quantization is not None
        self._case, self._options = case, case.target.quantization
        self._workers, self._worker, self._survey, self._goal, self._before = (
            workers,
            worker,
            survey,
            goal,
            before,
        )
        self._seconds, self._started = seconds, time.monotonic()
        self._said, self._int16_fails = self._started, False
        self._aim = goal  # in torch

    def advice(self) -> Advice:
        survey, goal = self._survey, self._goal
        self._effects = self._measure_effects()
        if goal.metric is not None and survey.metric_eager is not None and survey.metric_eager < goal.metric:
            return self._advice(f"Nothing meets the goal: eager itself has {survey.metric_eager:.4g}.")
        if goal.met_by(survey.quality) and _meets(goal, self._before.result()):
            return self._advice("The target meets the goal as it is.", met=True)
        advice = None
        for misses, raised in enumerate(self._answers()):
            logger.info("Building and running it with %s", _counted(raised))
            target = _with_options(self._case.target, raised.applied_to(self._options))
            paused = time.monotonic()
            after = _built_and_run(replace(self._case, target=target), self._workers)
            self._started += time.monotonic() - paused
            if _meets(goal, after):
                return self._advice(f"The goal is met with {_counted(raised)}.", target, after, met=True)
            trouble = "fails" if after.failures else "misses it"
            verdict = f"The goal is met in torch with {_counted(raised)}, but that program {trouble}."
            advice = self._advice(verdict, target, after)
            if after.failures and not raised.int16:
                break
            self._int16_fails = bool(after.failures)
            if misses:  # aiming higher costs layers, and the next move alone often mends one miss
                self._aim = aimed_higher(self._aim, goal, None if after.failures else after.float_sqnr_db)
        if advice:
            return advice
        if not self._has_time():
            return self._advice(
                f"Nothing that meets the goal was found in {self._seconds:g} s: raise the budget."
            )
        return self._advice("Nothing meets the goal, short of leaving the whole model in float.")

    def _answers(self) -> Iterator[Raised]:
        """Each holds with the backend's own quantizer. The next is for when its program does not."""
        simulated, requantized = self._meeting(self._worker.simulate), self._meeting(self._worker.requantize)
        has_int16 = backend_of(self._case.target).has(Feature.INT16) and self._options.activations == "int8"
        raised = Raised()
        for _ in range(_ROUNDS):
            if self._int16_fails:
                has_int16, raised = False, Raised()
            search = Search(self._effects, self._survey.work, has_int16, self._has_time)
            if (found := search.enough(simulated, raised)) is None:
                return
            found = search.pruned(simulated, found, kept=raised) if raised == Raised() else found
            if not requantized(found):
                if (more := search.enough(requantized, found)) is None:
                    return
                found = search.pruned(requantized, more, kept=found)
            if search.cost(Raised(skip=found.skip)) >= search.cost(self._everything):
                return
            yield (raised := found)

    @property
    def _everything(self) -> Raised:
        return Raised(skip=frozenset(name for site in self._survey.sites for name in site.layers))

    def _meeting(self, measure: Callable[[Quantization], Quality]) -> Callable[[Raised], bool]:
        @cache
        def quality_of(raised: Raised) -> Quality | None:
            try:
                quality = measure(raised.applied_to(self._options))
            except MachineError:
                raise
            except EtdriftError as error:  # a quantizer may refuse a mixture
                logger.info("With %s: %s", _counted(raised), redact(str(error)))
                return None
            metric = "" if quality.metric is None else f", {self._survey.metric_name} {quality.metric:.4g}"
            self._say(f"Searching: {_counted(raised)} give {quality.sqnr_db:.1f} dB{metric}")
            return quality

        return lambda raised: (quality := quality_of(raised)) is not None and self._aim.met_by(quality)

    def _measure_effects(self) -> list[Effect]:
        survey, effects = self._survey, []
        affordable = _EFFECTS_SHARE * self._seconds / (survey.seconds_per_sample * max(1, len(survey.sites)))
        samples = max(1, min(survey.samples, int(affordable)))
        logger.info(
            "Measuring %d roundings, each on %d of %d samples", len(survey.sites), samples, survey.samples
        )
        for index in range(len(survey.sites)):
            if not self._has_time():
                break
            effects.append(self._worker.effect(index, samples))
            self._say(f"Measured {index + 1} of {len(survey.sites)}")
        order = sorted(range(len(effects)), key=lambda index: effects[index].sqnr_db)
        for index in order[:_EXPLAINED]:
            effects[index] = replace(effects[index], cause=self._worker.explain(index))
        return [effects[index] for index in order]

    def _advice(
        self, verdict: str, target: Target | None = None, after: Outcome | None = None, met: bool = False
    ) -> Advice:
        survey, case = self._survey, self._case
        facts = survey.metric_name, survey.metric_eager, survey.causes, tuple(self._effects)
        return Advice(
            case.model.name,
            target or case.target,
            self._goal,
            met,
            verdict,
            *facts,
            self._before.result(),
            after,
        )

    def _has_time(self) -> bool:
        return time.monotonic() - self._started < self._seconds

    def _say(self, progress: str) -> None:
        if time.monotonic() - self._said > _PROGRESS_SECONDS:
            self._said = time.monotonic()
            logger.info("%s", progress)


def _one_case(suite: str | Path, model: str | None, target: str | None, toolchain: str | None) -> Case:
    cases = load_suite(suite).cases(*([name] if name else [] for name in (model, target, toolchain)))
    if cases[1:]:
        named = ", ".join(str(case.key) for case in cases[:_CASES_NAMED]) + ", ..." * bool(
            cases[_CASES_NAMED:]
        )
        raise UserError(
            f"advice is for one case, not {len(cases)} ({named}): choose with --model and --target"
        )
    (case,) = cases
    if case.model.program:
        raise UserError(f"{case.model.name} is a finished `program`; ask for advice on its source")
    if (
        not case.target.quantization
        or case.target.has_grouped_weights
        or not backend_of(case.target).has(Feature.QUANTIZER_OPTIONS)
    ):
        raise UserError(
            f"{case.key} has no `quantization` with layers to choose; "
            "name a target such as xnnpack-int8 or ethos-u55-128, with no `quantize` recipe"
        )
    return case


def _completed(goal: Goal, case: Case, survey: Survey) -> Goal:
    limits, eager = case.limits, survey.metric_eager
    wants_metric = goal.metric is not None or (
        goal == Goal() and (limits.metric, limits.metric_drop) != (None, None)
    )
    if wants_metric and eager is None:
        raise UserError(
            f"the goal has a metric, and {case.model.name} has no `labels`; give it some, or --float-sqnr-db"
        )
    if goal != Goal():
        return goal
    drop = limits.metric_drop
    allowed = round(eager - drop, 12) if isinstance(drop, int | float) and eager is not None else None
    return Goal(
        limits.float_sqnr_db,
        max((each for each in (limits.metric, allowed) if each is not None), default=None),
    )


def aimed_higher(aim: Goal, goal: Goal, built_sqnr_db: float | None) -> Goal:
    """By what the program fell short of the goal, and a margin."""
    if (
        aim.float_sqnr_db is None
        or goal.float_sqnr_db is None
        or built_sqnr_db is None
        or built_sqnr_db >= goal.float_sqnr_db
    ):
        return aim
    return replace(aim, float_sqnr_db=aim.float_sqnr_db + goal.float_sqnr_db - built_sqnr_db + _MARGIN_DB)


def _with_options(target: Target, options: Quantization) -> Target:
    keys, for_int16 = dict(target.options), backend_of(target).keys_for_int16
    keys |= for_int16(keys) if for_int16 and options.int16 else {}
    return replace(target, quantization=options, options=keys)


def _built_and_run(case: Case, workers: Workers) -> Outcome:
    unlimited = Limits(metric_drop=None)  # the goal judges the metric
    plain = replace(case, checks=frozenset({Check.OUTPUTS}), limits=unlimited, allow_idle_target=True)
    result = run_job(Job(plain), workers)
    discard(result, workers)
    figures = result.figures
    failures = [redact(f"{each.kind}: {each.message}") for each in result.failures]
    return Outcome(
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


def _meets(goal: Goal, outcome: Outcome) -> bool:
    sqnr = outcome.float_sqnr_db
    return sqnr is not None and not outcome.failures and goal.met_by(Quality(sqnr, sqnr, outcome.metric))


def _counted(raised: Raised) -> str:
    counts = {"int16": len(raised.int16 - raised.skip), "float": len(raised.skip)}
    parts = [f"{count} layer{'s' * (count != 1)} in {name}" for name, count in counts.items() if count]
    return " and ".join(parts) or "no layer raised"
