"""A case as a Prefect task, with its steps as tasks inside it."""

from prefect import task
from prefect.cache_policies import NO_CACHE

from etdrift.case import Case
from etdrift.history.recording import Run
from etdrift.pipeline import running
from etdrift.pipeline.job import PLAIN_STEPS, Job, Step, Steps, run_job
from etdrift.pipeline.workers import Workers
from etdrift.results import CaseResult


def _as_task(step: Step) -> Step:
    name = step.__name__
    return task(
        step,
        name=name,
        task_run_name=f"{name} {{trial.case.key}}",
        cache_policy=NO_CACHE,
        persist_result=False,
    )


_TASK_STEPS = Steps(**{name: _as_task(step) for name, step in vars(PLAIN_STEPS).items()})


@task(name="case", task_run_name="{job.case.key}", cache_policy=NO_CACHE, persist_result=False)
def examine(job: Job, workers: Workers) -> CaseResult:
    return run_job(job, workers, _TASK_STEPS)


@task(task_run_name="record {case.key}", cache_policy=NO_CACHE, persist_result=False)
def record(run: Run, case: Case, result: CaseResult, workers: Workers) -> None:
    running.record(run, case, result, workers)
