"""Finds the first toolchain in which a case has the failure that it has in a bad one."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from packaging.version import InvalidVersion, Version

from etdrift.errors import EtdriftError, MachineError, UserError
from etdrift.findings import Kind
from etdrift.history.analysis.lost_checks import is_lost
from etdrift.history.queries.lookup import changes_between
from etdrift.history.queries.summary import CaseSummary, RunSummary
from etdrift.history.queries.sweeps import Bisection, BisectionStep, Verdict
from etdrift.history.recording import Predecessor
from etdrift.history.storage.rows import FindingRow
from etdrift.history.storage.store import Store
from etdrift.pipeline.running import RunOptions
from etdrift.suite.loading import Suite
from etdrift.toolchains.releases import releases_between
from etdrift.vocabulary import Stage, Status, Trigger

logger = logging.getLogger(__name__)

_CASES_NAMED = 4


def bisect(
    options: RunOptions, good: str, bad: str, run_suite: Callable[[RunOptions], RunSummary]
) -> Bisection:
    """`options.toolchains` is the list to search. Without it, the suite's is, or else the releases."""
    suite = check_bisection(options, good, bad)

    def run(toolchain: str, reference: CaseSummary | None = None) -> CaseSummary:
        # All are judged against the good end, so that drift which creeps in adds up.
        name = suite.toolchain(toolchain).name
        against = {name: Predecessor(reference.owner.run_id, reference.key.toolchain)} if reference else {}
        logger.info("Trying %s", name)
        chosen = replace(options, toolchains=(toolchain,), trigger=Trigger.BISECT, predecessors=against)
        (case,) = run_suite(chosen).cases
        return case

    start = _tested_end(run(good), "good")
    end = _tested_end(run(bad, start), "bad")
    symptom = _symptom(start, end)
    toolchains = [good, *_between(suite, options.toolchains, start, end), bad]
    steps = {0: symptom.judge(start), len(toolchains) - 1: symptom.judge(end)}
    low, high = steps
    while untried := [index for index in range(low + 1, high) if index not in steps]:
        middle = untried[len(untried) // 2]
        try:
            step = symptom.judge(run(toolchains[middle], start))
        except EtdriftError as error:
            step = BisectionStep(
                suite.toolchain(toolchains[middle]).name, Verdict.UNTESTABLE, None, str(error)
            )
        logger.info("%s is %s", step.toolchain, step.verdict)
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
        tuple(steps[index].toolchain for index in range(low + 1, high)),
        symptom.seen_in(first_bad),
        changes_between(Store.open(options.store), last_good, first_bad),
    )


def check_bisection(options: RunOptions, good: str, bad: str) -> Suite:
    """Finds the mistakes that need no run."""
    suite, cases = replace(options, toolchains=(good, bad, *options.toolchains)).select()
    pairs = list(dict.fromkeys(f"{case.model.name} / {case.target.name}" for case in cases))
    if len(pairs) > 1:
        named = ", ".join(pairs[:_CASES_NAMED]) + (", ..." if len(pairs) > _CASES_NAMED else "")
        raise UserError(
            f"bisect takes one case, not {len(pairs)} ({named}): choose with --model and --target"
        )
    if suite.toolchain(good) == suite.toolchain(bad):
        raise UserError(f"--good and --bad are both {suite.toolchain(good).name}: name two toolchains")
    return suite


@dataclass(frozen=True)
class _Symptom:
    """The failures that the bad end has and the good end lacks."""

    failures: Sequence[FindingRow]
    old: Sequence[FindingRow]  # the good end's own

    def seen_in(self, case: CaseSummary) -> tuple[FindingRow, ...]:
        return tuple(each for each in case.failures if any(_same(each, ours) for ours in self.failures))

    def judge(self, case: CaseSummary) -> BisectionStep:
        name = case.key.toolchain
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


def _symptom(good: CaseSummary, bad: CaseSummary) -> _Symptom:
    case, good_name, bad_name = " / ".join(bad.key[:2]), good.key.toolchain, bad.key.toolchain
    if not bad.failures:
        swap = f"; it fails in {good_name}, so swap --good and --bad" if good.failures else ""
        raise UserError(f"{case} passes in {bad_name}, which was given as --bad{swap}")
    new = [each for each in bad.failures if not any(_same(each, old) for old in good.failures)]
    if not new:
        raise UserError(
            f"{case} already fails in {good_name}, which was given as --good: "
            f"{_describe(bad.failures[0])}\nname a toolchain in which it works"
        )
    # A wrong result matters more than the drift and the cost that come with it.
    symptom = _Symptom(
        [each for each in new if not (each.kind.traits.from_history or is_lost(each.kind, each.code))] or new,
        good.failures,
    )
    if (start := symptom.judge(good)).verdict is not Verdict.GOOD:
        raise UserError(
            f"{good_name} was given as --good, but there {case} {start.note}\n"
            "name a toolchain in which it works"
        )
    return symptom


def _tested_end(case: CaseSummary, which: str) -> CaseSummary:
    if reason := _why_untested(case):
        raise MachineError(f"the {which} end, {case.key.toolchain}, could not be tested: {reason}")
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


def _between(suite: Suite, given: Sequence[str], good: CaseSummary, bad: CaseSummary) -> list[str]:
    ends = good.key.toolchain, bad.key.toolchain
    if given:
        texts = {suite.toolchain(text).name: text for text in given}
        names = list(texts)
        names = [ends[0]] * (ends[0] not in names) + names + [ends[1]] * (ends[1] not in names)
        return [texts[name] for name in _inner(names, *ends)]
    if set(ends) <= set(suite.toolchain_names):
        inner = _inner(suite.toolchain_names, *ends)
        # A suite that lists a few releases does not rule out those between them.
        if any(name not in ("current", suite.toolchain(name).release) for name in (*ends, *inner)):
            return inner
    try:
        first, last = (Version(case.row.executorch_version or "").base_version for case in (good, bad))
        return releases_between(first, last)
    except (InvalidVersion, UserError):  # two builds of one release, or of no known one
        return []


def _inner(names: Sequence[str], first: str, last: str) -> list[str]:
    start, end = names.index(first), names.index(last)
    return list(names[start + 1 : end] if start < end else names[end + 1 : start][::-1])
