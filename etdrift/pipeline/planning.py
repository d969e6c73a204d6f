"""Turns a run's cases into jobs, in the order that they start."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from etdrift.case import Case, CaseKey
from etdrift.history.recording import Run
from etdrift.pipeline.job import Job
from etdrift.pipeline.sharing import LOWER, plan_shares
from etdrift.registry.backends import backend_of
from etdrift.results import Shortcuts

# A backend and a toolchain. Each run compares one case of each such pair with a plain build.
Audit = tuple[str, str]


def audit_of(case: Case) -> Audit:
    return case.target.backend, case.toolchain.name


def plan_jobs(
    run: Run, cases: Sequence[Case], taps_of: Callable[[CaseKey], Path | None], plain: bool = False
) -> list[Job]:
    """The longest first, so that no core idles at the end. One that never ran counts as long.

    A model's jobs stay together, since what they share is held in memory meanwhile. But those whose shortcuts
    differed last time come first, since they are likely to turn them off.
    """
    suspects = {case.key for case in cases if run.last_figures(case).shortcuts is Shortcuts.DIFFERED}

    def length(case: Case) -> tuple[bool, float, bool, bool]:
        slow_backend = backend_of(case.target).slow
        seconds = run.last_seconds(case) or float("inf")
        return case.key in suspects, seconds, slow_backend, case.target.quantization is not None

    ordered, shares = [], plan_shares(cases, run.run_id)
    for case in sorted(cases, key=length, reverse=True):
        unless = None if plain or case.key in suspects else run.standing_fingerprint(case)
        job = Job(case, run.known_failures(case), taps_of(case.key), shares[case.key], unless, plain)
        ordered.append(job)
    audited = suspects | _in_rotation(ordered, run)
    models: defaultdict[CaseKey, list[Job]] = defaultdict(list)
    for job in ordered:
        models[job.case.key._replace(target="")].append(replace(job, audited=job.case.key in audited))
    return [job for jobs in models.values() for job in _lowerings_apart(jobs)]


def _in_rotation(jobs: Sequence[Job], run: Run) -> set[CaseKey]:
    """The cases whose turn it is for a plain build. If none is sure to be built, `Schedule` picks one."""
    candidates: defaultdict[Audit, list[Case]] = defaultdict(list)
    for job in jobs:
        built_before = run.last_seconds(job.case) is None or run.last_figures(job.case).pte_digest
        if job.takes_shortcuts and built_before and not (job.unless or job.case.model.program):
            candidates[audit_of(job.case)].append(job.case)
    return {sorted(case.key for case in cases)[run.turn % len(cases)] for cases in candidates.values()}


def _lowerings_apart(jobs: list[Job]) -> list[Job]:
    """Those that will wait for another's lowering come last, when it is likelier to be done."""
    seen: Counter[str | None] = Counter()

    def waits(job: Job) -> bool:
        seen[key := job.shares.steps.get(LOWER) if job.shares else None] += 1
        return key is not None and seen[key] > 1

    return sorted(jobs, key=waits)
