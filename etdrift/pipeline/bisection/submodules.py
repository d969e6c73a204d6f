"""Checks out a commit with its submodules, each at the commit that it pins.

Each is a new repository that borrows the objects of the user's. `git submodule update` would clone them over
the network, and write to the configuration that a worktree shares with the user's checkout.
"""

import os
import shutil
from contextlib import suppress
from pathlib import Path

from etdrift.errors import MachineError
from etdrift.support.git import GitError, git

_GITLINK = "160000 "


def git_folder(checkout: Path) -> Path:
    return Path(git(checkout, "rev-parse", "--absolute-git-dir").rstrip("\n"))


def submodules(checkout: Path) -> dict[str, str]:
    """The commit of each, by its path."""
    entries = (entry.split("\t", 1) for entry in git(checkout, "ls-files", "--stage", "-z").split("\0"))
    return {entry[1]: entry[0].split()[1] for entry in entries if entry[0].startswith(_GITLINK)}


def check_out(tree: Path, commit: str, original: Path, original_git: Path) -> None:
    """`original` is the user's checkout of what `tree` holds, and `original_git` its git folder."""
    before = submodules(tree)
    git(tree, "checkout", "--force", "--no-recurse-submodules", "--detach", commit)
    pinned = submodules(tree)
    if gone := [path for path in before.keys() - pinned.keys() if (tree / path / ".git").exists()]:
        for path in gone:  # git leaves their files behind, among which the commit may have its own
            shutil.rmtree(tree / path)
        git(tree, "checkout", "--force", "--no-recurse-submodules")
    for path, pin in pinned.items():
        # One that the user has never initialized stays empty, as it is in their checkout.
        if source := _source(tree, path, original, original_git):
            if not (tree / path / ".git").exists():
                _borrow(tree / path, source)
            _fetch_if_missing(tree / path, pin, path)
            check_out(tree / path, pin, original / path, source)


def _source(tree: Path, path: str, original: Path, original_git: Path) -> Path | None:
    """The user's git folder of a submodule. It is sought by name first, in case the path has changed."""
    with suppress(GitError):
        entries = git(tree, "config", "--file", ".gitmodules", "-z", "--get-regexp", r"^submodule\..*\.path$")
        for key, _, value in (entry.partition("\n") for entry in entries.split("\0")):
            kept = original_git / "modules" / key.removeprefix("submodule.").removesuffix(".path")
            if value == path and (kept / "objects").is_dir():
                return kept
    return git_folder(original / path) if (original / path / ".git").exists() else None


def _borrow(tree: Path, source: Path) -> None:
    git(tree, "init", "--quiet")
    (tree / ".git/objects/info").mkdir(exist_ok=True)
    (tree / ".git/objects/info/alternates").write_bytes(os.fsencode(source / "objects") + b"\n")
    if (source / "shallow").exists():
        shutil.copyfile(source / "shallow", tree / ".git/shallow")
    git(tree, "config", "lfs.storage", source / "lfs")
    with suppress(GitError):  # it has no remote
        url = git(tree, "config", "--file", source / "config", "remote.origin.url").rstrip("\n")
        git(tree, "config", "remote.origin.url", url)


def _fetch_if_missing(tree: Path, commit: str, path: str) -> None:
    with suppress(GitError):
        git(tree, "cat-file", "-e", commit)
        return
    try:
        git(tree, "fetch", "--quiet", "--no-recurse-submodules", "origin", commit)
    except GitError:
        raise MachineError(
            f"the submodule {path} lacks the commit {commit}, and its remote did not give it; "
            "fetch it there, in your own checkout"
        ) from None
