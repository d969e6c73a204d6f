"""A repository's commits, checked out beside it, so that the user's own tree is never touched."""

import os
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from etdrift.errors import UserError
from etdrift.support.scratch import scratch_folder


@dataclass(frozen=True)
class Repository:
    root: Path

    @classmethod
    def holding(cls, folder: Path) -> "Repository":
        return cls(Path(_git(folder, "rev-parse", "--show-toplevel").rstrip("\n")))

    def commit(self, name: str) -> str:
        try:
            return _git(self.root, "rev-parse", "--verify", "--end-of-options", f"{name}^{{commit}}").strip()
        except UserError:
            raise UserError(f"{self.root} has no commit {name}; fetch it, or check its name") from None

    def line(self, good: str, bad: str) -> list[str]:
        """Both ends and what lies between, oldest first. A merged branch counts as its merge."""
        first, last = self.commit(good), self.commit(bad)
        later = _git(self.root, "rev-list", "--reverse", "--first-parent", f"{first}..{last}").split()
        if not later or _git(self.root, "rev-list", "-1", f"{last}..{first}"):
            raise UserError(
                f"--good {good} is no ancestor of --bad {bad}; name an earlier commit of its branch"
            )
        return [first, *later]


@dataclass(frozen=True)
class Worktree:
    repository: Repository
    path: Path
    _links: list[Path] = field(default_factory=list)

    def check_out(self, commit: str) -> None:
        while self._links:  # or a build would write through them
            self._links.pop().unlink(missing_ok=True)
        _git(self.path, "checkout", "--force", "--detach", commit)

    def link_untracked(self) -> None:
        """Weights and data are often outside git. Every commit gets today's."""
        for name in _git(self.repository.root, "ls-files", "--others", "--directory", "-z").split("\0"):
            link = self.path / name
            if (
                name
                and "__pycache__" not in link.parts
                and link.parent.is_dir()
                and not os.path.lexists(link)
            ):
                link.symlink_to(self.repository.root / name)
                self._links.append(link)


@contextmanager
def worktree(repository: Repository, commit: str) -> Iterator[Worktree]:
    with scratch_folder() as folder:
        path = folder / repository.root.name  # ExecuTorch builds only in a folder of its own name
        _git(repository.root, "worktree", "add", "--detach", "--no-checkout", str(path), commit)
        try:
            yield Worktree(repository, path)
        finally:
            with suppress(UserError):  # git forgets a worktree whose folder is gone
                _git(repository.root, "worktree", "remove", "--force", str(path))


def _git(folder: Path, *arguments: str) -> str:
    command = ["git", "-c", f"core.hooksPath={os.devnull}", "-C", str(folder), *arguments]
    try:
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True)
    except FileNotFoundError:
        raise UserError("bisecting commits needs git on PATH") from None
    if done.returncode:
        raise UserError(f"git {arguments[0]} failed in {folder}: {os.fsdecode(done.stderr).strip()}")
    return os.fsdecode(done.stdout)
