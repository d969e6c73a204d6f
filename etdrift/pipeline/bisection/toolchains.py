"""Finds the first toolchain in which a case has the failure that it has in a bad one."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace

from packaging.version import InvalidVersion, Version

from etdrift.case import Case
from etdrift.errors import UserError
from etdrift.history.queries.summary import CaseSummary, RunSummary
from etdrift.history.queries.sweeps import Bisection
from etdrift.history.recording import Predecessor
from etdrift.pipeline.bisection.search import narrow, tested_end
from etdrift.pipeline.suite_run import RunOptions
from etdrift.suite.loading import Suite
from etdrift.toolchains.releases import releases_between
from etdrift.vocabulary import Trigger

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

    start = tested_end(run(good), "good", suite.toolchain(good).name)
    end = tested_end(run(bad, start), "bad", suite.toolchain(bad).name)
    toolchains = [good, *_between(suite, options.toolchains, start, end), bad]
    names = [suite.toolchain(each).name for each in toolchains]
    return narrow(names, start, end, lambda index: run(toolchains[index], start), options.store)


def check_bisection(options: RunOptions, good: str, bad: str) -> Suite:
    """Finds the mistakes that need no run."""
    suite, cases = replace(options, toolchains=(good, bad, *options.toolchains)).select()
    check_one_case(cases)
    if suite.toolchain(good) == suite.toolchain(bad):
        raise UserError(f"--good and --bad are both {suite.toolchain(good).name}: name two toolchains")
    return suite


def check_one_case(cases: Sequence[Case]) -> None:
    pairs = list(dict.fromkeys(f"{case.model.name} / {case.target.name}" for case in cases))
    if len(pairs) > 1:
        named = ", ".join(pairs[:_CASES_NAMED]) + (", ..." if len(pairs) > _CASES_NAMED else "")
        raise UserError(
            f"bisect takes one case, not {len(pairs)} ({named}): choose with --model and --target"
        )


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
