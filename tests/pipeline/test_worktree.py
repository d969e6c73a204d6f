"""What a bisection checks out, in repositories that the tests make."""

import shutil
import signal
import subprocess
import sys
import tempfile
from types import SimpleNamespace

import pytest

from etdrift.errors import MachineError, UserError
from etdrift.pipeline.bisection.worktree import Repository, worktree
from etdrift.support.git import read_checkout, read_executorch_checkout
from etdrift.support.scratch import scratch_folder
from tests.pipeline.test_commits import git

KILLED = """
import os, pathlib, signal, sys
from etdrift.pipeline.bisection.worktree import Repository, worktree
with worktree(Repository(pathlib.Path(sys.argv[1])), "HEAD") as tree:
    tree.check_out("HEAD")
    os.kill(os.getpid(), signal.SIGKILL)
"""
LOCAL = ("-c", "protocol.file.allow=always")


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    (folder := tmp_path / "scratch").mkdir()
    monkeypatch.setenv("TMPDIR", str(folder))
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return folder


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def commit(folder, files):
    write(folder, files)
    git(folder, "init", "--quiet")
    git(folder, "add", "--all")
    git(folder, "commit", "--quiet", "--message", "a step")
    return git(folder, "rev-parse", "HEAD")


def everything(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def project(tmp_path):
    commit(folder := tmp_path / "project", {"model.py": "", ".gitignore": "cache*\ndata\n.venv\n"})
    return folder


def test_a_commit_gets_copies_of_todays_untracked_files_and_nothing_of_the_commit_before(project):
    write(project, {"cache.pt": "today", "data/a/1.txt": "today", ".venv/pyvenv.cfg": ""})
    (project / "cache-link").symlink_to(project / "data")
    (project / "cache-file").symlink_to(project / "cache.pt")
    before = everything(project)
    with worktree(Repository(project), "HEAD") as tree:
        for _ in range(2):
            tree.check_out("HEAD")
            write(tree.path, {"built.so": ""})
            with tree.untracked_files():
                names = ("cache.pt", "data/a/1.txt", "cache-link/a/1.txt", "cache-file")
                assert {(tree.path / name).read_text() for name in names} == {"today"}
                assert (tree.path / ".venv/pyvenv.cfg").exists() and not (tree.path / "cache.new").exists()
                write(tree.path, dict.fromkeys((*names, "data/new", "cache.new"), "ruined"))
            assert (tree.path / "built.so").exists()
    assert everything(project) == before


def test_untracked_files_that_do_not_fit_are_named(project, monkeypatch):
    write(project, {"cache.pt": "large"})
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1))
    with worktree(Repository(project), "HEAD") as tree:
        tree.check_out("HEAD")
        with pytest.raises(MachineError, match=r"cache\.pt\. Set TMPDIR"), tree.untracked_files():
            pass


def test_each_commit_has_the_submodules_that_it_pins(project, tmp_path):
    inner, library = tmp_path / "inner", tmp_path / "library"
    commit(inner, {"deep.py": "deep"})
    commit(library, {"passes.py": "good", ".gitignore": "weights.pt"})
    git(library, *LOCAL, "submodule", "add", "--quiet", inner, "inner")
    commit(library, {})
    commits = [git(project, "rev-parse", "HEAD")]
    git(project, *LOCAL, "submodule", "add", "--quiet", library, "third party/lib")
    git(project, *LOCAL, "submodule", "update", "--quiet", "--init", "--recursive")
    commits.append(commit(project, {}))
    commit(project / "third party/lib", {"passes.py": "bad"})  # only the user's checkout has this one
    commits.append(commit(project, {}))
    for text in (commit(library, {"passes.py": "remote"}), "1" * 40):
        git(project, "update-index", "--cacheinfo", f"160000,{text},third party/lib")
        git(project, "commit", "--quiet", "--message", "a pin")
        commits.append(git(project, "rev-parse", "HEAD"))
    write(project, {"third party/lib/passes.py": "an edit", "third party/lib/weights.pt": "today"})
    before = everything(project)

    with worktree(Repository(project), commits[0]) as tree:
        for index, text in ((2, "bad"), (0, None), (1, "good"), (3, "remote")):
            tree.check_out(commits[index])
            with tree.untracked_files():
                paths = (
                    tree.path / "third party/lib" / name
                    for name in ("passes.py", "inner/deep.py", "weights.pt")
                )
                found = [path.read_text() for path in paths if path.exists()]
            assert found == ([text, "deep", "today"] if text else [])
        with pytest.raises(MachineError, match="third party/lib lacks the commit"):
            tree.check_out(commits[4])
    assert everything(project) == before


@pytest.mark.parametrize("rebooted", [False, True])
def test_a_worktree_that_a_kill_left_is_removed_and_the_users_stay(project, scratch, tmp_path, rebooted):
    git(project, "worktree", "add", "--quiet", "--detach", tmp_path / "unmounted")
    shutil.rmtree(tmp_path / "unmounted")
    listed = git(project, "worktree", "list")
    assert subprocess.run([sys.executable, "-c", KILLED, project]).returncode == -signal.SIGKILL
    assert git(project, "worktree", "list") != listed
    if rebooted:
        shutil.rmtree(next(scratch.iterdir()))
    with worktree(Repository(project), "HEAD") if rebooted else scratch_folder():
        pass
    assert git(project, "worktree", "list") == listed and not any(scratch.iterdir())


def test_every_call_of_git_honours_safe_directory_and_ignores_a_hooks_repository(
    project, tmp_path, monkeypatch
):
    head = git(project, "rev-parse", "HEAD")
    commit(tmp_path / "other", {"a": ""})
    monkeypatch.setenv("GIT_DIR", str(tmp_path / "other/.git"))
    monkeypatch.setenv("GIT_TEST_ASSUME_DIFFERENT_OWNER", "1")
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "config"))
    assert read_checkout(project).commit is read_executorch_checkout(project).commit is None
    with pytest.raises(UserError, match=f"git config --global --add safe.directory {project}$"):
        Repository.holding(project)
    write(tmp_path, {"config": f"[safe]\ndirectory = {project}\n"})
    found = read_checkout(project).commit, read_executorch_checkout(project).commit
    assert {*found, Repository.holding(project).commit("HEAD")} == {head}
