"""Copies the user's code into a reproducer, with the files of their own that it imports."""

import ast
import importlib.util
import inspect
import shutil
from collections.abc import Iterator
from pathlib import Path

from etdrift.case import Case, CodeRef
from etdrift.repro.drafts import GIVEN_PACKAGES, GRAPH_MODULE, SCRIPT, UserCode
from etdrift.repro.worker.listing import UnwritableError
from etdrift.support.installed import is_installed
from etdrift.worker.models.user_code import resolve


class UserFiles:
    def __init__(self, case: Case, folder: Path) -> None:
        self.needs: set[str] = set()  # installed packages that the copies import
        self._case, self.folder = case, folder
        self._copied: dict[Path, Path] = {}

    def target_code(self, quantizes: bool, lowers: bool) -> UserCode:
        target = self._case.target
        passes = target.passes if lowers and not target.lower else ()
        return UserCode(
            tuple(map(self._add_pass, passes)),
            self.add(target.quantize) if quantizes and target.quantize else None,
            self.add(target.lower) if lowers and target.lower else None,
        )

    def _add_pass(self, ref: CodeRef) -> str:
        return self.add(ref) + ("()" if inspect.isclass(resolve(ref, self._case.folder)) else "")

    def add(self, ref: CodeRef) -> str:
        """Returns an expression for the object. Nothing is imported, since that may be what fails."""
        if ref.is_file:
            path = Path(ref.location)
            root = next(each for each in path.parents if not (each / "__init__.py").is_file())
            name = ".".join(path.relative_to(root).with_suffix("").parts).removesuffix(".__init__")
            self._copy_module(name, [root, path.parent, self._case.folder])
        else:
            name = ref.location
            self._copy_module(name, [self._case.folder])
        return f'importlib.import_module("{name}")' + (f".{ref.name}" if ref.name else "")

    def _copy_module(self, name: str, roots: list[Path], certain: bool = True) -> None:
        parts = name.split(".")
        if parts[0] in GIVEN_PACKAGES and not (roots[0] / f"{parts[0]}.py").is_file():
            return
        root = next((each for each in [*roots, *_checkout(parts[0])] if _holds(each, parts[0])), None)
        if root is None:
            self.needs.update(parts[:1] if certain else ())
            return
        for length in range(1, len(parts) + 1):
            stem = Path(*parts[:length])
            for relative in (stem / "__init__.py", stem.with_name(f"{stem.name}.py")):
                if (root / relative).is_file():
                    self._copy_file(root, relative, roots)

    def _copy_file(self, root: Path, relative: Path, roots: list[Path]) -> None:
        source = root / relative
        if self._copied.get(relative) == source:
            return
        if relative in self._copied or str(relative) in (SCRIPT, f"{GRAPH_MODULE}.py"):
            raise UnwritableError(f"the folder would have two files called {relative}: rename {source}")
        self._copied[relative] = source
        (self.folder / relative).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, self.folder / relative)
        for name, at_top in _imported_names(source, ".".join(relative.parent.parts)):
            self._copy_module(name, roots, certain=at_top)


def _holds(root: Path, name: str) -> bool:
    return (root / f"{name}.py").is_file() or any((root / name).rglob("*.py"))


def _checkout(name: str) -> list[Path]:
    """Where a package lies that can be imported and is not installed, as in an editable install."""
    try:
        spec = importlib.util.find_spec(name)
    except (ImportError, ValueError):
        return []
    if spec is None or spec.origin is None or name == "etdrift":
        return []
    path = Path(spec.origin)
    if is_installed(path):
        return []
    return [path.parents[1] if spec.submodule_search_locations else path.parent]


def _imported_names(path: Path, package: str) -> Iterator[tuple[str, bool]]:
    """Each with whether it is at the top level. `from a import b` gives `a.b`, which may be a module."""
    try:
        tree = ast.parse(path.read_bytes())
    except SyntaxError:
        return
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from ((alias.name, node in tree.body) for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.level <= (len(package.split(".")) if package else 0):
            base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from ((f"{base}.{alias.name}", node in tree.body) for alias in node.names)
