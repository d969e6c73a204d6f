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
from etdrift.history.storage.files import locked, written_aside
from etdrift.history.storage.upgrades import SIGNED, is_unsigned_site_file
from etdrift.report.files import writing_to
from etdrift.support.digests import digest

_MANIFEST = ".etdrift-site.json"
# Any site may have files of these names. The others are named by a digest or by a run's id.
_COMMON_NAMES = (
    *("index.html", "determinism.html", "faults.html"),
    *("assets/theme.js", "assets/pages.css", "assets/pages.js", "assets/charts.js"),
)
_FOLDERS = ("assets", "layers", "nights", "runs", "series")
_SIGNATURE = re.compile(r"\n(?:<!--|/\*) etdrift (\w+) (?:-->|\*/)\n\Z")


class SiteFolder:
    def __init__(self, path: Path, earlier: dict[str, str] | None, edition: str) -> None:
        """`earlier` is the manifest, or None when the folder has none."""
        self._path, self._earlier, self._edition = path, earlier, edition
        self.stamps: dict[str, str] = {}
        self.written = 0

    def has(self, name: str, *sources: object) -> bool:
        """Whether the file was made from the same sources. If not, the caller must write it."""
        stamp = self.stamps[name] = SIGNED + digest(self._edition, repr(sources))[:16]
        return (self._earlier or {}).get(name) == stamp and (self._path / name).exists()

    def write(self, name: str, text: str) -> None:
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
        return is_unsigned_site_file(name, self._earlier)


@contextmanager
def site_folder(path: Path, edition: str) -> Iterator[SiteFolder]:
    """`edition` stands for the code that writes the files."""
    manifest = path / _MANIFEST
    if path.exists() and not path.is_dir():
        raise UserError(f"{path} is a file; --site takes a folder")
    with writing_to(path):
        earlier = _read(manifest)
        for name in (name for name in _COMMON_NAMES if name not in (earlier or {})):
            SiteFolder(path, earlier, edition).check_free(name)  # before anything is written
        for name in _FOLDERS:
            (path / name).mkdir(parents=True, exist_ok=True)
        with locked(path / ".etdrift-site.lock"):
            folder = SiteFolder(path, earlier := _read(manifest), edition)
            # A build that is cut short leaves files that its stamps would not describe.
            blank = {name: SIGNED if SIGNED in stamp else "" for name, stamp in (earlier or {}).items()}
            _replace(manifest, json.dumps(blank))
            if not os.path.lexists(path / ".nojekyll"):
                (path / ".nojekyll").touch()  # or GitHub Pages would take the folder for a blog's source
            yield folder
            for file in (file for name in _FOLDERS for file in (path / name).iterdir()):
                name = f"{file.parent.name}/{file.name}"
                if name in blank and name not in folder.stamps and folder.is_ours(name):
                    file.unlink()
            _replace(manifest, json.dumps(folder.stamps))


def _digest(text: str) -> str:
    """Git may change the ends of lines in a site that is committed."""
    return digest(re.sub(r"\r\n?", "\n", text))[:16]


def _read(manifest: Path) -> dict[str, str] | None:
    with suppress(FileNotFoundError, ValueError, TypeError):
        return {name: str(stamp) for name, stamp in dict(json.loads(manifest.read_bytes())).items()}
    return None


def _replace(path: Path, text: str) -> None:
    with written_aside(path, durable=False) as aside:  # flushing is slow, and a site can be built again
        aside.write_text(text, encoding="utf-8")
