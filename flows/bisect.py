"""The bisect flow: one regression subflow for each toolchain that is tried."""

from prefect import flow
from prefect.client.schemas.objects import State

from etdrift.flows.naming import run_name
from etdrift.flows.outcome import conclude, ending, result_of
from etdrift.flows.regression import run_regression
from etdrift.history.queries.sweeps import Bisection
from etdrift.pipeline.bisection import toolchains as bisection
from etdrift.pipeline.suite_run import RunOptions


def find_first_bad(options: RunOptions, good: str, bad: str) -> State:
    result = bisection.bisect(options, good, bad, run_regression)
    return ending(result, result.exit_status(), result.conclusion)


@flow(flow_run_name=lambda: run_name("bisect"), persist_result=False, validate_parameters=False)
def bisect(options: RunOptions, good: str, bad: str) -> State:
    """Finds the first toolchain in which a case fails."""
    return conclude(lambda: find_first_bad(options, good, bad))


def run_bisect(options: RunOptions, good: str, bad: str) -> Bisection:
    result: Bisection = result_of(bisect(options, good, bad, return_state=True))
    return result
