"""The toolchains that etdrift has built, in the user's cache.

Each is built in a temporary folder and then renamed, so a folder with a toolchain's name is complete.
"""

import fcntl
import json
import logging
import os
import shutil
import sys
import tempfile
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from filelock import FileLock, Timeout
from packaging.version import Version

from etdrift.case import ToolchainSpec
from etdrift.errors import MachineError, UserError
from etdrift.results import ToolchainFacts
from etdrift.support.digests import digest
from etdrift.support.user_cache import user_cache
from etdrift.toolchains import releases
from etdrift.toolchains.facts import facts_of
from etdrift.toolchains.installer import install

log = logging.getLogger(__name__)

_MANIFEST = "toolchain.json"
_PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"
# Each holds a shared lock until this process ends, which keeps other processes from removing it.
_in_use: dict[Path, IO[bytes]] = {}


@dataclass(frozen=True)
class CachedToolchain:
    folder: Path
    release: str
    requires: tuple[str, ...]
    python_version: str

    def size(self) -> int:
        """In bytes. Most of them are shared with uv's own cache."""
        files = (Path(parent, name) for parent, _, names in os.walk(self.folder) for name in names)
        return sum(file.lstat().st_size for file in files)


def prepare(spec: ToolchainSpec) -> ToolchainFacts:
    """Says what a toolchain holds. A release that is not in the cache yet is built first."""
    if spec.release:
        return facts_of(spec.name, release_python(releases.parse_release(spec.release), spec.requires))
    return facts_of(spec.name, spec.python)


def cache_folder() -> Path:
    return user_cache() / "toolchains"


def is_built(release: str, requires: Sequence[str]) -> bool:
    return _is_whole(_folder(release, requires))


def release_python(release: str, requires: Sequence[str]) -> Path:
    folder = _folder(release, requires)
    try:
        # A cache that is already built may be read-only, as in a container's image.
        if not _claim(folder):
            with _locked(folder):
                if not _claim(folder):
                    _build(folder, release, requires)
                    _claim(folder)
    except OSError as error:
        raise MachineError(
            f"cannot build ExecuTorch {release} in {folder.parent}: {error.strerror or error}; "
            "set ETDRIFT_CACHE to a folder that is writable and has room"
        ) from None
    return folder / "bin/python"


def cached_toolchains() -> list[CachedToolchain]:
    found = []
    for manifest in cache_folder().glob(f"[0-9]*/{_MANIFEST}"):
        try:
            facts = json.loads(manifest.read_bytes())
            found.append(
                CachedToolchain(manifest.parent, facts["release"], tuple(facts["requires"]), facts["python"])
            )
        except (OSError, ValueError, KeyError):
            log.warning("%s is damaged; delete that folder", manifest.parent)
    return sorted(found, key=lambda toolchain: (Version(toolchain.release), toolchain.folder))


def find(names: Sequence[str]) -> list[CachedToolchain]:
    """The name of a release selects every toolchain that was built for it."""
    cached = cached_toolchains()
    wanted = {releases.parse_release(name) if releases.looks_like_release(name) else name for name in names}
    if unknown := wanted - {name for each in cached for name in (each.release, each.folder.name)}:
        held = ", ".join(each.folder.name for each in cached) or "none"
        raise UserError(f"the cache has no toolchain {', '.join(sorted(unknown))}; it has {held}")
    return [each for each in cached if wanted & {each.release, each.folder.name}]


def remove(toolchain: CachedToolchain) -> None:
    folder = toolchain.folder
    try:
        with _locked(folder), (folder / _MANIFEST).open("r+b") as manifest:  # NFS locks only for a writer
            fcntl.flock(manifest, fcntl.LOCK_EX | fcntl.LOCK_NB)
            _discard(folder)
    except BlockingIOError:
        raise UserError(
            f"a run is using the toolchain {folder.name}; remove it once that has ended"
        ) from None
    except OSError as error:
        raise MachineError(f"cannot remove {folder}: {error.strerror}") from None


def _folder(release: str, requires: Sequence[str]) -> Path:
    """Its name has a digest of everything that decides which packages get installed."""
    recipe = [releases.pins(release), sorted(set(requires)), _PYTHON, os.environ.get("UV_TORCH_BACKEND")]
    return cache_folder() / f"{release}-{digest(json.dumps(recipe, sort_keys=True))[:8]}"


def _is_whole(folder: Path) -> bool:
    # The link to Python dangles once the Python that built it is gone.
    return (folder / _MANIFEST).is_file() and (folder / "bin/python").is_file()


def _claim(folder: Path) -> bool:
    """Marks a toolchain as in use by this process. False if it has not been built, or is incomplete."""
    try:
        manifest = (folder / _MANIFEST).open("rb")
    except FileNotFoundError:
        return False
    fcntl.flock(manifest, fcntl.LOCK_SH)
    if earlier := _in_use.get(folder):
        earlier.close()
    _in_use[folder] = manifest
    return _is_whole(folder)


def _locked(folder: Path) -> AbstractContextManager[object]:
    folder.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder.parent / f".{folder.name}.lock")
    try:
        return lock.acquire(blocking=False)
    except Timeout:
        log.info("Waiting for another process, which is building the toolchain %s", folder.name)
        return lock.acquire()


def _build(folder: Path, release: str, requires: Sequence[str]) -> None:
    _discard(folder)
    aside = _aside(folder)
    try:
        install(release, requires, aside)
        manifest = {"release": release, "requires": sorted(set(requires)), "python": _PYTHON}
        (aside / _MANIFEST).write_text(json.dumps(manifest))
        aside.chmod(folder.parent.stat().st_mode)  # a temporary folder is its owner's alone
        aside.rename(folder)
    finally:
        shutil.rmtree(aside, ignore_errors=True)


def _discard(folder: Path) -> None:
    """Also deletes what a killed build or removal has left."""
    if folder.exists():
        folder.rename(_aside(folder))
    for leftover in folder.parent.glob(f".{folder.name}-*"):
        shutil.rmtree(leftover, ignore_errors=True)


def _aside(folder: Path) -> Path:
    return Path(tempfile.mkdtemp(prefix=f".{folder.name}-", dir=folder.parent))
