"""A repository's commits, checked out beside it, so that the user's own tree is never touched."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from etdrift.errors import UserError
from etdrift.pipeline.bisection.submodules import check_out, git_folder
from etdrift.pipeline.bisection.untracked import UntrackedFiles
from etdrift.support.git import GitError, git
from etdrift.support.scratch import PREFIX, WORKTREES, scratch_folder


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
        # ExecuTorch builds only in a folder of its own name.
        self.path = scratch / WORKTREES / repository.root.name
        self.untracked = UntrackedFiles(repository.root, self.path, scratch / "untracked")
        self._root = repository.root

    def check_out(self, commit: str) -> None:
        check_out(self.path, commit, self._root, git_folder(self._root))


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
