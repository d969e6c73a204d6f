"""Tells the user's own files from those of installed packages."""

import sysconfig
from pathlib import Path

# A checkout of one of these is the toolchain under test, wherever it lies.
TOOLCHAIN_PACKAGES = frozenset({"etdrift", "executorch", "torch", "torchao"})
_INSTALL_FOLDERS = frozenset({"site-packages", "dist-packages"})
_STANDARD_LIBRARY = Path(sysconfig.get_path("stdlib"))


def is_installed(path: Path) -> bool:
    return bool(_INSTALL_FOLDERS.intersection(path.parts)) or path.is_relative_to(_STANDARD_LIBRARY)
