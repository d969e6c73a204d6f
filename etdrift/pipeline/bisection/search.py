"""The search of a bisection, whatever it tries: which failure is sought, and what each try says of it."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from etdrift.errors import EtdriftError, MachineError, UserError
from etdrift.findings import Kind
from etdrift.history.analysis.lost_checks import is_lost
from etdrift.history.queries.lookup import changes_between
from etdrift.history.queries.summary import CaseSummary
from etdrift.history.queries.sweeps import Bisection, BisectionStep, Verdict
from etdrift.history.storage.rows import FindingRow
from etdrift.history.storage.store import Store
from etdrift.vocabulary import Stage, Status

logger = logging.getLogger(__name__)


def narrow(
    names: Sequence[str], start: CaseSummary, end: CaseSummary, run: Callable[[int], CaseSummary], store: Path
) -> Bisection:
    """`start` and `end` are the results of the first and the last of `names`, and `run` tries another."""
    symptom = _symptom(start, end, names[0], names[-1])
    steps = {0: symptom.judge(names[0], start), len(names) - 1: symptom.judge(names[-1], end)}
    low, high = steps
    while untried := [index for index in range(low + 1, high) if index not in steps]:
        middle = untried[len(untried) // 2]
        try:
            step = symptom.judge(names[middle], run(middle))
        except EtdriftError as error:
            step = BisectionStep(names[middle], Verdict.UNTESTABLE, None, str(error))
        logger.info("%s is %s", step.name, step.verdict)
        steps[middle] = step
        if step.case and step.verdict is Verdict.GOOD:
            low = middle
        elif step.case and step.verdict is Verdict.BAD:
            high = middle
    last_good, first_bad = steps[low].case or start, steps[high].case or end
    return Bisection(
        tuple(steps[index] for index in sorted(steps)),
        last_good,
        first_bad,
        tuple(names[low : high + 1]),
        symptom.seen_in(first_bad),
        changes_between(Store.open(store), last_good, first_bad),
    )


@dataclass(frozen=True)
class _Symptom:
    """The failures that the bad end has and the good end lacks."""

    failures: Sequence[FindingRow]
    old: Sequence[FindingRow]  # the good end's own

    def seen_in(self, case: CaseSummary) -> tuple[FindingRow, ...]:
        return tuple(each for each in case.failures if any(_same(each, ours) for ours in self.failures))

    def judge(self, name: str, case: CaseSummary) -> BisectionStep:
        if reason := _why_untested(case):
            return BisectionStep(name, Verdict.UNTESTABLE, case, reason)
        if seen := self.seen_in(case):
            return BisectionStep(name, Verdict.BAD, case, _describe(seen[0]))
        for other in case.failures:
            is_old = any(_same(other, each) for each in self.old) and not other.kind.traits.unfinished
            if not is_old and any(_may_hide(other, ours) for ours in self.failures):
                return BisectionStep(name, Verdict.UNTESTABLE, case, f"fails otherwise: {_describe(other)}")
        note = f"fails otherwise: {_describe(case.failures[0])}" if case.failures else "passes"
        return BisectionStep(name, Verdict.GOOD, case, note)


def _symptom(good: CaseSummary, bad: CaseSummary, good_name: str, bad_name: str) -> _Symptom:
    case = " / ".join(bad.key[:2])
    if not bad.failures:
        swap = f"; it fails in {good_name}, so swap --good and --bad" if good.failures else ""
        raise UserError(f"{case} passes in {bad_name}, which was given as --bad{swap}")
    new = [each for each in bad.failures if not any(_same(each, old) for old in good.failures)]
    if not new:
        raise UserError(
            f"{case} already fails in {good_name}, which was given as --good: "
            f"{_describe(bad.failures[0])}\nname one in which it works"
        )
    # A wrong result matters more than the drift and the cost that come with it.
    symptom = _Symptom(
        [each for each in new if not (each.kind.traits.from_history or is_lost(each.kind, each.code))] or new,
        good.failures,
    )
    if (start := symptom.judge(good_name, good)).verdict is not Verdict.GOOD:
        raise UserError(
            f"{good_name} was given as --good, but there {case} {start.note}\nname one in which it works"
        )
    return symptom


def tested_end(case: CaseSummary, which: str, name: str) -> CaseSummary:
    if reason := _why_untested(case):
        raise MachineError(f"the {which} end, {name}, could not be tested: {reason}")
    return case


def _why_untested(case: CaseSummary) -> str | None:
    if case.status is Status.SKIPPED:
        return f"skipped: {case.row.skip_reason}"
    return next((each.message for each in case.failures if each.machine_fault), None)


def _same(one: FindingRow, other: FindingRow) -> bool:
    """A release whose layers cannot be matched still has the same mismatch."""
    layers_agree = one.layer == other.layer or None in (one.layer, other.layer)
    codes_agree = one.code == other.code or one.kind in (Kind.MISMATCH, Kind.CRASH)
    return one.key.identity[:2] == other.key.identity[:2] and layers_agree and codes_agree


def _may_hide(other: FindingRow, sought: FindingRow) -> bool:
    if other.kind.traits.unfinished:
        stages = list(Stage)
        stopped_later = bool(
            other.stage and sought.stage and stages.index(other.stage) > stages.index(sought.stage)
        )
        # The other checks come after the run, whatever stage they blame.
        return not (stopped_later and (sought.kind.traits.unfinished or sought.kind is Kind.MISMATCH))
    return False


def _describe(finding: FindingRow) -> str:
    where = f" at {finding.stage}" if finding.stage else ""
    detail = f"layer {finding.layer}" if finding.layer else finding.code
    return f"{finding.kind}{where}" + (f" ({detail})" if detail else "")
