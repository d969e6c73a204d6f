"""Gives a worktree the files that git does not track, since weights and data are often among them.

They are copies, because a model's code may write to them, as it does to a cache.
"""

import logging
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rich.filesize import decimal

from etdrift.errors import MachineError
from etdrift.history.storage.store import is_store
from etdrift.support.git import git, submodules

logger = logging.getLogger(__name__)

# A copy of more than this takes long enough to look like a hang.
_NOTABLE_BYTES = 10**9
_LEFT_OUT = ("__pycache__", ".git")
_PYTHON_ENVIRONMENT = ("pyvenv.cfg", "conda-meta")


class UntrackedFiles:
    def __init__(self, original: Path, tree: Path, copies: Path) -> None:
        """`copies` keeps them between commits, so that only what a commit changed is copied again."""
        self._original, self._tree, self._copies = original, tree, copies

    @contextmanager
    def lent(self) -> Iterator[None]:
        """Puts the files in the tree. Then removes them and any new ones, so no commit sees another's."""
        built = set(self._files(self._tree))
        try:
            self._lend()
            yield
        finally:
            for name in sorted(set(self._files(self._tree)) - built, reverse=True):
                path = self._tree / name
                if path.is_dir() and not path.is_symlink():
                    shutil.rmtree(path)
                else:
                    path.unlink()

    def _lend(self) -> None:
        names = list(self._files(self._original))
        self._refresh([name for name in names if (self._original / name).is_file()])
        for name in names:  # a folder comes before its files
            source, place = self._original / name, self._tree / name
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
        return self._tree / path.relative_to(self._original) if path.is_relative_to(self._original) else path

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
        if total > shutil.disk_usage(self._tree).free:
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
