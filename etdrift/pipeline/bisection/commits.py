"""Finds the first commit at which a case fails: of the suite's repository, or of one that is built."""

import logging
import os
import subprocess
import sys
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from etdrift.errors import MachineError, UserError
from etdrift.history.queries.summary import CaseSummary
from etdrift.history.queries.sweeps import Bisection
from etdrift.history.recording import Predecessor
from etdrift.pipeline.bisection.search import narrow, tested_end
from etdrift.pipeline.bisection.toolchains import check_one_case
from etdrift.pipeline.bisection.worktree import Repository, worktree
from etdrift.pipeline.suite_run import RunOptions, run_suite
from etdrift.suite.loading import load_suite
from etdrift.support.git import ForeignRepositoryError, GitError, git_environment
from etdrift.vocabulary import Trigger

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Commits:
    good: str
    bad: str
    repository: Path | None = None  # by default, the suite's
    build: str | None = None  # a shell's command, run in each commit's files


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


def bisect_commits(options: RunOptions, commits: Commits) -> Bisection:
    suite, cases = options.select()
    check_one_case(cases)
    if cases[1:]:
        raise UserError("commits are bisected in one toolchain; choose it with --toolchain")
    (case,) = cases
    repository = Repository.holding(commits.repository or suite.folder)
    line = repository.line(commits.good, commits.bad)
    holds_suite = suite.path.is_relative_to(repository.root) and not suite.lone_source
    if not (holds_suite or commits.build):
        raise UserError(
            f"{repository.root} has no file of this suite; say with --build how a commit is installed"
        )
    options = replace(options, models=(case.model.name,), targets=(case.target.name,), trigger=Trigger.BISECT)
    # Python trusts bytecode by its source's size and second, which two checkouts can share.
    os.environ["PYTHONDONTWRITEBYTECODE"] = "1"
    with worktree(repository, line[0]) as tree:
        if holds_suite:
            options = replace(options, suite=str(tree.path / suite.path.relative_to(repository.root)))

        def run(commit: str, good: CaseSummary | None = None) -> CaseSummary:
            logger.info("Trying %s", commit)
            tree.check_out(commit)
            if commits.build:
                _build(commits.build, tree.path)
            against = {good.key.toolchain: Predecessor(good.owner.run_id, good.key.toolchain)} if good else {}
            with tree.untracked.lent() if holds_suite else nullcontext():
                return run_suite(replace(options, predecessors=against)).cases[0]

        start = tested_end(run(line[0]), "good", commits.good)
        end = tested_end(run(line[-1], start), "bad", commits.bad)
        return narrow(line, start, end, lambda index: run(line[index], start), options.store)


def _build(command: str, folder: Path) -> None:
    status = subprocess.run(
        command, shell=True, cwd=folder, stdin=subprocess.DEVNULL, stdout=sys.stderr, env=git_environment()
    ).returncode
    if status:
        raise MachineError(f"it does not build: --build ended with status {status}")
