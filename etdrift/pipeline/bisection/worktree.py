"""A repository's commits, checked out beside it, so that the user's own tree is never touched.

Each submodule is a new repository that borrows the objects of the user's. `git submodule update` would clone
them over the network, and write to the configuration that a worktree shares with the user's checkout.
"""

import logging
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from rich.filesize import decimal

from etdrift.errors import MachineError, UserError
from etdrift.history.storage.store import is_store
from etdrift.support.git import GitError, git, submodules
from etdrift.support.scratch import PREFIX, WORKTREES, scratch_folder

logger = logging.getLogger(__name__)

# A copy of more than this takes long enough to look like a hang.
_NOTABLE_BYTES = 10**9
_LEFT_OUT = ("__pycache__", ".git")
_PYTHON_ENVIRONMENT = ("pyvenv.cfg", "conda-meta")


@dataclass(frozen=True)
class Repository:
    root: Path

    @classmethod
    def holding(cls, folder: Path) -> "Repository":
        return cls(Path(git(folder, "rev-parse", "--show-toplevel").rstrip("\n")))

    def commit(self, name: str) -> str:
        try:
            return git(self.root, "rev-parse", "--verify", "--end-of-options", f"{name}^{{commit}}").strip()
        except GitError:
            raise UserError(f"{self.root} has no commit {name}; fetch it, or check its name") from None

    def line(self, good: str, bad: str) -> list[str]:
        """Both ends and what lies between, oldest first. A merged branch counts as its merge."""
        first, last = self.commit(good), self.commit(bad)
        later = git(self.root, "rev-list", "--reverse", "--first-parent", f"{first}..{last}").split()
        if not later or git(self.root, "rev-list", "-1", f"{last}..{first}"):
            raise UserError(
                f"--good {good} is no ancestor of --bad {bad}; name an earlier commit of its branch"
            )
        return [first, *later]


class Worktree:
    def __init__(self, repository: Repository, scratch: Path) -> None:
        self._original = repository.root
        # ExecuTorch builds only in a folder of its own name.
        self.path = scratch / WORKTREES / repository.root.name
        # Keeps the untracked files between commits, so that only what a run changed is copied again.
        self._copies = scratch / "untracked"

    def check_out(self, commit: str) -> None:
        _check_out(self.path, commit, self._original, _git_folder(self._original))

    @contextmanager
    def untracked_files(self) -> Iterator[None]:
        """Adds the user's files that git does not track, since weights and data are often among them.

        They are copies, because a model's code may write to them, as it does to a cache. Afterwards they
        are removed, and so are any new files, so that no commit sees another's.
        """
        built = set(self._files(self.path))
        try:
            self._lend()
            yield
        finally:
            for name in sorted(set(self._files(self.path)) - built, reverse=True):
                path = self.path / name
                if path.is_dir() and not path.is_symlink():
                    shutil.rmtree(path)
                else:
                    path.unlink()

    def _lend(self) -> None:
        names = list(self._files(self._original))
        self._refresh([name for name in names if (self._original / name).is_file()])
        for name in names:  # a folder comes before its files
            source, place = self._original / name, self.path / name
            # Never replace the commit's own file, or write through a link of it, which may lead anywhere.
            if os.path.lexists(place) or not place.parent.is_dir() or place.parent.resolve() != place.parent:
                continue
            if source.is_file():
                place.hardlink_to(self._copies / name)
            elif source.is_symlink():
                place.symlink_to(self._in_tree(Path(os.path.realpath(source))))
            elif _is_environment(source):
                place.symlink_to(source)
            elif source.is_dir():
                place.mkdir()

    def _in_tree(self, path: Path) -> Path:
        return self.path / path.relative_to(self._original) if path.is_relative_to(self._original) else path

    def _refresh(self, names: list[Path]) -> None:
        sizes = {
            name: state[0]
            for name in names
            if (state := _state(self._original / name)) and state != _state(self._copies / name)
        }
        if not sizes:
            return
        total, largest = sum(sizes.values()), max(sizes, key=sizes.__getitem__)
        what = f"{decimal(total)} of files that git does not track, such as {largest}"
        if total > shutil.disk_usage(self.path).free:
            raise MachineError(
                f"there is no room for a copy of {what}. Set TMPDIR to a larger disk, or move what the suite "
                f"does not need out of {self._original}"
            )
        if total > _NOTABLE_BYTES:
            logger.info("Copying %s", what)
        for name in sizes:
            (copy := self._copies / name).parent.mkdir(parents=True, exist_ok=True)
            copy.unlink(missing_ok=True)
            shutil.copy2(self._original / name, copy)

    def _files(self, root: Path, checkout: Path | None = None) -> Iterator[Path]:
        """The untracked files and folders of a checkout and its submodules, relative to `root`."""
        checkout = checkout or root
        for name in filter(None, git(checkout, "ls-files", "--others", "--directory", "-z").split("\0")):
            yield from (path.relative_to(root) for path in self._walk(checkout / name))
        for name in submodules(checkout):
            if (checkout / name / ".git").exists():
                yield from self._files(root, checkout / name)

    def _walk(self, path: Path) -> Iterator[Path]:
        is_folder = path.is_dir() and not path.is_symlink()
        if path.name in _LEFT_OUT or path == self._copies.parent or not _is_readable(path):
            return
        if is_folder and is_store(path):
            return
        yield path
        if is_folder and not _is_environment(path):
            for inner in sorted(path.iterdir()):
                yield from self._walk(inner)


def _is_readable(path: Path) -> bool:
    return path.is_symlink() or os.access(path, os.R_OK | (os.X_OK if path.is_dir() else 0))


def _is_environment(folder: Path) -> bool:
    """A Python environment is linked, not copied: it has gigabytes, and works only where it was made."""
    return any(os.path.lexists(folder / name) for name in _PYTHON_ENVIRONMENT)


def _state(path: Path) -> tuple[int, int] | None:
    try:
        found = path.stat()
    except FileNotFoundError:
        return None
    return found.st_size, found.st_mtime_ns


@contextmanager
def worktree(repository: Repository, commit: str) -> Iterator[Worktree]:
    """The worktree is removed with its scratch folder: at the end or, after a kill, by the next command."""
    with scratch_folder() as folder:
        _forget_vanished(repository)
        tree = Worktree(repository, folder.resolve())
        git(repository.root, "worktree", "add", "--detach", "--no-checkout", tree.path, commit)
        yield tree


def _forget_vanished(repository: Repository) -> None:
    """Unregisters our worktrees that a reboot deleted. `git worktree prune` would take the user's too."""
    for name in re.findall(r"^worktree (.+)", git(repository.root, "worktree", "list", "--porcelain"), re.M):
        path = Path(name)
        if any(part.startswith(PREFIX) for part in path.parts) and not path.exists():
            with suppress(GitError):
                git(repository.root, "worktree", "remove", "--force", path)


def _check_out(tree: Path, commit: str, original: Path, original_git: Path) -> None:
    """With the submodules that it pins. `original` is the user's checkout, and `original_git` its .git."""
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
            _check_out(tree / path, pin, original / path, source)


def _source(tree: Path, path: str, original: Path, original_git: Path) -> Path | None:
    """The user's git folder of a submodule. It is sought by name first, in case the path has changed."""
    with suppress(GitError):
        entries = git(tree, "config", "--file", ".gitmodules", "-z", "--get-regexp", r"^submodule\..*\.path$")
        for key, _, value in (entry.partition("\n") for entry in entries.split("\0")):
            kept = original_git / "modules" / key.removeprefix("submodule.").removesuffix(".path")
            if value == path and (kept / "objects").is_dir():
                return kept
    return _git_folder(original / path) if (original / path / ".git").exists() else None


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


def _git_folder(checkout: Path) -> Path:
    return Path(git(checkout, "rev-parse", "--absolute-git-dir").rstrip("\n"))
