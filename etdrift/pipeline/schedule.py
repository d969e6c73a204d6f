"""Which job of a run starts next, and which results count.

Once the shortcuts have given other bytes than a plain build, no result that relied on them counts. Its case
runs again without them, even if it has been recorded.
"""

import logging
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from etdrift.case import Case, CaseKey
from etdrift.history.recording import Run
from etdrift.pipeline.job import Job
from etdrift.pipeline.sharing import LOWER, plan_shares
from etdrift.registry.backends import backend_of
from etdrift.results import CaseResult, Shortcuts, StoredBuild

# A backend and a toolchain. Each run compares one case of each such pair with a plain build.
Audit = tuple[str, str]
logger = logging.getLogger(__name__)


def audit_of(case: Case) -> Audit:
    return case.target.backend, case.toolchain.name


def plan_jobs(
    run: Run,
    cases: Sequence[Case],
    taps_of: Callable[[CaseKey], Path | None],
    stored: Mapping[CaseKey, StoredBuild],
    plain: bool = False,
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
        seeds = frozenset(run.failing_seeds(case))
        ordered.append(
            replace(job, stored=stored.get(case.key), failing_seeds=seeds, tapped_folder=run.tapped_folder)
        )
    audited = suspects | _in_rotation(ordered, run)
    models: defaultdict[CaseKey, list[Job]] = defaultdict(list)
    for job in ordered:
        models[job.case.key._replace(target="")].append(replace(job, audited=job.case.key in audited))
    # On a quiet night, a plain build takes several times as long as its case did, so it must not come last.
    by_model = sorted(models.values(), key=lambda jobs: not any(job.audited and job.stored for job in jobs))
    return [job for jobs in by_model for job in _lowerings_apart(jobs)]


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


class Schedule:
    def __init__(
        self,
        run: Run,
        taps_of: Callable[[CaseKey], Path | None],
        discard: Callable[[CaseResult], None],
        stored: Mapping[CaseKey, StoredBuild],
    ) -> None:
        self._run, self._taps_of, self._discard = run, taps_of, discard
        self._held: dict[CaseKey, CaseResult] = {}  # until a plain build has been compared with them
        self._plain = run.shortcuts_differed()  # before it was interrupted
        if self._plain:
            run.withdraw_unconfirmed()
        self.waiting = deque(plan_jobs(run, run.remaining, taps_of, stored, plain=self._plain))
        self._audits: set[Audit] = {audit_of(job.case) for job in self.waiting if job.audited}

    def settle(self, job: Job, result: CaseResult) -> Iterator[tuple[Case, CaseResult]]:
        """Yields what is now to be recorded, and adds to `waiting` what is not."""
        if job.confirms is not None:
            result = self._released(job.case, result)
        elif job.audited and not result.build_digest:
            self._audits.discard(audit_of(job.case))  # the backend's next case takes its place
        if result.figures.shortcuts is Shortcuts.DIFFERED and not self._plain:
            self._turn_off(job.case)
        if result.figures.shortcuts is Shortcuts.ON and self._plain:
            self._discard(result)
            self._run_plainly([job.case])
        elif self._needs_a_plain_build(job.case, result):
            self._held[job.case.key] = result
            self._audits.add(audit_of(job.case))
            self.waiting.appendleft(replace(job, confirms=result.build_digest))
        else:
            yield job.case, result

    def _needs_a_plain_build(self, case: Case, result: CaseResult) -> bool:
        """If its backend has had none yet, or it has a new failure that only history can see: drift."""
        if result.figures.shortcuts is not Shortcuts.ON or result.audited or result.build_digest is None:
            return False
        owed = bool(result.build_digest) and audit_of(case) not in self._audits
        return not case.model.program and (owed or self._run.has_new_failure(case, result))

    def _released(self, case: Case, answer: CaseResult) -> CaseResult:
        held = self._held.pop(case.key)
        if answer.figures.shortcuts in (Shortcuts.OFF, Shortcuts.DIFFERED):
            self._discard(held)
            return answer
        return replace(held.built_with(answer.figures.shortcuts or Shortcuts.ON), audited=True)

    def _turn_off(self, case: Case) -> None:
        logger.warning("%s builds other bytes with etdrift's shortcuts, so they are now off", case.key)
        self._plain = True
        self.waiting = deque(replace(job, plain=job.confirms is None) for job in self.waiting)
        self._run_plainly(self._run.withdraw_unconfirmed())

    def _run_plainly(self, cases: Sequence[Case]) -> None:
        self.waiting.extend(plan_jobs(self._run, cases, self._taps_of, {}, plain=True))
