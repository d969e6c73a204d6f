"""Finds the first toolchain in which a case has the failure that it has in a bad one."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from packaging.version import InvalidVersion, Version

from etdrift.errors import UserError
from etdrift.history.analysis.baselines import Predecessor
from etdrift.history.queries.summary import CaseSummary, RunSummary
from etdrift.history.queries.sweeps import Bisection
from etdrift.pipeline.bisection.search import check_one_case, search
from etdrift.pipeline.suite_run import RunOptions, run_suite
from etdrift.suite.loading import Suite
from etdrift.toolchains.releases import known_releases, parse_release
from etdrift.vocabulary import Trigger


def bisect(
    options: RunOptions, good: str, bad: str, run_suite: Callable[[RunOptions], RunSummary] = run_suite
) -> Bisection:
    """`options.toolchains` is the list to search. By default: the suite's toolchains, or the releases."""
    suite = check_bisection(options, good, bad)

    def name_of(toolchain: str) -> str:
        return suite.toolchain(toolchain).name

    def run(toolchain: str, baseline: Predecessor | None) -> CaseSummary:
        against = {name_of(toolchain): baseline} if baseline else {}
        chosen = replace(options, toolchains=(toolchain,), trigger=Trigger.BISECT, predecessors=against)
        return run_suite(chosen).cases[0]

    return search(good, bad, partial(_between, suite, options.toolchains), run, options.store, name_of)


def check_bisection(options: RunOptions, good: str, bad: str) -> Suite:
    """Finds the mistakes that need no run."""
    suite, cases = replace(options, toolchains=(good, bad, *options.toolchains)).select()
    check_one_case(cases)
    if suite.toolchain(good) == suite.toolchain(bad):
        raise UserError(f"--good and --bad are both {suite.toolchain(good).name}: name two toolchains")
    return suite


def _between(suite: Suite, given: Sequence[str], good: CaseSummary, bad: CaseSummary) -> list[str]:
    ends = good.key.toolchain, bad.key.toolchain
    if given:
        texts = {suite.toolchain(text).name: text for text in given}
        # If the list lacks the good end, that comes first. If it lacks the bad end, that comes last.
        names = [*texts] if ends[0] in texts else [ends[0], *texts]
        return [texts[name] for name in _inner([*names, ends[1]], *ends)]
    if set(ends) <= set(suite.toolchain_names):
        inner = _inner(suite.toolchain_names, *ends)
        # A suite that lists a few releases does not rule out those between them.
        if any(name not in ("current", suite.toolchain(name).release) for name in (*ends, *inner)):
            return inner
    try:
        versions = (Version(case.row.executorch_version or "") for case in (good, bad))
        first, last = (parse_release(version.base_version) for version in versions)
    except (InvalidVersion, UserError):  # a build of no release that etdrift knows
        return []
    return _inner(sorted({*known_releases(), first, last}, key=Version), first, last)


def _inner(names: Sequence[str], first: str, last: str) -> list[str]:
    start, end = names.index(first), names.index(last)
    return list(names[start + 1 : end] if start < end else names[end + 1 : start][::-1])
