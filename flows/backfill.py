"""The backfill flow: one regression subflow for each toolchain."""

from prefect import flow
from prefect.client.schemas.objects import State

from etdrift.flows.naming import run_name
from etdrift.flows.outcome import conclude, ending, result_of
from etdrift.flows.regression import run_regression
from etdrift.history.queries.sweeps import Backfill
from etdrift.pipeline import backfill as pipeline
from etdrift.pipeline.suite_run import RunOptions
from etdrift.report.wording import tally


def fill_history(options: RunOptions) -> State:
    result = pipeline.backfill(options, run_regression)
    lines = [
        f"{step.toolchain}: {tally(step.summary) if step.summary else 'left out'}" for step in result.steps
    ]
    return ending(result, result.exit_status(), "; ".join(lines))


@flow(flow_run_name=lambda: run_name("backfill"), persist_result=False, validate_parameters=False)
def backfill(options: RunOptions) -> State:
    """Runs a suite in past toolchains, each compared with the one before."""
    return conclude(lambda: fill_history(options))


def run_backfill(options: RunOptions) -> Backfill:
    result: Backfill = result_of(backfill(options, return_state=True))
    return result
