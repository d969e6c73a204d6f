"""Digests of content. All are SHA-256, so that `sha256sum program.pte` gives `pte_digest`."""

import hashlib
import os
from collections.abc import Iterable
from functools import cache
from pathlib import Path


def digest(*parts: str | bytes | memoryview) -> str:
    total = hashlib.sha256()
    for part in parts:
        data = memoryview(part.encode() if isinstance(part, str) else part)
        # The length keeps ("ab", "c") apart from ("a", "bc").
        total.update(data.nbytes.to_bytes(8, "little"))
        total.update(data)
    return total.hexdigest()


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def folder_digest(roots: Iterable[Path]) -> str:
    """Of the names and contents of all files under the roots, bytecode apart. A root may be a file."""
    parts: list[str | bytes] = []
    for root in roots:
        parts += [file_digest(root)] if root.is_file() else []
        for parent, inner, names in os.walk(root):
            inner[:] = sorted(set(inner) - {"__pycache__"})
            for file in filter(Path.is_file, (Path(parent, name) for name in sorted(names))):
                parts += [os.fsencode(file.relative_to(root)), file_digest(file)]
    return digest(*parts)


@cache
def etdrift_digest() -> str:
    """Of etdrift's own files, since an installation from git changes while its version stays."""
    return folder_digest([Path(__file__).parents[1]])
