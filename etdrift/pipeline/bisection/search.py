"""The binary search over toolchains or commits, and the rules that call a candidate good or bad."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from etdrift.case import Case
from etdrift.errors import EtdriftError, MachineError, UserError
from etdrift.findings import Kind
from etdrift.history.analysis.baselines import Predecessor
from etdrift.history.analysis.observation import is_lost
from etdrift.history.queries.case_details import changes_between
from etdrift.history.queries.summary import CaseSummary
from etdrift.history.queries.sweeps import Bisection, BisectionStep, BisectionVerdict
from etdrift.history.storage.rows import FindingRow
from etdrift.history.storage.store import Store
from etdrift.vocabulary import Stage, Status

logger = logging.getLogger(__name__)

_CASES_NAMED = 4


def search(
    good: str,
    bad: str,
    between: Callable[[CaseSummary, CaseSummary], Sequence[str]],
    run: Callable[[str, Predecessor | None], CaseSummary],
    store: Path,
    name_of: Callable[[str], str] = str,
) -> Bisection:
    """Bisects from `good` to `bad`, which are toolchains or commits.

    `between` lists the candidates between them, given the two ends' results. `run` runs the case in one.
    """

    def attempt(candidate: str, start: CaseSummary | None = None) -> CaseSummary:
        logger.info("Trying %s", name_of(candidate))
        # Each is compared with the good end, not with its neighbour, so that small drifts add up.
        return run(candidate, Predecessor(start.owner.run_id, start.key.toolchain) if start else None)

    start = _tested_end(attempt(good), "good", name_of(good))
    end = _tested_end(attempt(bad, start), "bad", name_of(bad))
    candidates = [good, *between(start, end), bad]
    names = list(map(name_of, candidates))
    symptom = _symptom(start, end, names[0], names[-1])
    steps = {0: symptom.judge(names[0], start), len(names) - 1: symptom.judge(names[-1], end)}
    low, high = steps
    while untried := [index for index in range(low + 1, high) if index not in steps]:
        middle = untried[len(untried) // 2]
        try:
            step = symptom.judge(names[middle], attempt(candidates[middle], start))
        except EtdriftError as error:
            step = BisectionStep(names[middle], BisectionVerdict.UNTESTABLE, None, str(error))
        logger.info("%s is %s", step.name, step.verdict)
        steps[middle] = step
        if step.case and step.verdict is BisectionVerdict.GOOD:
            low = middle
        elif step.case and step.verdict is BisectionVerdict.BAD:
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


def check_one_case(cases: Sequence[Case]) -> None:
    pairs = list(dict.fromkeys(f"{case.model.name} / {case.target.name}" for case in cases))
    if len(pairs) > 1:
        named = ", ".join(pairs[:_CASES_NAMED]) + (", ..." if len(pairs) > _CASES_NAMED else "")
        raise UserError(
            f"bisect takes one case, not {len(pairs)} ({named}): choose with --model and --target"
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
            return BisectionStep(name, BisectionVerdict.UNTESTABLE, case, reason)
        if seen := self.seen_in(case):
            return BisectionStep(name, BisectionVerdict.BAD, case, _describe(seen[0]))
        for other in case.failures:
            is_old = any(_same(other, each) for each in self.old) and not other.kind.traits.unfinished
            if not is_old and any(_may_hide(other, ours) for ours in self.failures):
                return BisectionStep(
                    name, BisectionVerdict.UNTESTABLE, case, f"fails otherwise: {_describe(other)}"
                )
        note = f"fails otherwise: {_describe(case.failures[0])}" if case.failures else "passes"
        return BisectionStep(name, BisectionVerdict.GOOD, case, note)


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
    if (start := symptom.judge(good_name, good)).verdict is not BisectionVerdict.GOOD:
        raise UserError(
            f"{good_name} was given as --good, but there {case} {start.note}\nname one in which it works"
        )
    return symptom


def _tested_end(case: CaseSummary, which: str, name: str) -> CaseSummary:
    if reason := _why_untested(case):
        raise MachineError(f"the {which} end, {name}, could not be tested: {reason}")
    return case


def _why_untested(case: CaseSummary) -> str | None:
    if case.status is Status.SKIPPED:
        return f"skipped: {case.row.skip_reason}"
    return next((each.message for each in case.failures if each.machine_fault), None)


def _same(one: FindingRow, other: FindingRow) -> bool:
    """Whether these are one failure. One may lack a layer, since some releases cannot match layers."""
    layers_agree = one.layer == other.layer or None in (one.layer, other.layer)
    codes_agree = one.code == other.code or one.kind in (Kind.MISMATCH, Kind.CRASH)
    return one.key.identity[:2] == other.key.identity[:2] and layers_agree and codes_agree


def _may_hide(other: FindingRow, sought: FindingRow) -> bool:
    """Whether `other` may have ended the case before `sought` could show."""
    stages = list(Stage)
    stopped_later = other.stage and sought.stage and stages.index(other.stage) > stages.index(sought.stage)
    # The other checks come after the run, whatever stage they blame.
    had_its_chance = stopped_later and (sought.kind.traits.unfinished or sought.kind is Kind.MISMATCH)
    return other.kind.traits.unfinished and not had_its_chance


def _describe(finding: FindingRow) -> str:
    where = f" at {finding.stage}" if finding.stage else ""
    detail = f"layer {finding.layer}" if finding.layer else finding.code
    return f"{finding.kind}{where}" + (f" ({detail})" if detail else "")
