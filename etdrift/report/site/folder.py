"""The site's folder. It writes only what has changed, and deletes only what it wrote."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from etdrift.errors import UserError
from etdrift.history.storage.files import locked
from etdrift.report.output import writing_to
from etdrift.support.digests import digest

_MANIFEST = ".etdrift-site.json"
_TOP_PAGES = ("index.html", "determinism.html")
_FOLDERS = ("assets", "layers", "nights", "runs", "series")


class SiteFolder:
    def __init__(self, path: Path, earlier: dict[str, str], edition: str) -> None:
        self._path, self._earlier, self._edition = path, earlier, edition
        self.stamps: dict[str, str] = {}
        self.written = 0

    def has(self, name: str, *sources: object) -> bool:
        """Whether the file was made from the same sources. If not, the caller must write it."""
        stamp = self.stamps[name] = digest(self._edition, repr(sources))[:16]
        return self._earlier.get(name) == stamp and (self._path / name).exists()

    def write(self, name: str, text: str) -> None:
        """Whole for a reader, but not flushed: that is slow, and a site can be built again."""
        if name not in self.stamps and self.has(name, digest(text)):
            return
        _replace(self._path / name, text)
        self.written += 1


@contextmanager
def site_folder(path: Path, edition: str) -> Iterator[SiteFolder]:
    """`edition` stands for the code that writes the files."""
    manifest = path / _MANIFEST
    if path.exists() and not path.is_dir():
        raise UserError(f"{path} is a file; --site takes a folder")
    with writing_to(path):
        if not manifest.exists() and (taken := [name for name in _TOP_PAGES if (path / name).exists()]):
            raise UserError(f"{path} has a {taken[0]} that etdrift did not write; give --site another folder")
        for name in _FOLDERS:
            (path / name).mkdir(parents=True, exist_ok=True)
        with locked(path / ".etdrift-site.lock"):
            earlier = _read(manifest)
            # A build that is cut short leaves files that its stamps would not describe.
            _replace(manifest, json.dumps(dict.fromkeys(earlier, "")))
            folder = SiteFolder(path, earlier, edition)
            yield folder
            for file in (file for name in _FOLDERS for file in (path / name).iterdir()):
                name = f"{file.parent.name}/{file.name}"
                if name in earlier and name not in folder.stamps:
                    file.unlink()
            _replace(manifest, json.dumps(folder.stamps))


def _read(manifest: Path) -> dict[str, str]:
    with suppress(FileNotFoundError, ValueError, TypeError):
        return dict(json.loads(manifest.read_bytes()))
    return {}


def _replace(path: Path, text: str) -> None:
    aside = path.with_name(f".{os.getpid()}.partial")
    try:
        aside.write_text(text, encoding="utf-8")
        aside.replace(path)
    finally:
        aside.unlink(missing_ok=True)
