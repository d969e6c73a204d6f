"""The two things that can be bisected: a range of toolchains, and a range of commits."""

import os
import subprocess
import sys
from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from packaging.version import InvalidVersion, Version

from etdrift.errors import MachineError, UserError
from etdrift.history.analysis.baselines import Predecessor
from etdrift.history.queries.summary import CaseSummary, RunSummary
from etdrift.history.queries.sweeps import Bisection
from etdrift.pipeline.bisection.search import check_one_case, search
from etdrift.pipeline.bisection.worktree import Repository, worktree
from etdrift.pipeline.suite_run import RunOptions, run_suite
from etdrift.suite.loading import Suite, load_suite
from etdrift.support.git import ForeignRepositoryError, GitError, git_environment
from etdrift.toolchains.releases import known_releases, parse_release
from etdrift.vocabulary import Trigger


def bisect_toolchains(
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


def are_commits(suite_name: str, good: str, bad: str) -> bool:
    """A name that is both a toolchain and a commit, such as the tag 1.2.0, is the toolchain."""
    suite = load_suite(suite_name)
    with suppress(UserError):
        suite.toolchain(good), suite.toolchain(bad)
        return False
    try:
        repository = Repository.holding(suite.folder)
    except ForeignRepositoryError:
        raise
    except GitError:
        return False
    for name in (good, bad):
        with suppress(UserError):
            return bool(repository.commit(name))
    return False


def bisect_commits(
    options: RunOptions, good: str, bad: str, folder: Path | None, build: str | None
) -> Bisection:
    """`folder` is the repository, by default the suite's. `build` is a shell command, run in each commit."""
    suite, cases = options.select()
    check_one_case(cases)
    if cases[1:]:
        raise UserError("commits are bisected in one toolchain; choose it with --toolchain")
    (case,) = cases
    repository = Repository.holding(folder or suite.folder)
    line = repository.line(good, bad)
    holds_suite = suite.path.is_relative_to(repository.root) and not suite.lone_source
    if not (holds_suite or build):
        raise UserError(
            f"{repository.root} has no file of this suite; say with --build how a commit is installed"
        )
    options = replace(options, models=(case.model.name,), targets=(case.target.name,), trigger=Trigger.BISECT)
    # Python reuses bytecode if its source has the same size and mtime in seconds, as two commits' can.
    os.environ["PYTHONDONTWRITEBYTECODE"] = "1"
    with worktree(repository, line[0]) as tree:
        if holds_suite:
            options = replace(options, suite=str(tree.path / suite.path.relative_to(repository.root)))

        def run(commit: str, baseline: Predecessor | None) -> CaseSummary:
            tree.check_out(commit)
            if build:
                _build(build, tree.path)
            against = {baseline.toolchain: baseline} if baseline else {}
            with tree.untracked_files() if holds_suite else nullcontext():
                return run_suite(replace(options, predecessors=against)).cases[0]

        return search(line[0], line[-1], lambda *_: line[1:-1], run, options.store)


def _build(command: str, folder: Path) -> None:
    status = subprocess.run(
        command, shell=True, cwd=folder, stdin=subprocess.DEVNULL, stdout=sys.stderr, env=git_environment()
    ).returncode
    if status:
        raise MachineError(f"it does not build: --build ended with status {status}")
