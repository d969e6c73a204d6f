"""Says whether a run looked where a failure is. What was not looked at is not fixed."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from etdrift.case import Case
from etdrift.findings import Details, FindingKey, Kind, Scenario
from etdrift.history.analysis.lost_checks import SKIPPED
from etdrift.results import CaseResult, CheckRow
from etdrift.vocabulary import Check, CheckName, LayerStatus, Stage, Status


@dataclass(frozen=True)
class Sight:
    case: Case
    result: CaseResult
    checks: Sequence[CheckRow]
    measured: Collection[str]  # the figures that were held to a drift limit

    def ran(self, check: str) -> bool:
        return check in self.result.checks_done and any(row.name == check and row.ran for row in self.checks)

    def would_show(self, key: FindingKey, details: Details) -> bool:
        result, check = self.result, details.check or key.check
        if key.kind.traits.from_history:
            return key.code in self.measured if key.code else bool(self.measured)
        if key.kind is Kind.UNCHECKED:
            return self.ran(check) if check and key.code != SKIPPED else self._finished
        if check == CheckName.SIMULATION:
            return self.ran(check)
        if key.kind is Kind.MISMATCH and details.fault_of and not self.ran(CheckName.TOSA):
            return False  # a run of the TOSA alone says nothing of Vela
        if not (key.stage in result.stages_done if key.stage else self._finished):
            return False
        if key.kind.traits.unfinished:
            # A stage that ended in the first build can still fail in the second.
            again = any(each.kind.traits.unfinished and each.stage == key.stage for each in result.failures)
            return not again and (check is None or self._covers(check, key, details))
        return check is not None and self._covers(check, key, details)

    @property
    def _finished(self) -> bool:
        return self.result.status in (Status.PASS, Status.FAIL)

    def _covers(self, check: str, key: FindingKey, details: Details) -> bool:
        if check == CheckName.BOUNDS and key.stage is Stage.LOWER:  # the plan is read before anything runs
            return Check.BOUNDS in self.case.checks
        if not self.ran(check):
            return False
        if check == CheckName.LIMITS:
            unmeasured = any(each.code == key.code for each in self.result.failures)
            return key.code is None or (
                getattr(self.case.limits, key.code, None) is not None and not unmeasured
            )
        if check == CheckName.DETERMINISM:
            return self._varied(key, details)
        if key.kind is Kind.MISMATCH and key.layer is not None:
            layers = [each for each in self.result.layers if each.layer == key.layer]
            return all(each.status is not LayerStatus.UNCOMPARED for each in layers)
        return True

    def _varied(self, key: FindingKey, details: Details) -> bool:
        seeds = {build.hash_seed for build in self.result.builds if build.attempt > 1}
        if details.hash_seed is not None:
            return details.hash_seed in seeds
        if any(each.kind is key.kind for each in self.result.failures):
            return False  # only the first variation that differs is named
        if key.scenario is Scenario.REPEATS:
            return self.case.determinism.repeats > 1
        return key.scenario is Scenario.THREADS or key.kind.traits.unfinished or bool(seeds)
