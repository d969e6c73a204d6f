"""Digests of content. All are SHA-256, so that `sha256sum program.pte` gives `pte_digest`."""

import hashlib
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
