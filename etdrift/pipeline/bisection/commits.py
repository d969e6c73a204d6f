"""Finds the first commit at which a case fails: of the suite's repository, or of one that is built."""

import os
import subprocess
import sys
from contextlib import nullcontext, suppress
from dataclasses import replace
from pathlib import Path

from etdrift.errors import MachineError, UserError
from etdrift.history.analysis.baselines import Predecessor
from etdrift.history.queries.summary import CaseSummary
from etdrift.history.queries.sweeps import Bisection
from etdrift.pipeline.bisection.search import check_one_case, search
from etdrift.pipeline.bisection.worktree import Repository, worktree
from etdrift.pipeline.suite_run import RunOptions, run_suite
from etdrift.suite.loading import load_suite
from etdrift.support.git import ForeignRepositoryError, GitError, git_environment
from etdrift.vocabulary import Trigger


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
