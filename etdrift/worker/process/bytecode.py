"""Keeps Python from running the bytecode of a file's earlier text.

Python trusts a .pyc if its source has the same size and the same time in whole seconds. So it misses a quick
edit, and a checkout of the next commit.
"""

import os
from importlib.machinery import SourceFileLoader
from pathlib import Path

from etdrift.support.installed import is_installed

# Bytecode that was written this soon after an edit may have been compiled from the text before it.
_COMPILING_SECONDS = 2


def distrust_stale_bytecode() -> None:
    read = SourceFileLoader.get_data

    def get_data(self: SourceFileLoader, path: str) -> bytes:
        if os.fspath(path).endswith(".pyc") and _may_be_stale(Path(path), Path(self.path)):
            raise FileNotFoundError(path)  # Python then compiles the source, as if there were none
        return read(self, path)

    SourceFileLoader.get_data = get_data  # type: ignore[method-assign,assignment]


def _may_be_stale(bytecode: Path, source: Path) -> bool:
    written, edited = bytecode.stat().st_mtime, source.stat()
    # No tool can set a file's ctime back. But installers move it, with each hard link and image layer.
    return written < (edited.st_mtime if is_installed(source) else edited.st_ctime + _COMPILING_SECONDS)
