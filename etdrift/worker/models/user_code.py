"""Imports the code and the packages that a suite needs, and tells when the user's code has changed."""

import functools
import importlib
import importlib.util
import inspect
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from etdrift.case import CodeRef
from etdrift.errors import UserError
from etdrift.support.digests import digest
from etdrift.support.suggestions import suggestion_sentence
from etdrift.worker.models.reached_code import reached_code

# Keeps a user's `models.py` apart from any other `models`. The path stays out: module names reach graphs.
_MODULE_PREFIX = "etdrift_user_"

_imported: dict[str, ModuleType] = {}  # by location
_DISTRIBUTIONS = {"PIL": "pillow"}


def resolve(ref: CodeRef, folder: Path) -> Any:
    """The object that `ref` names, or the module itself when it has no name."""
    _make_importable(folder)
    if ref.location not in _imported:
        module = _import_file(Path(ref.location)) if ref.is_file else _import_module(ref.location, folder)
        _imported[ref.location] = module
    found: Any = _imported[ref.location]
    for part in filter(None, ref.name.split(".")):
        if not hasattr(found, part):
            raise UserError(
                f"{ref}: {ref.location} has no `{part}`.{suggestion_sentence(part, _own_names(found))}"
            )
        found = getattr(found, part)
    return found


def code_digest(*objects: Any) -> str:
    """Of the user's own statements behind these functions, classes and instances, and all that they use."""
    roots = (root for value in objects for part in _parts(value) for root in _definitions(part))
    return digest(*sorted(reached_code(roots)))


def _make_importable(folder: Path) -> None:
    if str(folder) not in sys.path:
        sys.path.insert(0, str(folder))
    importlib.invalidate_caches()


def _import_module(name: str, folder: Path) -> ModuleType:
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise  # the module is there, and one of its own imports failed
        raise UserError(
            f"There is no module `{name}` in {folder} or in this toolchain. "
            "Install it, or name a file, as in `models.py:name`."
        ) from None


def _import_file(path: Path) -> ModuleType:
    if not path.is_file():
        siblings = [file.name for file in path.parent.glob("*.py")]
        raise UserError(f"{path} does not exist.{suggestion_sentence(path.name, siblings)}")
    _make_importable(path.parent)
    if module := _import_from_package(path):
        return module
    plain = sys.modules.get(path.stem)
    if plain and _is_file(getattr(plain, "__file__", None), path):
        return plain
    name = _MODULE_PREFIX + re.sub(r"\W", "_", path.stem)
    while name in sys.modules:
        name += "_"
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec and spec.loader
    module = importlib.util.module_from_spec(spec)
    # A sibling that imports this file by its plain name must get the same classes, not copies.
    names = [name, path.stem] if not plain and _imports_as(path.stem, path) else [name]
    sys.modules.update(dict.fromkeys(names, module))
    try:
        spec.loader.exec_module(module)
    except BaseException:
        for alias in names:
            del sys.modules[alias]
        raise
    return module


def _import_from_package(path: Path) -> ModuleType | None:
    """A file inside a package is imported through it, so that its relative imports work."""
    root = path.parent
    while (root / "__init__.py").is_file() and root.name.isidentifier():
        root = root.parent
    if root == path.parent or not path.stem.isidentifier():
        return None
    _make_importable(root)
    parts = path.relative_to(root).with_suffix("").parts
    if not _imports_as(parts[0], root / parts[0] / "__init__.py"):
        return None
    return importlib.import_module(".".join(parts).removesuffix(".__init__"))


def _imports_as(name: str, path: Path) -> bool:
    if name in sys.modules:
        return _is_file(getattr(sys.modules[name], "__file__", None), path)
    spec = importlib.util.find_spec(name) if name.isidentifier() else None
    return spec is not None and _is_file(spec.origin, path)


def _is_file(origin: str | None, path: Path) -> bool:
    return origin is not None and Path(origin).resolve() == path.resolve()


def _own_names(owner: Any) -> list[str]:
    public = [name for name in dir(owner) if not name.startswith("_")]
    if not inspect.ismodule(owner):
        return public
    return [name for name in public if not inspect.ismodule(getattr(owner, name))]


def _parts(value: Any) -> Iterator[Any]:
    yield value
    if isinstance(value, functools.partial):
        for inner in (value.func, *value.args, *value.keywords.values()):
            yield from _parts(inner)
    elif isinstance(value, torch.nn.Module):
        for module in value.modules():
            yield type(module)
            yield from filter(inspect.isfunction, vars(module).values())
    elif inspect.ismethod(value):
        yield from _parts(value.__self__)
    elif not inspect.isroutine(value) and not inspect.isclass(value):
        yield type(value)


def _definitions(value: Any) -> Iterator[tuple[ModuleType, str]]:
    """The top-level names that define the value. An instance or a lambda has one only by assignment."""
    home = sys.modules.get(getattr(value, "__module__", None) or "")
    if home and (inspect.isfunction(value) or inspect.isclass(value)):
        name = value.__qualname__.partition(".")[0]
        yield home, name
        if inspect.isclass(value) or vars(home).get(name) is value:
            return
    if value is not None:
        for module in filter(None, (home, *_imported.values())):
            yield from ((module, name) for name, held in vars(module).items() if held is value)


def require(module: str, purpose: str) -> Any:
    package = module.partition(".")[0]
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        if error.name not in (package, module):
            raise
        name = _DISTRIBUTIONS.get(package, package)
        raise UserError(
            f"{purpose} needs the package {name}, which this toolchain lacks. "
            "Install it, or for a release toolchain list it under the suite's `requires`."
        ) from None
