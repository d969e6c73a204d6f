"""Commits of a suite's own repository, and a run that leaves no trace."""

import json
import subprocess

import pytest

from etdrift.errors import UserError
from etdrift.pipeline.bisection.ranges import are_commits
from etdrift.pipeline.bisection.worktree import Repository
from etdrift.support import git as checkout
from tests.support import CASES, etdrift_process, sql, write_suite

MODEL = """
from pathlib import Path
import torch

def net():
    width = int((cache := Path(__file__).parent / "width.txt").read_text())
    cache.write_text(f"{width} ")
    return torch.nn.Sequential(torch.nn.Linear(width, 4), torch.nn.Tanh()), (torch.randn(1, width),)
"""
PASS = """
from executorch.exir.dialects._ops import ops
from torch.fx.passes.infra.pass_base import PassResult

def rewrite(module):
    for node in module.graph.find_nodes(op="call_function", target=ops.edge.aten.tanh.default):
        node.target = ops.edge.aten.{}.default
    module.recompile()
    return PassResult(module, True)
"""


def git(folder, *arguments):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    return subprocess.check_output(["git", *identity, "-C", folder, *arguments], text=True).strip()


@pytest.fixture
def project(tmp_path):
    """The fourth of five commits breaks the pass. `width.txt` is outside git."""
    folder = tmp_path / "project"
    folder.mkdir()
    git(folder, "init", "--quiet")
    for name, text in {"model.py": MODEL, "width.txt": "4", ".gitignore": "width.txt\n__pycache__\n"}.items():
        (folder / name).write_text(text)
    target = {"name": "ours", "extends": "portable", "passes": ["passes.py:rewrite"]}
    write_suite(folder, models=["model.py:net"], targets=[target], checks=["outputs"])
    commits = []
    for number, operator in enumerate(["tanh"] * 3 + ["sinh"] * 2):
        (folder / "passes.py").write_text(PASS.format(operator))
        git(folder, "add", "--all")
        git(folder, "commit", "--quiet", "--allow-empty", "--message", str(number))
        commits.append(git(folder, "rev-parse", "HEAD"))
    return folder, commits


@pytest.mark.journeys
def test_the_first_bad_commit_is_found_and_the_tree_is_untouched(project, tmp_path):
    folder, commits = project
    (folder / "passes.py").write_text("an edit in progress")
    done = etdrift_process(
        "bisect", folder, "--good", commits[0][:8], "--bad", "HEAD", "--store", tmp_path / "store"
    )
    assert (done.returncode, done.stdout.splitlines()[-1]) == (0, f"first bad: {commits[3]}"), done.stderr
    assert (folder / "passes.py").read_text() == "an edit in progress"
    assert (folder / "width.txt").read_text() == "4"
    assert len(git(folder, "worktree", "list").splitlines()) == 1
    assert {row["trigger"] for row in sql(tmp_path / "store", "FROM runs")} == {"bisect"}


@pytest.mark.journeys
def test_another_repository_is_built_at_each_commit_and_one_that_does_not_build_is_skipped(project, tmp_path):
    folder, commits = project
    (installed := tmp_path / "installed").mkdir()
    for name in ("model.py", "width.txt", "suite.yaml", "passes.py"):
        (installed / name).write_text((folder / name).read_text())
    build = f"cp passes.py {installed}; test $(git rev-parse HEAD) != {commits[2]}"
    ends = ("--good", commits[0], "--bad", commits[3], "--repository", folder, "--build", build)
    done = etdrift_process("bisect", installed, *ends, "--store", tmp_path / "store")
    assert (done.returncode, done.stdout.splitlines()[-1]) == (
        3,
        f"first bad: one of {commits[2]}, {commits[3]}",
    )
    assert "it does not build" in done.stdout


@pytest.mark.journeys
def test_a_source_runs_with_no_suite_and_no_record_and_prints_json(tmp_path):
    flags = ("--target", "portable", "--direct", "--no-record", "--format", "json")
    done = etdrift_process("run", f"{CASES}/models.py:tower", *flags, cwd=tmp_path)
    result = json.loads(done.stdout)
    ((case),) = result["cases"]
    assert (result["exit_status"], result["suite"], case["status"], case["findings"]) == (
        0,
        "tower",
        "pass",
        [],
    )
    assert {"name": "layers", "outcome": "passed"}.items() <= next(
        each for each in case["checks"] if each["name"] == "layers"
    ).items()
    assert list(tmp_path.iterdir()) == []


def test_which_ends_are_commits(project):
    folder, commits = project
    git(folder, "tag", "1.2.0", commits[0])
    ends = [("HEAD~2", "HEAD"), ("1.2.0", "HEAD"), ("1.2.0", "current"), ("nothing", "such")]
    assert [are_commits(str(folder), *each) for each in ends] == [True, True, False, False]
    repository = Repository.holding(folder)
    assert repository.line("1.2.0", "HEAD") == commits
    for good, message in (("HEAD", "no ancestor"), ("--all", "has no commit")):
        with pytest.raises(UserError, match=message):
            repository.line(good, "HEAD~1")


def test_what_git_cannot_say_is_not_recorded_as_clean(project, monkeypatch):
    folder, commits = project
    warnings = []
    monkeypatch.setattr(checkout.logger, "warning", lambda text, *values: warnings.append(text % values))
    assert checkout.read_checkout(folder).dirty is False
    (folder / ".git/index").write_text("damaged")
    found = checkout.read_checkout(folder)
    assert (found.commit, found.dirty) == (commits[-1], None)
    monkeypatch.setenv("GIT_TEST_ASSUME_DIFFERENT_OWNER", "1")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", "/dev/null")
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    assert checkout.read_checkout(folder).commit is None and "safe.directory" in warnings[-1]
