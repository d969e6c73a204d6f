"""One source gives one program, and one program gives one result, bit for bit."""

from typing import Annotated

from pydantic import Field

from etdrift import case
from etdrift.checks.determinism.verdicts import RUN_ON_MORE_THREADS, judge_runs
from etdrift.compare.failures import judge_failure
from etdrift.errors import EtdriftError
from etdrift.findings import Details, FindingKey, Scenario
from etdrift.pipeline.attempt import Attempt
from etdrift.pool.pool import HASH_SEEDS
from etdrift.registry.checks import CheckSpec
from etdrift.results import CaseResult
from etdrift.suite.fields import Section
from etdrift.vocabulary import CheckName, Stage

# This many builds miss a fault that shows in one build of ten only once in 30,000 runs.
MAX_REPEATS = 100


class DeterminismEntry(Section):
    """How hard the `determinism` check looks."""

    builds: Annotated[int, Field(ge=1, le=MAX_REPEATS)] = case.Determinism.builds
    """How often the program is built."""
    repeats: Annotated[int, Field(ge=1, le=MAX_REPEATS)] = case.Determinism.repeats
    """How often each sample is executed on one loaded method."""


def _vary_threads(attempt: Attempt) -> None:
    """Also judges the repeats of the first run."""
    try:
        other = RUN_ON_MORE_THREADS(attempt.worker)
    except EtdriftError as error:
        attempt.add([judge_failure(error, Stage.RUN, "on more than one thread, ")], CheckName.DETERMINISM)
        other = None
    variations = [("thread count", "on several threads than on one", other.passes[0])] if other else []
    attempt.add(judge_runs(attempt.executed, variations))


def _looked_for(planned: case.Case, result: CaseResult, key: FindingKey, details: Details, ran: bool) -> bool:
    """Whether the run had the variation that the failure showed in."""
    seeds = {build.hash_seed for build in result.builds} - {HASH_SEEDS[0]}
    hidden = any(each.kind is key.kind for each in result.failures)  # only the first that differs is named
    if details.hash_seed is not None:
        return ran and details.hash_seed in seeds and not (hidden and key.kind.traits.unsteady)
    if not ran or hidden:
        return False
    if key.scenario is Scenario.REPEATS:
        return planned.determinism.repeats > 1
    return key.scenario is Scenario.THREADS or key.kind.traits.unfinished or bool(seeds)


SPEC = CheckSpec(
    name="determinism",
    implementation="etdrift.checks.determinism.measure",
    options=DeterminismEntry,
    default=True,
    after=("simulation",),
    repeats=lambda planned: planned.determinism.repeats,
    measure=_vary_threads,
    rebuild="etdrift.checks.determinism.rebuilds:rebuild",
    looked_for=_looked_for,
)
