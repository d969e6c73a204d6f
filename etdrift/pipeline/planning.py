"""Turns a run's cases into jobs, in the order that they start."""

from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from etdrift.case import Case, CaseKey
from etdrift.history.recording import Run
from etdrift.pipeline.job import Job
from etdrift.pipeline.sharing import LOWER, plan_shares
from etdrift.vocabulary import Backend


def plan_jobs(run: Run, taps_of: Callable[[CaseKey], Path | None]) -> list[Job]:
    """The longest first, so that no core idles at the end. One that never ran counts as long.

    A model's jobs stay together, since what they share is held in memory meanwhile.
    """

    def length(case: Case) -> tuple[float, bool, bool]:
        slow_backend = case.target.backend not in (Backend.PORTABLE, Backend.XNNPACK)
        return run.last_seconds(case) or float("inf"), slow_backend, case.target.quantization is not None

    builds: defaultdict[CaseKey, list[Job]] = defaultdict(list)
    for case in sorted(run.remaining, key=length, reverse=True):
        job = Job(case, run.known_failures(case), taps_of(case.key), unless=run.standing_fingerprint(case))
        builds[case.key._replace(target=case.target.group or case.target.name)].append(job)
    shares = plan_shares([first.case for first, *_ in builds.values()], run.run_id)
    models: defaultdict[CaseKey, list[Job]] = defaultdict(list)
    for key, (first, *others) in builds.items():
        job = replace(first, other_cores=tuple(others), shares=shares.get(first.case.key))
        models[key._replace(target="")].append(job)
    return [job for jobs in models.values() for job in _lowerings_apart(jobs)]


def _lowerings_apart(jobs: list[Job]) -> list[Job]:
    """Those that will wait for another's lowering come last, when it is likelier to be done."""
    seen: Counter[str | None] = Counter()

    def waits(job: Job) -> bool:
        seen[key := job.shares.steps.get(LOWER) if job.shares else None] += 1
        return key is not None and seen[key] > 1

    return sorted(jobs, key=waits)
