"""Work that torch and ExecuTorch repeat for every build, done once.

These patch private code, and a program must stay byte for byte what a plain process builds. So each is on
only for the very sources with which tests/worker/process/test_shortcuts.py has shown that. A shortcut is
worth that risk if it saves about 5% of a suite's builds, which benchmarks/shortcuts.py measures.
"""

import importlib.metadata
import importlib.util
from collections.abc import Callable, Mapping
from fnmatch import fnmatch
from functools import cache
from pathlib import Path

from etdrift.registry.backends import BackendSpec
from etdrift.support.digests import digest, file_digest
from etdrift.worker.process.shortcuts import patches

Shortcut = Callable[[], None]
# The digest of each file, or of a folder's Python files, since people edit what is installed.
Sources = Mapping[str, str]

# A source checkout has a version of its own.
_RELEASES = {"executorch": "1.6.0", "torch": "2.15.*", "torchao": "0.18.*"}
# With these, a rehearsal is known to leave no trace in later builds.
REHEARSAL_SOURCES = {
    "executorch/backends": "42221addbc90bd5b",
    "executorch/exir": "df1970a89611df7a",
    "torchao/quantization/pt2e": "b5060488385f9f4e",
}

taken: set[Shortcut] = set()


def offered(backend: BackendSpec) -> dict[Shortcut, Sources]:
    own = importlib.import_module(backend.shortcuts).SHORTCUTS if backend.shortcuts else {}
    return {**patches.SHORTCUTS, **own}


def take(backend: BackendSpec) -> None:
    for shortcut, sources in offered(backend).items():
        if shortcut not in taken and are_as_tested(sources):
            taken.add(shortcut)
            shortcut()


def are_as_tested(sources: Sources) -> bool:
    return _has_tested_releases() and all(source_digest(each) == sources[each] for each in sources)


@cache
def source_digest(source: str) -> str:
    """`source` starts with its package's name. Nothing is imported."""
    package, _, inner = source.partition("/")
    spec = importlib.util.find_spec(package)
    parts = []
    for folder in (spec and spec.submodule_search_locations) or ():
        path = Path(folder, inner)
        for file in [path] if path.is_file() else sorted(path.rglob("*.py")):
            parts += [ascii(str(file.relative_to(folder))), file_digest(file)]
    return digest(*parts)[:16]


@cache
def _has_tested_releases() -> bool:
    try:
        versions = {name: importlib.metadata.version(name).removesuffix("+cpu") for name in _RELEASES}
    except importlib.metadata.PackageNotFoundError:
        return False
    return all(fnmatch(versions[name], tested) for name, tested in _RELEASES.items())
