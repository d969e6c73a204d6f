"""The site's folder. It writes only what has changed, and replaces or deletes only what it wrote.

Each file ends in a comment with a digest of the rest. That tells it from a file of the user's, and from one
that they have edited, even when a build was killed or the manifest is lost.
"""

import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from etdrift.errors import UserError
from etdrift.history.storage.files import locked
from etdrift.report.output import writing_to
from etdrift.support.digests import digest

_MANIFEST = ".etdrift-site.json"
# Any site may have files of these names. The others are named by a digest or by a run's id.
_COMMON_NAMES = (
    *("index.html", "determinism.html"),
    *("assets/theme.js", "assets/pages.css", "assets/pages.js", "assets/charts.js"),
)
_FOLDERS = ("assets", "layers", "nights", "runs", "series")
# Begins the stamp of a signed file. etdrift 0.2 signed none, so for its files the manifest is the only proof.
_SIGNED = "signed "
_SIGNATURE = re.compile(r"\n(?:<!--|/\*) etdrift (\w+) (?:-->|\*/)\n\Z")


class SiteFolder:
    def __init__(self, path: Path, earlier: dict[str, str] | None, edition: str) -> None:
        """`earlier` is the manifest, or None when the folder has none."""
        self._path, self._earlier, self._edition = path, earlier or {}, edition
        self._is_site = earlier is not None
        self.stamps: dict[str, str] = {}
        self.written = 0

    def has(self, name: str, *sources: object) -> bool:
        """Whether the file was made from the same sources. If not, the caller must write it."""
        stamp = self.stamps[name] = _SIGNED + digest(self._edition, repr(sources))[:16]
        return self._earlier.get(name) == stamp and (self._path / name).exists()

    def write(self, name: str, text: str) -> None:
        """Whole for a reader, but not flushed: that is slow, and a site can be built again."""
        if name not in self.stamps and self.has(name, digest(text)):
            return
        self.check_free(name)
        signature = f"etdrift {_digest(text)}"
        comment = f"<!-- {signature} -->" if name.endswith(".html") else f"/* {signature} */"
        _replace(self._path / name, f"{text}\n{comment}\n")
        self.written += 1

    def check_free(self, name: str) -> None:
        if os.path.lexists(self._path / name) and not self.is_ours(name):
            raise UserError(
                f"{self._path} has a file {name} that etdrift did not write, or that was edited since; "
                "move it away, or give --site another folder"
            )

    def is_ours(self, name: str) -> bool:
        path = self._path / name
        if path.is_symlink() or not path.is_file():
            return False
        text = path.read_text(encoding="utf-8", errors="replace")
        if signature := _SIGNATURE.search(text, len(text) - 64):
            return signature[1] == _digest(text[: signature.start()])
        if name in self._earlier:
            return not self._earlier[name].startswith(_SIGNED)
        return self._is_site and name not in _COMMON_NAMES  # left by a build of 0.2 that was killed


@contextmanager
def site_folder(path: Path, edition: str) -> Iterator[SiteFolder]:
    """`edition` stands for the code that writes the files."""
    manifest = path / _MANIFEST
    if path.exists() and not path.is_dir():
        raise UserError(f"{path} is a file; --site takes a folder")
    with writing_to(path):
        _check_before_writing(path, edition)
        for name in _FOLDERS:
            (path / name).mkdir(parents=True, exist_ok=True)
        with locked(path / ".etdrift-site.lock"):
            folder = SiteFolder(path, earlier := _read(manifest), edition)
            # A build that is cut short leaves files that its stamps would not describe.
            blank = {name: _SIGNED if _SIGNED in stamp else "" for name, stamp in (earlier or {}).items()}
            _replace(manifest, json.dumps(blank))
            if not os.path.lexists(path / ".nojekyll"):
                (path / ".nojekyll").touch()  # or GitHub Pages would take the folder for a blog's source
            yield folder
            for file in (file for name in _FOLDERS for file in (path / name).iterdir()):
                name = f"{file.parent.name}/{file.name}"
                if name in blank and name not in folder.stamps and folder.is_ours(name):
                    file.unlink()
            _replace(manifest, json.dumps(folder.stamps))


def _check_before_writing(path: Path, edition: str) -> None:
    earlier = _read(path / _MANIFEST)
    for name in _COMMON_NAMES:
        if name not in (earlier or {}):
            SiteFolder(path, earlier, edition).check_free(name)


def _digest(text: str) -> str:
    """Git may change the ends of lines in a site that is committed."""
    return digest(re.sub(r"\r\n?", "\n", text))[:16]


def _read(manifest: Path) -> dict[str, str] | None:
    with suppress(FileNotFoundError, ValueError, TypeError):
        return {name: str(stamp) for name, stamp in dict(json.loads(manifest.read_bytes())).items()}
    return None


def _replace(path: Path, text: str) -> None:
    aside = path.with_name(f".{os.getpid()}.partial")
    try:
        aside.write_text(text, encoding="utf-8")
        aside.replace(path)
    finally:
        aside.unlink(missing_ok=True)
