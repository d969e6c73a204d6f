"""Which job of a run starts next, and which results count.

Once the shortcuts have given other bytes than a plain build, no result that relied on them counts. Its case
runs again without them, even if it has been recorded.
"""

import logging
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from etdrift.case import Case, CaseKey
from etdrift.history.recording import Run
from etdrift.pipeline.job import Job
from etdrift.pipeline.planning import Audit, audit_of, plan_jobs
from etdrift.results import CaseResult, Shortcuts

logger = logging.getLogger(__name__)


class Schedule:
    def __init__(
        self, run: Run, taps_of: Callable[[CaseKey], Path | None], discard: Callable[[CaseResult], None]
    ) -> None:
        self._run, self._taps_of, self._discard = run, taps_of, discard
        self._held: dict[CaseKey, CaseResult] = {}  # until a plain build has been compared with them
        self._plain = run.shortcuts_differed()  # before it was interrupted
        if self._plain:
            run.withdraw_unconfirmed()
        self.waiting = deque(plan_jobs(run, run.remaining, taps_of, plain=self._plain))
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
        self.waiting.extend(plan_jobs(self._run, cases, self._taps_of, plain=True))
